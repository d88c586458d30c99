"""Which kind of feature a column becomes."""

from collections.abc import Collection, Iterable, Mapping

import pyarrow as pa

from treemill.errors import DataError
from treemill.ingest.schema import Feature, Kind
from treemill.ingest.tables.arrow_types import family, value_type

_KINDS: dict[str, Kind] = {
    "null": "number",
    "number": "number",
    "text": "category",
    "time": "time",
    "duration": "duration",
}


def draft_features(
    names: Iterable[str], types: Mapping[str, pa.DataType], categorical: Collection[str]
) -> tuple[Feature, ...]:
    """Return the features as far as types tell; their categories and origins need the rows."""
    features: list[Feature] = []
    previous, kind, spelled = None, _KINDS["number"], ""
    for name in names:
        dtype = types[name]
        if dtype is not previous:
            previous, kind, spelled = dtype, _kind(name, dtype), str(value_type(dtype))
        if name in categorical and kind in ("time", "duration"):
            raise DataError(
                f"categorical names {name!r}, which is a {spelled}. Leave it out of categorical, "
                "or derive a part of it with Transform, such as its hour."
            )
        features.append(Feature(name, "category" if name in categorical else kind, (), 0, spelled))
    return tuple(features)


def _kind(name: str, dtype: pa.DataType) -> Kind:
    if family(dtype) == "other":
        raise DataError(
            f"Column {name!r} is a {dtype!s:.80}, and a feature must be a single number, text or "
            f"time. Flatten it, or leave it out with exclude=[{name!r}]."
        )
    return "category" if pa.types.is_dictionary(dtype) else _KINDS[family(dtype)]
