"""What is known about one tensor before it is computed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from webnn_lab.symbolic.expr import Shape, Size

MAX_VALUES = 4096
"""Values are followed only in tensors of up to this many elements."""
FEW_VALUES = 16
"""Floats that take part in computing a size, such as the scales of a resize, are rarely more than this."""
FLOAT_BITS = {"float16": 16, "float32": 32, "float64": 64}
"""The floats whose arithmetic is followed."""


class IndexRange(NamedTuple):
    """Integer elements that are `base + sum(step * index)`: a range, a fill, or a sum of such. Any length will do."""

    base: Size
    steps: tuple[Size, ...]

    @property
    def is_level(self) -> bool:
        """Whether every element is the base."""
        return all(step == 0 for step in self.steps)


class Repeated(NamedTuple):
    """A sequence of dynamic length, whose `length` tensors have one `shape`, except on the `varying` axes."""

    length: Size
    shape: Shape | None
    """None while nothing has been put in. On a varying axis it has the size of just one of them."""
    varying: frozenset[int] = frozenset()


class Tensor(NamedTuple):
    """What a shape rule takes and returns: all that is known about a tensor before it is computed.

    Parameters
    ----------
    dtype : str or None
        The name of the type, as NumPy spells it.
    shape : tuple
        A number or a formula for each axis.
    value : tuple, optional
        The elements in row-major order: sizes, floats, `Real`s, or None where unknown. Booleans are 0 and 1.
    data : bool, default True
        Whether the elements depend on the elements of an input, rather than on shapes and constants alone.
    ranked : bool, default True
        If false, the rank is unknown and `shape` means nothing.

    Examples
    --------
    >>> x = wl.Tensor("float32", (2, 3))
    >>> x.rank, x.with_shape([6]).shape, x.like("bool").dtype
    (2, (6,), 'bool')
    """

    dtype: str | None
    shape: Shape
    value: tuple[Any, ...] | None = None
    index_range: IndexRange | None = None
    data: bool = True
    ranked: bool = True
    columns: tuple[IndexRange | None, ...] | None = None
    """For a table of coordinates: an index range for each position on the last axis."""
    container: Literal["sequence", "optional", "maybe"] | None = None
    """A "sequence" or an "optional", with its tensors in `items` if their number is known; or "maybe", an optional
    input, with what it holds when it is present."""
    items: tuple[Tensor, ...] | None = None
    repeated: Repeated | None = None
    extremes: tuple[Size, Size] | None = None
    """The minimum and maximum, if there are elements, of integers that have neither a `value` nor an index range."""
    estimates: tuple[tuple[float, ...], ...] | None = None
    """For constant floats whose last bits differ between runtimes: several versions of `value` around the true one."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def known(self) -> bool:
        """Whether every element is known."""
        return self.value is not None and None not in self.value

    def with_shape(self, shape: Iterable[Size]) -> Tensor:
        """Another tensor of this type, with unknown elements."""
        return Tensor(self.dtype, tuple(shape))

    def like(self, dtype: str | None = None) -> Tensor:
        """Another tensor of this shape, with unknown elements."""
        return Tensor(dtype or self.dtype, self.shape, ranked=self.ranked)

    def array(self) -> NDArray[Any]:
        """The values as a NumPy array of Python objects."""
        assert self.value is not None
        array = np.empty(len(self.value), dtype=object)
        array[:] = self.value
        return array.reshape(static(self.shape) or ())


def unranked(dtype: str | None) -> Tensor:
    return Tensor(dtype, (), ranked=False)


def from_array(dtype: str | None, array: object) -> Tensor:
    if not isinstance(array, np.ndarray):
        return Tensor(dtype, (), (array,))
    return Tensor(dtype, array.shape, tuple(array.ravel().tolist()))


def static(shape: Iterable[Any]) -> tuple[int, ...] | None:
    """The same sizes, if all are numbers."""
    sizes = tuple(shape)
    for size in sizes:
        if not isinstance(size, int):
            return None
    return sizes


def small_count(shape: Shape) -> int | None:
    """The number of elements, if it is known and small enough to follow them."""
    sizes = static(shape)
    return None if sizes is None or (count := math.prod(sizes)) > MAX_VALUES else count


_FLOATS = FLOAT_BITS | {
    "bfloat16": 16, "float8_e4m3fn": 8, "float8_e4m3fnuz": 8, "float8_e5m2": 8, "float8_e5m2fnuz": 8,
    "float8_e8m0fnu": 8, "float6_e2m3fn": 6, "float6_e3m2fn": 6, "float4_e2m1fn": 4,
}  # fmt: skip
_SIGNED = {f"int{bits}": bits for bits in (2, 4, 8, 16, 32, 64)}
_UNSIGNED = {f"uint{bits}": bits for bits in (2, 4, 8, 16, 32, 64)}
_BITS = _FLOATS | _SIGNED | _UNSIGNED | {"complex64": 64, "complex128": 128}


def is_float(dtype: str | None) -> bool:
    return dtype in _FLOATS


def is_integer(dtype: str | None) -> bool:
    return dtype in _SIGNED or dtype in _UNSIGNED


def bits_of(dtype: str) -> int:
    """The width of one element. A boolean takes a byte."""
    return _BITS.get(dtype, 8)


def integer_range(dtype: str) -> tuple[int, int]:
    bits = bits_of(dtype)
    return (0, 2**bits - 1) if dtype in _UNSIGNED else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def of_constant(dtype: str, array: NDArray[Any]) -> Tensor:
    """A constant, with its values if they are few, or as an index range if it is a long table of positions."""
    if array.size <= MAX_VALUES:
        values = (array.astype(np.uint8) if dtype == "bool" else array).ravel().tolist()
        return Tensor(dtype, array.shape, tuple(values), None, False)
    flat, linear = array.ravel(), None
    if is_integer(dtype) and max(array.shape) == array.size and (np.diff(flat) == flat[1] - flat[0]).all():
        linear = IndexRange(int(flat[0]), tuple(0 if n == 1 else int(flat[1]) - int(flat[0]) for n in array.shape))
    return Tensor(dtype, array.shape, None, linear, False)


def worth_reading(dtype: str, shape: tuple[int, ...], most_others: int = FEW_VALUES) -> bool:
    """Whether a constant is likely to take part in computing a size: integers, or `most_others` of another type."""
    count = math.prod(shape)
    if dtype in ("int64", "int32", "uint32"):
        return count <= MAX_VALUES or (count <= 1 << 17 and max(shape) == count)
    return count <= most_others and dtype in _SMALL_TYPES


_SMALL_TYPES = {"float32", "float64", "float16", "bool", "int8", "uint8", "int16", "uint16", "uint64"}
