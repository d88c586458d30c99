"""What a model knows of its columns: enough to encode new data as training did."""

from dataclasses import dataclass
from typing import Any, Literal, Self


@dataclass(frozen=True)
class Feature:
    """One input column of the model."""

    name: str
    kind: Literal["number", "category", "time"] = "number"
    categories: tuple[str | int | float | bool, ...] = ()
    """A category's code is its position here."""


@dataclass(frozen=True)
class Schema:
    """The features in the model's order, and the labels."""

    features: tuple[Feature, ...]
    labels: tuple[str, ...] = ("label",)
    label_values: tuple[str | bool, ...] | None = None
    """For text or boolean labels, the sorted values; such a label is stored as its position."""

    def to_json(self) -> dict[str, Any]:
        """Return plain values that `from_json` turns back into an equal schema."""
        features = [[f.name, f.kind, list(f.categories)] for f in self.features]
        return {"features": features, "labels": self.labels, "label_values": self.label_values}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """Rebuild a schema."""
        features = tuple(Feature(n, kind, tuple(c)) for n, kind, c in document["features"])
        values = document["label_values"]
        return cls(features, tuple(document["labels"]), values and tuple(values))

    def identity(self) -> list[Any]:
        """Return, as plain values, what decides a prediction: no names and no storage types."""
        return [list(feature.categories) for feature in self.features]
