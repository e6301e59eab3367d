"""Array operations that act on the leading core axes and broadcast the three batch axes."""

from collections.abc import Callable

import numpy as np

from pp_bvd.arrays import Array, elementary

_TILE = 512


def broadcast_batch(*arrays: Array) -> list[Array]:
    batch = np.broadcast_shapes(*(x.shape[-3:] for x in arrays))
    return [np.broadcast_to(x, (*x.shape[:-3], *batch)) for x in arrays]


def stack(*arrays: Array) -> Array:
    return np.stack(broadcast_batch(*arrays))


def packed(x: Array) -> Array:
    """As float64, with members adjacent in memory."""
    if x.shape[-1] == 1 or x.strides[-1] == x.itemsize:
        return np.asarray(x, dtype=float)
    # A trace has its rows adjacent. Transposing it tile by tile is several times faster.
    result = np.empty(x.shape)
    for start in range(0, x.shape[-1], _TILE):
        result[..., start : start + _TILE] = x[..., start : start + _TILE].copy("K")
    return result


def at_distinct(fn: Callable[[Array, Array], Array], y: Array, shared: Array) -> Array:
    """``fn(y, shared)``, once for each distinct outcome if all rows have the same ``shared``."""
    if shared.shape[-3] > 1 and shared.strides[-3]:
        return fn(y, shared)
    distinct, which = np.unique(y[..., 0], return_inverse=True)
    return fn(distinct[:, None], shared[0])[which]


def log1p(x: Array) -> Array:
    """Twice as fast as NumPy's away from zero: a plain logarithm, and what its argument lost."""
    if elementary.log1p.is_compiled(x):
        return elementary.log1p(x)
    whole = x + 1.0
    lost = whole - 1
    np.subtract(x, lost, out=lost)
    lost /= whole
    lost += np.log(whole, out=whole)
    return np.log1p(x) if np.isnan(lost.max(initial=0)) else lost


def softplus(x: Array) -> Array:
    """``log(1 + exp(x))``. Several times faster than ``np.logaddexp``."""
    result = log1p(elementary.exp(x))
    return np.where(x > 700, x, result) if not result.max(initial=0) < 700 else result


def sigmoid(x: Array) -> Array:
    """Several times faster than SciPy's ``expit``."""
    result = np.negative(x)
    elementary.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)


def log1mexp(x: Array) -> Array:
    """``log(1 - exp(x))``."""
    small = elementary.exp(x)
    if small.max(initial=0) < 0.99:
        return elementary.log1p(np.negative(small, out=small), out=small)
    result = elementary.log(-elementary.expm1(x))
    return result if small.min() > 0.01 else np.where(small < 0.5, log1p(-small), result)


def log_softmax(x: Array, axis: int | tuple[int, ...] = 0) -> Array:
    """Keeps the digits of a log probability near zero, which SciPy's rounds away."""
    shifted = x - x.max(axis, keepdims=True)
    top = shifted == 0
    rest = (elementary.exp(shifted) * ~top).sum(axis, keepdims=True) + (
        top.sum(axis, keepdims=True) - 1
    )
    return shifted - np.log1p(rest)


def dot(a: Array, b: Array) -> Array:
    """Contract the last core axis of ``a`` with the first of ``b``."""
    # A member axis that was only broadcast would hide that one product serves all members.
    if a.shape[-1] > 1 and b.shape[-1] > 1 and (not a.strides[-1]) != (not b.strides[-1]):
        a, b = (x if x.strides[-1] else x[..., :1] for x in (a, b))
    left, right = a.ndim - 4, b.ndim - 4
    if any(m > 1 and n > 1 for m, n in zip(a.shape[-3:], b.shape[-3:], strict=True)):
        i, j = "i" * left, "j" * right
        if left and right:
            return batch_last(batch_first(a) @ batch_first(b))
        return np.einsum(f"{i}k...,k{j}...->{i}{j}...", a, b)
    # No batch axis is shared, so this is one matrix product. Members stay contiguous.
    first, second = list(range(left + 3)), list(range(left + 3, left + right + 6))
    if a.shape[-1] > 1:
        product = np.tensordot(b, a, (0, left))
        second, first = list(range(right + 3)), list(range(right + 3, left + right + 6))
    else:
        product = np.tensordot(a, b, (left, 0))
    paired = [axis for pair in zip(first[-3:], second[-3:], strict=True) for axis in pair]
    batch = np.maximum(a.shape[-3:], b.shape[-3:])
    core = (*a.shape[:left], *b.shape[1 : right + 1])
    return product.transpose(*first[:-3], *second[:-3], *paired).reshape(*core, *batch)


def batch_first(x: Array, n_batch: int = 3) -> Array:
    return x.transpose(*range(-n_batch, 0), *range(x.ndim - n_batch))


def batch_last(x: Array, n_batch: int = 3) -> Array:
    return x.transpose(*range(n_batch, x.ndim), *range(n_batch))


def stacked(fn: Callable[..., Array], *arrays: Array) -> Array:
    """Apply a ``numpy.linalg`` function, which wants its batch axes first."""
    return batch_last(fn(*(batch_first(x) for x in arrays)))


def solve_triangular(lower: bool, matrix: Array, b: Array) -> Array:
    """Substitution, one unknown at a time for the whole batch."""
    if not lower:
        return solve_triangular(True, matrix[::-1, ::-1], b[::-1])[::-1]
    x = np.empty(np.broadcast_shapes(b.shape, matrix.shape[-3:]))
    for i in range(len(x)):
        x[i] = (b[i] - np.einsum("k...,k...->...", matrix[i, :i], x[:i])) / matrix[i, i]
    return x
