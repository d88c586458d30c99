"""What a model knows of its columns: enough to encode new data as training did."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Literal, Self, TypeAlias, get_args

from treemill.ingest.numbered_features import NumberedFeatures, names_of, singled_out
from treemill.limits import MOST_COLUMNS, MOST_SPARSE_COLUMNS

Kind: TypeAlias = Literal["number", "category", "time", "duration"]
Category: TypeAlias = str | int | float

_OPTIONAL = ("order", "present", "exact", "binned", "dropped")


@dataclass(frozen=True)
class Place:
    """Where a feature lies inside a column of structs or of lists."""

    path: tuple[str, ...]
    """The column, and then the fields that lead down from it."""
    item: int | None = None
    """If the path ends at a list, the position in it."""
    length: int | None = None
    """The length that every such list must have."""

    @property
    def holder(self) -> str:
        """The name of the field or the list at which the path ends."""
        return ".".join(self.path)

    @property
    def outer_names(self) -> list[str]:
        """The names of all that the path goes through, from the column to the holder."""
        return list(accumulate(self.path, "{}.{}".format))


@dataclass(frozen=True)
class Feature:
    """One input column of the model."""

    name: str
    kind: Kind = "number"
    categories: tuple[Category, ...] = ()
    """A category's code is its position here."""
    origin: int = 0
    """A time is encoded as the seconds since this many seconds after 1970-01-01T00:00Z."""
    dtype: str = "float"
    """The Arrow type that training read. New data may have another."""
    order: tuple[int, ...] = ()
    """The codes of an ordered category, from its least value up."""
    present: float | None = None
    """The share of training rows, in a sample, that had a number or one of the categories."""
    exact: bool = False
    """False in files of format 1, whose models read ids in decimals or in 128-bit integers
    through float64, and pandas periods as their ordinals. They go on doing so."""
    binned: int | None = None
    """How many of the categories have a bin, if not all. Only statistics tell the rest apart."""
    dropped: float = 0.0
    """The share of training rows whose category has no bin."""
    place: Place | None = None
    """None for a feature that is a whole column."""

    @classmethod
    def draft(cls, kind: Kind, dtype: str) -> Self:
        """Return a feature to name with `but`. It leaves defaults to the class, to save memory."""
        return object.__new__(cls).but(name="", kind=kind, dtype=dtype, exact=True)

    def but(self, **changes: Any) -> Self:
        """Do as `dataclasses.replace` does, several times as fast: there may be millions."""
        copy = object.__new__(type(self))
        object.__setattr__(copy, "__dict__", self.__dict__ | changes)
        return copy

    @property
    def binned_categories(self) -> tuple[Category, ...]:
        """The categories that a split can name."""
        return self.categories[: self.binned]

    @property
    def is_text(self) -> bool:
        """Whether the categories are strings."""
        return bool(self.categories) and isinstance(self.categories[0], str)


@dataclass(frozen=True)
class Derived:
    """A column that a Polars SQL expression computes from others."""

    name: str
    expression: str
    inputs: tuple[tuple[str, str], ...] = ()
    """The name of each column read, and the Arrow type that the expression saw it in."""


def inputs_of(derived: Sequence[Derived], wanted: Iterable[str]) -> list[str]:
    """Return the columns from which `derived`, applied in order, gives the `wanted` ones."""
    needed = dict.fromkeys(wanted)
    for column in reversed(derived):
        if column.name in needed:
            del needed[column.name]
            needed |= dict.fromkeys(name for name, _ in column.inputs)
    return list(needed)


@dataclass(frozen=True)
class Schema:
    """The features in the model's order, and the labels."""

    features: Sequence[Feature]
    labels: tuple[str, ...] = ("label",)
    label_values: tuple[str | bool, ...] | None = None
    """For text or boolean labels, the sorted values; such a label is stored as its position."""
    derived: tuple[Derived, ...] = ()
    matrix_columns: int | None = None
    """The width of the training matrix, if training's columns had no names."""
    offsets: tuple[str, ...] = ()
    """The columns that training added to the raw scores: one for all outputs, or one for each."""
    losses: tuple[str, ...] = ()
    """The warnings of what binning could not keep. They stay with the model, for its report."""
    weight: str | None = field(default=None, compare=False)
    """The column of the source that weighed the training rows, for evaluating new ones alike."""
    query: str | None = field(default=None, compare=False)
    """Likewise, that of their queries."""
    kept: tuple[str, ...] = field(default=(), compare=False)
    """Likewise, the columns that users' own functions could see."""
    derived_roles: tuple[Derived, ...] = field(default=(), compare=False)
    """Likewise, the labels and the weight that were computed, in order. `predict` needs none."""

    @property
    def names(self) -> list[str]:
        """The features' names."""
        return names_of(self.features)

    @property
    def partly_binned(self) -> list[int]:
        """The positions of the features that have more categories than bins."""
        return [i for i, feature in singled_out(self.features) if feature.binned is not None]

    @property
    def category_counts(self) -> dict[int, int]:
        """For each categorical feature's position, how many of its categories have a bin."""
        numbered = singled_out(self.features)
        return {i: len(f.binned_categories) for i, f in numbered if f.kind == "category"}

    @property
    def inputs(self) -> list[str]:
        """The columns that new data must have."""
        return self.inputs_in({f.place.path[0] for f in self.nested if f.place})

    def inputs_in(self, columns: Container[str]) -> list[str]:
        """Return the inputs for data that has `columns`.

        Where it lacks a struct or a list, its parts may come as columns of their own names.
        """
        wanted = self.names
        for position, own in singled_out(self.features):
            if own.place and own.place.path[0] in columns:
                wanted[position] = own.place.path[0]
        return inputs_of(self.derived, wanted)

    @property
    def nested(self) -> tuple[Feature, ...]:
        """The features that lie inside structs or lists."""
        return tuple(feature for _, feature in singled_out(self.features) if feature.place)

    @property
    def text_columns(self) -> frozenset[str]:
        """The inputs that held text, which a CSV file or a folder name cannot show by itself."""
        text = {feature.name for _, feature in singled_out(self.features) if feature.is_text}
        for column in reversed(self.derived):
            text.discard(column.name)
            text.update(name for name, dtype in column.inputs if dtype.endswith("string"))
        return frozenset(text)

    @property
    def id_columns(self) -> list[str]:
        """The inputs whose numbers are categories, and so must be read exactly."""
        derived = {column.name for column in self.derived}
        coded = (f for _, f in singled_out(self.features) if f.kind == "category" and f.exact)
        return [f.name for f in coded if not f.is_text and f.name not in derived]

    def with_roles_of(self, other: "Schema") -> Self:
        """Return these features with the columns on which a model of `other` is judged."""
        roles = ("labels", "weight", "query", "kept", "derived_roles")
        return replace(self, **{role: getattr(other, role) for role in roles})

    def to_json(self, *, brief: bool = False) -> dict[str, Any]:
        """Return plain values that `from_json` turns back into an equal schema.

        With `brief`, a sparse matrix's plain features are described once for all.
        """
        expressions = {column.name: column.expression for column in self.derived}
        listed, numbered = self.features, {}
        if brief and isinstance(listed, NumberedFeatures):
            numbered = {"numbered": _feature_to_json(listed.usual, None) | {"count": len(listed)}}
            listed = list(listed.own.values())
        return numbered | {
            "features": [_feature_to_json(f, expressions.get(f.name)) for f in listed],
            "derived": list(map(_derived_to_json, self.derived)),
            "labels": list(self.labels),
            "label_values": None if self.label_values is None else list(self.label_values),
            "matrix_columns": self.matrix_columns,
            "offsets": list(self.offsets),
            "losses": list(self.losses),
            "weight": self.weight,
            "query": self.query,
            "kept": list(self.kept),
            "derived_roles": list(map(_derived_to_json, self.derived_roles)),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """Rebuild a schema, refusing nonsense with a ValueError, a KeyError or a TypeError."""
        values, width = document["label_values"], document["matrix_columns"]
        features: Sequence[Feature] = tuple(map(_feature_from_json, document["features"]))
        shapes = {(own.path, own.length) for own in (f.place for f in features) if own}
        if len(dict(shapes)) < len(shapes):
            raise ValueError("the features disagree about the length of a list")
        if "numbered" in document:
            features = _numbered_from_json(document["numbered"], features)
        weight, query = _all_of(map(document.get, ("weight", "query")), str, type(None))
        return cls(
            features,
            _all_of(document["labels"], str),
            None if values is None else _all_of(values, str, bool),
            tuple(map(_derived_from_json, document["derived"])),
            None if width is None else _all_of([width], int)[0],
            _all_of(document.get("offsets", ()), str),
            _all_of(document.get("losses", ()), str),
            weight,
            query,
            _all_of(document.get("kept", ()), str),
            tuple(map(_derived_from_json, document.get("derived_roles", ()))),
        )

    def identity(self) -> list[Any]:
        """Return, as plain values, what decides a prediction: no names and no storage types."""
        identity: list[Any] = [[]] * len(self.features)
        for position, own in singled_out(self.features):
            identity[position] = own.origin if own.kind == "time" else list(own.categories)
        return identity


def _feature_to_json(feature: Feature, expression: str | None) -> dict[str, Any]:
    document: dict[str, Any] = {"name": feature.name, "kind": feature.kind, "type": feature.dtype}
    if feature.kind == "category":
        document["categories"] = list(feature.categories)
    if feature.kind == "time":
        document["origin"] = feature.origin
    if expression is not None:
        document["expression"] = expression
    if place := feature.place:
        document["path"] = list(place.path)
        if place.item is not None:
            document |= {"item": place.item, "length": place.length}
    for key in _OPTIONAL:
        if (value := getattr(feature, key)) != getattr(Feature, key):
            document[key] = value
    return document


def _feature_from_json(document: dict[str, Any]) -> Feature:
    name, dtype = _all_of([document["name"], document["type"]], str)
    (origin,) = _all_of([document.get("origin", 0)], int)
    listed = document.get("categories", [])
    is_text = any(isinstance(value, str) for value in listed)
    categories = _all_of(listed, str) if is_text else _all_of(listed, int, float)
    if document["kind"] not in get_args(Kind) or abs(origin) >= 2**62:
        raise ValueError(f"feature {name!r} has an impossible kind or origin")
    if len(set(categories)) < len(categories):
        raise ValueError(f"feature {name!r} repeats a category")
    order, present = _all_of(document.get("order", ()), int), document.get("present")
    if order and sorted(order) != list(range(len(categories))):
        raise ValueError(f"feature {name!r} has an order of other categories")
    dropped = document.get("dropped", 0.0)
    if not 0 <= (present or 0) <= 1 or not 0 <= dropped <= 1:
        raise ValueError(f"feature {name!r} has an impossible share of values")
    exact, binned = document.get("exact") is True, document.get("binned")
    if binned is not None and (order or not 0 < _all_of([binned], int)[0] < len(categories)):
        raise ValueError(f"feature {name!r} has an impossible number of bins")
    kind, place = document["kind"], _place_from_json(document) if "path" in document else None
    return Feature(
        name, kind, categories, origin, dtype, order, present, exact, binned, dropped, place
    )


def _numbered_from_json(document: dict[str, Any], listed: Sequence[Feature]) -> Sequence[Feature]:
    usual, (count,) = _feature_from_json(document), _all_of([document["count"]], int)
    own = {int(feature.name[1:]): feature for feature in listed}
    is_plain = usual.kind == "number" and not usual.categories and not usual.place
    are_numbered = all(0 <= i < count and feature.name == f"f{i}" for i, feature in own.items())
    if not (is_plain and are_numbered and len(own) == len(listed) <= count <= MOST_SPARSE_COLUMNS):
        raise ValueError("the numbered features are impossible")
    return NumberedFeatures(usual, count, own)


def _place_from_json(document: dict[str, Any]) -> Place:
    path = _all_of(document["path"], str)
    if "item" in document:
        item, length = _all_of([document["item"], document["length"]], int)
        place, ending = Place(path, item, length), f"[{item}]"
        is_sound = len(path) > 0 and 0 <= item < length <= MOST_COLUMNS
    else:
        place, ending, is_sound = Place(path), "", len(path) > 1
    if not is_sound or document["name"] != place.holder + ending:
        raise ValueError(f"feature {document['name']!r} has an impossible place")
    return place


def _derived_to_json(column: Derived) -> dict[str, Any]:
    return {"name": column.name, "expression": column.expression, "inputs": dict(column.inputs)}


def _derived_from_json(document: dict[str, Any]) -> Derived:
    name, expression = _all_of([document["name"], document["expression"]], str)
    inputs = dict(document["inputs"])
    return Derived(name, expression, tuple(zip(inputs, _all_of(inputs.values(), str), strict=True)))


def _all_of(values: Iterable[Any], *types: type) -> tuple[Any, ...]:
    checked = tuple(values)
    for value in checked:
        if not isinstance(value, types):
            raise TypeError(f"{value!r} is not of type {types[0].__name__}")
    return checked
