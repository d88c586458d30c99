"""ONNX operations written as Python arithmetic. Nothing here needs the onnx package."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Operand: TypeAlias = "Tensor | bool | int | float | str"


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """An operation's result, which holds all that it is computed from.

    Python's `int` and `float` stand for int64 and float64, and ONNX mixes no types.
    """

    op: str
    inputs: tuple["Tensor", ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    is_scalar: bool = False
    """Whether it is the same for every row, and so has no axis of rows."""
    label: str = ""
    """An input's name, or the words by which a runtime names an operation that fails."""

    @property
    def known(self) -> Any:
        """The value of a scalar constant, and None for any other tensor."""
        return self.attributes["value"].item() if self.op == "Constant" and self.is_scalar else None

    def __add__(self, other: Operand) -> "Tensor":
        return apply("Add", self, other)

    def __sub__(self, other: Operand) -> "Tensor":
        return apply("Sub", self, other)

    def __mul__(self, other: Operand) -> "Tensor":
        return apply("Mul", self, other)

    def __truediv__(self, other: Operand) -> "Tensor":
        """Divide. For integers the quotient is rounded towards zero."""
        return apply("Div", self, other)

    def __floordiv__(self, other: int) -> "Tensor":
        """Divide integers by a positive constant, rounding down."""
        return (self - self % other) / other

    def __mod__(self, other: int) -> "Tensor":
        return apply("Mod", self, other)

    def __neg__(self) -> "Tensor":
        return apply("Neg", self)

    def __abs__(self) -> "Tensor":
        return apply("Abs", self)

    def __lt__(self, other: Operand) -> "Tensor":
        return apply("Less", self, other)

    def __gt__(self, other: Operand) -> "Tensor":
        return apply("Greater", self, other)

    def __invert__(self) -> "Tensor":
        return apply("Not", self) if self.known is None else constant(not self.known)

    def __and__(self, other: "Tensor") -> "Tensor":
        if self.known is True or other.known is True:
            return other if self.known is True else self
        return apply("And", self, other)

    def __or__(self, other: "Tensor") -> "Tensor":
        if self.known is False or other.known is False:
            return other if self.known is False else self
        return apply("Or", self, other)

    def equals(self, other: Operand) -> "Tensor":
        """Compare element by element."""
        return apply("Equal", self, other)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        """Convert to a NumPy type; `object` is text."""
        return apply("Cast", self, to=np.dtype(dtype))


def constant(value: ArrayLike) -> Tensor:
    """Return a number, a text or an array as a tensor."""
    array = np.asarray(value, object if isinstance(value, str) else None)
    return Tensor("Constant", attributes={"value": array}, is_scalar=array.ndim == 0)


def placeholder(name: str, dtype: DTypeLike, *widths: int) -> Tensor:
    """Return a graph's input, whose first axis is the rows."""
    return Tensor("Input", attributes={"dtype": np.dtype(dtype), "widths": widths}, label=name)


def apply(op: str, *operands: Operand, **attributes: Any) -> Tensor:
    """Return the result of the ONNX operator `op`."""
    inputs = tuple(own if isinstance(own, Tensor) else constant(own) for own in operands)
    return Tensor(op, inputs, attributes, all(own.is_scalar for own in inputs))


def where(condition: Tensor, chosen: Operand, other: Operand) -> Tensor:
    """Choose element by element, among numbers or texts."""
    if condition.known is False and isinstance(other, Tensor):
        return other
    return apply("Where", condition, chosen, other)


def as_column(vector: Tensor) -> Tensor:
    """Turn the shape (n,) into (n, 1)."""
    return apply("Unsqueeze", vector, constant([1]))


def for_each_row(values: Tensor, rows: Tensor) -> Tensor:
    """Repeat `values`, if it is a scalar, to the length of the vector `rows`."""
    return apply("Expand", values, apply("Shape", rows)) if values.is_scalar else values


def position_in(keys: NDArray[Any], values: Tensor, absent: int) -> Tensor:
    """Return each value's position among `keys`, or `absent`. It takes a hash table's time."""
    if not len(keys):
        return for_each_row(constant(absent), values)
    listed = {"O": "keys_strings", "i": "keys_int64s"}.get(keys.dtype.kind)
    table = {listed: keys} if listed else {"keys_tensor": constant(keys)}
    return apply(
        "LabelEncoder", values, **table, values_int64s=np.arange(len(keys)), default_int64=absent
    )


def unless(fault: Tensor, problem: str, values: Tensor) -> Tensor:
    """Return int64 `values`, in a way that fails the run, naming `problem`, if a row has `fault`.

    ONNX has no assertion, but reading past the end of a table is an error.
    """
    zeros = apply("Gather", constant([0]), fault.cast(np.int64))
    return values + replace(zeros, is_scalar=fault.is_scalar, label=problem)
