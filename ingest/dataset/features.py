"""Which kind of feature a column becomes."""

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from treemill.errors import DataError
from treemill.ingest.dataset.column_tree import ColumnTree, Node
from treemill.ingest.numbered_features import NumberedFeatures
from treemill.ingest.schema import Feature, Kind
from treemill.ingest.tables.arrow_types import family, value_type
from treemill.ingest.tables.periods import is_period

_KINDS: dict[str, Kind] = {
    "null": "number",
    "number": "number",
    "text": "category",
    "time": "time",
    "duration": "duration",
}


def draft_features(columns: Iterable[Node], categorical: Collection[str]) -> tuple[Feature, ...]:
    """Return the features as far as types tell; their categories and origins need the rows."""
    features: list[Feature] = []
    previous, draft = None, Feature("")
    for column in columns:
        name, dtype, place = column
        if dtype is not previous:
            previous, draft = dtype, Feature.draft(_kind(name, dtype), spell(dtype))
        if not (categorical and column.is_among(categorical)):
            features.append(draft.but(name=name, place=place) if place else draft.but(name=name))
        elif draft.kind in ("time", "duration"):
            raise DataError(
                f"categorical names {name!r}, which is a {draft.dtype}. Leave it out of "
                "categorical, or derive a part of it with Transform, such as its hour."
            )
        else:
            features.append(draft.but(name=name, place=place, kind="category"))
    return tuple(features)


def numbered_drafts(tree: ColumnTree, categorical: Collection[str]) -> Sequence[Feature]:
    """Do as `draft_features` does for every column of a matrix."""
    (usual,), declared = draft_features(tree.roots(["f0"]), ()), tree.roots(categorical)
    own = {int(feature.name[1:]): feature for feature in draft_features(declared, categorical)}
    return NumberedFeatures(usual.but(present=1.0), len(tree.source.types), own)


def spell(dtype: pa.DataType) -> str:
    """Name the type of a column's values."""
    return f"period[{dtype.type_name}]" if is_period(dtype) else str(value_type(dtype))


def _kind(name: str, dtype: pa.DataType) -> Kind:
    if family(dtype) == "other":
        raise DataError(
            f"Column {name!r} is a {dtype!s:.80}, and a feature must be a single number, text or "
            "time, which may lie in structs and in one list of a fixed length. Flatten it, "
            f"or leave it out with exclude=[{name!r}]."
        )
    return "category" if pa.types.is_dictionary(dtype) else _KINDS[family(dtype)]
