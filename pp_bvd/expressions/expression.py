"""The expression type, and the ways to build one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, NDArray
from scipy import special

from pp_bvd.expressions import kernels

Array = NDArray[Any]
# For each core axis: None keeps it whole, and an array gives the position that each row reads.
Index = tuple[Array | None, ...]

ROW, NODE, MEMBER = 1, 2, 4

# Undoing a link symbolically keeps the digits that its inverse would round away.
_INVERSES: dict[Any, Any] = {
    np.log: np.exp,
    special.logit: special.expit,
    np.negative: np.negative,
    np.reciprocal: np.reciprocal,
    kernels.log1mexp: kernels.log1mexp,
}


class Expr(NDArrayOperatorsMixin):
    """A function of other expressions, a known value, or a placeholder. Ufuncs apply to it."""

    __slots__ = ("args", "fn", "shape", "value", "varies")

    def __init__(
        self,
        shape: tuple[int, ...],
        varies: int,
        fn: Callable[..., Array] | None = None,
        args: tuple[Expr, ...] = (),
        value: Array | None = None,
    ) -> None:
        self.shape = shape
        self.varies = varies
        self.fn = fn
        self.args = args
        self.value = value

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __reduce_ex__(self, protocol: Any) -> Any:
        return "ROWS" if self is ROWS else super().__reduce_ex__(protocol)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Expr:
        return elementwise(ufunc, *inputs)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def fixed(self) -> Array:
        """The core value of an expression that varies along no batch axis."""
        assert self.value is not None and not self.varies
        return self.value[..., 0, 0, 0]


def placeholder(shape: tuple[int, ...], varies: int) -> Expr:
    """An input that is given when a program runs."""
    return Expr(shape, varies)


# The positions of the rows in a block, with shape (rows, 1, 1).
ROWS = placeholder((), ROW)


def constant(value: ArrayLike) -> Expr:
    """A value that all rows and members share."""
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = array.astype(float, copy=False)
    return Expr(array.shape, 0, value=array[..., None, None, None])


def apply(fn: Callable[..., Array], *args: Expr, shape: tuple[int, ...]) -> Expr:
    """``fn(*args)``, whose core shape is ``shape``. Constants are folded at once."""
    varies = reduce(or_, (arg.varies for arg in args), 0)
    if varies:
        return Expr(shape, varies, fn, args)
    with np.errstate(all="ignore"):
        return Expr(shape, 0, value=fn(*(arg.value for arg in args)))


def elementwise(fn: Callable[..., Array], *inputs: Any) -> Expr:
    """Apply a function that broadcasts its arguments."""
    args = [each if isinstance(each, Expr) else constant(each) for each in inputs]
    first = args[0]
    if fn in _INVERSES and first.fn is _INVERSES[fn]:
        return first.args[0]
    if fn in _INVERSES and first.fn is kernels.where:
        condition, *branches = first.args
        if all(each.fn is _INVERSES[fn] or not each.varies for each in branches):
            return elementwise(kernels.where, condition, *(elementwise(fn, b) for b in branches))
    if fn is np.log and first.fn is special.expit:
        return -elementwise(kernels.softplus, -first.args[0])
    if fn is np.log and (parts := _without_exp(first))[1] is not None:
        return parts[1] if parts[0] is None else elementwise(np.log, parts[0]) + parts[1]
    if fn is special.logit and first.fn is np.divide and first.args[1].fn is np.add:
        part, (left, right) = first.args[0], first.args[1].args
        if _same(part, left) or _same(part, right):
            return np.log(part) - np.log(right if _same(part, left) else left)
    return apply(fn, *args, shape=np.broadcast_shapes(*(arg.shape for arg in args)))


def _without_exp(x: Expr) -> tuple[Any, Any]:
    """``x`` as ``rest * exp(power)``. None stands for a rest of one, or a power of zero."""
    if x.fn is np.exp:
        return None, x.args[0]
    if x.fn not in (np.multiply, np.divide, np.reciprocal):
        return x, None
    first = (None, None) if x.fn is np.reciprocal else _without_exp(x.args[0])
    rest, power = _without_exp(x.args[-1])
    if first[1] is None and power is None:
        return x, None
    if x.fn is not np.multiply:
        rest, power = rest and np.reciprocal(rest), power and -power
    return (
        first[0] * rest if first[0] and rest else first[0] or rest,
        first[1] + power if first[1] and power else first[1] or power,
    )


def _same(a: Expr, b: Expr) -> bool:
    return a is b or (not a.varies and not b.varies and np.array_equal(a.fixed, b.fixed))


def select(whole: Expr, index: Index) -> Expr:
    """Let each row pick its own entries of ``whole``, an expression that rows share."""
    axes = tuple(axis for axis, positions in enumerate(index) if positions is not None)
    if not axes:
        return whole
    positions = [_per_row(index[axis], whole.shape[axis]) for axis in axes]
    shape = tuple(n for axis, n in enumerate(whole.shape) if axis not in axes)
    return apply(partial(kernels.gather, axes), whole, *positions, shape=shape)


def _per_row(positions: Any, length: int) -> Expr:
    if length == 1 or len(positions) == 1:
        return constant(positions[0] if length > 1 else 0)
    return apply(positions.take, ROWS, shape=())


def walk(outputs: Iterable[Expr], stop: Callable[[Expr], bool] = lambda _: False) -> list[Expr]:
    """List the expressions behind ``outputs``, arguments first, without looking behind a stop."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(expr, False) for expr in outputs][::-1]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            order.append(expr)
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            if not stop(expr):
                stack.extend((arg, False) for arg in reversed(expr.args))
    return order
