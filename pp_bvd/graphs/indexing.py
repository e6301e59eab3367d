"""Indexing by positions that differ between members, as simulated classes do."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pp_bvd.expressions import Array, Expr, apply


def picks_entries(node: Any) -> bool:
    """Whether the op reads or increments single entries, with integers for every axis."""
    name, ndim = type(node.op).__name__, getattr(node.inputs[0], "ndim", 0)
    if not name.startswith("Advanced") or getattr(node.op, "set_instead_of_inc", False):
        return False
    indices = node.inputs[1 + ("Inc" in name) :]
    return (
        len(indices) == ndim
        and tuple(getattr(node.op, "idx_list", range(ndim))) == tuple(range(ndim))
        and all("int" in getattr(each, "dtype", "") for each in indices)
        and not getattr(node.op, "ignore_duplicates", False)
    )


def at_entries(args: Sequence[Expr]) -> Expr:
    """For the inputs of an op that `picks_entries`."""
    x, ndim = args[0], len(args[0].shape)
    shape = np.broadcast_shapes(*(each.shape for each in args[-ndim:]))
    flat = apply(partial(_flat_positions, x.shape), *args[-ndim:], shape=shape)
    if len(args) == ndim + 1:
        return apply(_read, x, flat, shape=shape)
    return apply(_incremented, x, args[1], flat, shape=x.shape)


def _flat_positions(shape: tuple[int, ...], *indices: Array) -> Array:
    for index, n in zip(indices, shape, strict=True):
        if (outside := index[(index < -n) | (index >= n)]).size:
            raise IndexError(f"index {outside[0]} is out of bounds for an axis of length {n}")
    return np.asarray(np.ravel_multi_index(indices, shape, mode="wrap"))


def _with_batch(flat: Array, batch: tuple[int, ...]) -> Array:
    """Positions in a whole array that has these batch axes."""
    count = math.prod(batch)
    return flat * count + np.arange(count).reshape(batch)


def _read(x: Array, flat: Array) -> Array:
    return x.take(_with_batch(flat, x.shape[-3:]))


def _incremented(x: Array, y: Array, flat: Array) -> Array:
    batch = np.broadcast_shapes(x.shape[-3:], y.shape[-3:], flat.shape[-3:])
    shape = (*x.shape[:-3], *batch)
    places, amounts = np.broadcast_arrays(_with_batch(flat, batch), y)
    sums = np.bincount(places.ravel(), amounts.ravel(), math.prod(shape))
    return np.asarray(x + sums.reshape(shape))
