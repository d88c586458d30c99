"""A sparse matrix's features, of which there may be millions, without an object for each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self, TypeVar, overload

from treemill.cached import cached_property


class _Nameable(Protocol):
    @property
    def name(self) -> str: ...
    def but(self, **changes: Any) -> Self: ...


F = TypeVar("F", bound=_Nameable)


class NumberedFeatures(Sequence[F]):
    """Acts as a tuple of features named f0, f1 and so on.

    Each is like `usual`, a plain number that is never missing, unless `own` has its position.
    """

    def __init__(self, usual: F, count: int, own: Mapping[int, F]) -> None:
        self.usual, self._count, self.own = usual, count, dict(sorted(own.items()))

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> F: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[F, ...]: ...
    def __getitem__(self, index: int | slice) -> F | tuple[F, ...]:
        if isinstance(index, slice):
            return tuple(map(self.__getitem__, range(self._count)[index]))
        position = range(self._count)[index]
        return self.own.get(position) or self.usual.but(name=f"f{position}")

    @cached_property
    def _all(self) -> tuple[F, ...]:
        return self[:]

    def __iter__(self) -> Iterator[F]:
        return iter(self._all)

    def __eq__(self, other: object) -> bool:
        return self._all == other

    def __hash__(self) -> int:
        return hash(self._all)

    def __add__(self, other: Iterable[F]) -> tuple[F, ...]:
        return (*self, *other)

    def __radd__(self, other: Iterable[F]) -> tuple[F, ...]:
        return (*other, *self)

    def __repr__(self) -> str:
        return repr(self._all)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._all,)


def names_of(features: Sequence[F]) -> list[str]:
    """Return the features' names."""
    if isinstance(features, NumberedFeatures):
        return [f"f{position}" for position in range(len(features))]
    return [feature.name for feature in features]


def singled_out(features: Sequence[F]) -> Iterable[tuple[int, F]]:
    """Number, in order, the features that may be more than plain numbers that are never missing."""
    return features.own.items() if isinstance(features, NumberedFeatures) else enumerate(features)


def with_changes(features: Sequence[F], changes: Mapping[int, F]) -> Sequence[F]:
    """Return the features with others, of the same names, at some positions."""
    if isinstance(features, NumberedFeatures):
        return NumberedFeatures(features.usual, len(features), features.own | dict(changes))
    return tuple(changes.get(position, own) for position, own in enumerate(features))
