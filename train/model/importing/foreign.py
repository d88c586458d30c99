"""What the reader of each library's file gives, and what users may tell it."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.errors import ConfigError, suggestion
from treemill.ingest.schema import Category, Feature
from treemill.train.links import Link
from treemill.train.model.importing.nodes import Nodes


class Unrepresentable(Exception):
    """A sound model that we cannot hold. The message follows the file's name, and has a remedy."""


@dataclass(frozen=True, kw_only=True)
class ForeignModel:
    """Another library's model. Its roots are by round and then by output, as a `Forest`'s are."""

    nodes: Nodes
    features: tuple[Feature, ...]
    codes: Mapping[int, Sequence[int]]
    """By position, the features whose ascending categories are the library's own codes."""
    base_scores: NDArray[np.float32]
    objective: str
    link: Link
    parameters: dict[str, Any]
    losses: tuple[str, ...] = ()
    """Warnings of where scores may differ from the library's."""


@dataclass(frozen=True)
class ColumnHints:
    """What a user knows of the training columns, where the file does not hold it."""

    names: Iterable[str] | None = None
    categories: Mapping[str, Iterable[Any]] | None = None
    classes: Iterable[Any] | None = None

    def chosen_classes(self, count: int) -> tuple[Any, ...] | None:
        """Return the user's names for so many classes, or else their numbers."""
        if self.classes is None:
            return tuple(range(count)) or None
        classes = () if isinstance(self.classes, str) else np.array(list(self.classes)).tolist()
        if not len(set(classes)) == len(classes) == count:
            raise ConfigError(
                f"classes must list the model's {count} classes, in training's order."
            )
        return tuple(classes) or None

    def chosen_names(self, stored: Sequence[str], width: int) -> list[str]:
        """Return the user's names, or else the file's, or else those of a matrix's columns."""
        if self.names is None:
            if stored and not len(set(stored)) == len(stored) == width:
                raise ValueError("the features' names do not fit their number")
            return list(stored) or [f"f{position}" for position in range(width)]
        names = [] if isinstance(self.names, str) else list(map(str, self.names))
        if not len(set(names)) == len(names) == width:
            raise ConfigError(
                f"names must list {width} different names, one for each of the model's features "
                "in the order of training."
            )
        return names

    def categories_by_position(self, names: Sequence[str]) -> dict[int, list[Any]]:
        """Return the values that the user listed for some of the features."""
        given = {} if self.categories is None else self.categories
        if not isinstance(given, Mapping):
            raise ConfigError("categories must map features' names to lists of their values.")
        for name, values in given.items():
            if name not in names:
                hint = suggestion(str(name), names)
                raise ConfigError(f"categories names {name!r}, which is no feature.{hint}")
            if isinstance(values, str | set) or not isinstance(values, Collection):
                raise ConfigError(f"categories must list the values of {name!r} in order.")
        return {names.index(name): list(values) for name, values in given.items()}


def category_feature(name: str, values: Iterable[Any]) -> Feature:
    """Return the feature whose codes stand for `values`."""
    categories = tuple(_as_category(name, value) for value in values)
    kinds = set(map(type, categories))
    if str in kinds and len(kinds) > 1:
        raise Unrepresentable(
            f"has both text and numbers as categories of {name!r}. Give their spellings as text, "
            "in the same order, with tm.load's categories."
        )
    if twice := [value for value, count in Counter(categories).items() if count > 1]:
        raise Unrepresentable(
            f"has the category {twice[0]!r} of {name!r} twice, with fractions read as float32. "
            "Give different values, in the same order, with tm.load's categories."
        )
    dtype = "string" if str in kinds else "double" if float in kinds else "int64"
    return Feature(name, "category", categories, dtype=dtype, exact=True)


def _as_category(name: str, value: Any) -> Category:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | np.integer | np.bool_):
        return int(value)
    if not isinstance(value, float | np.floating) or math.isnan(value):
        raise Unrepresentable(
            f"has the category {value!r:.40} of {name!r}, which is neither text nor a number. "
            "Give text in its place with tm.load's categories."
        )
    near = float(value if float(value).is_integer() else np.float32(value))
    return int(near) if near.is_integer() else near
