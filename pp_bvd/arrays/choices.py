"""Switches and masks, which cost nothing where all entries choose alike."""

import numpy as np

from pp_bvd.arrays import Array


def spread(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else np.broadcast_to(x, shape)


def second(frame: Array, x: Array) -> Array:
    return spread(x, np.broadcast(frame, x).shape)


def clip(x: Array, low: Array, high: Array) -> Array:
    """Where the bounds cross, PyTensor's lower one wins, and NumPy's upper one."""
    return np.where(x < low, low, np.where(x > high, high, x))


def _distinct(x: Array) -> Array:
    """Without the repeats that broadcasting made."""
    return x[tuple(slice(None if step else 1) for step in x.strides)] if 0 in x.strides else x


def verdict(condition: Array) -> bool | None:
    """What all entries say, or None if they differ."""
    distinct = _distinct(condition)
    count = np.count_nonzero(distinct)
    return bool(count) if count in (0, distinct.size) else None


def logical(ufunc: np.ufunc, a: Array, b: Array) -> Array:
    """NumPy is slow to broadcast booleans, and most are checks that all entries pass or fail."""
    shape = np.broadcast(a, b).shape
    for one, other in ((a, b), (b, a)):
        if (said := verdict(one)) is not None:
            return spread(other if said == bool(ufunc.identity) else one, shape)
    return np.asarray(ufunc(a, b))


def switch(condition: Array, yes: Array, no: Array) -> Array:
    """``np.where``, free when the condition is a check that every entry passes."""
    if (said := verdict(condition)) is not None:
        return spread(yes if said else no, np.broadcast(condition, yes, no).shape)
    return np.where(condition, yes, no)
