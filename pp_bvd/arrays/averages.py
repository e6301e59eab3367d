"""Averages over members."""

import numpy as np

from pp_bvd.arrays import Array


def uniform(n_members: int) -> Array:
    return np.full((1, 1, n_members), 1 / n_members)


def average(x: Array, weights: Array) -> Array:
    """The weighted mean over the last axis, kept. A member of weight zero has no say at all."""
    if x.shape[-1] == 1:
        return x
    if weights.size == x.shape[-1] and x.shape[-2] == 1:
        # A matrix product is as fast on a trace's layout, which has its rows adjacent.
        mean = (x.reshape(-1, x.shape[-1]) @ weights.ravel()).reshape(x.shape[:-1])
    else:
        mean = np.vecdot(x, weights)
    if np.isnan(mean).any():
        mean = np.vecdot(np.where(weights != 0, x, 0), weights)
    return mean[..., None]


def log_average(log_x: Array, weights: Array) -> Array:
    """``log(average(exp(log_x)))``."""
    log_x = np.where(weights > 0, log_x, -np.inf) if not weights.all() else log_x
    top = np.nan_to_num(log_x.max(-1, keepdims=True), neginf=0)
    return np.log(average(np.exp(log_x - top), weights)) + top


def of_rows(x: Array, rows: Array | slice | list[int]) -> Array:
    """Select rows of an array that may not vary by row."""
    return x if x.shape[-3] == 1 else x[..., rows, :, :]


def of_members(x: Array, members: Array) -> Array:
    """Select members, given as (rows, 1, count), of an array that may not vary by member."""
    if x.shape[-1] == 1:
        return x
    return np.take_along_axis(x, members.reshape(*[1] * (x.ndim - 3), *members.shape), -1)


def heaviest(weights: Array) -> Array:
    return weights.argmax(-1, keepdims=True)


def differs(x: Array, weights: Array) -> Array:
    """Whether members that have weight disagree about ``x``, for each row."""
    return ((x != of_members(x, heaviest(weights))) & (weights > 0)).any((-2, -1))


def count_rows(*arrays: Array) -> int:
    return max(x.shape[-3] for x in arrays)
