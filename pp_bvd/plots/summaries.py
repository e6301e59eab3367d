"""Reduce many rows to what a picture can show."""

import numpy as np
import pandas as pd

from pp_bvd.arrays import Array

_MOST_BINS, _MOST_CLASSES = 20, 8


def thinned(x: Array, y: Array, cells: int = 250) -> Array:
    """Points that together look like all of them: one for each cell of a fine grid."""
    usable = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(usable) <= 5000:
        return usable
    column, line = (
        ((v - v.min()) / (np.ptp(v) or 1) * cells).astype(int) for v in (x[usable], y[usable])
    )
    return usable[np.unique(column * (cells + 1) + line, return_index=True)[1]]


def neighbours(x: Array) -> list[Array]:
    """The rows in the order of ``x``, in bins of about equal size that keep ties together."""
    order = np.flatnonzero(np.isfinite(x))
    order = order[np.argsort(x[order], kind="stable")]
    starts = np.flatnonzero(np.diff(x[order])) + 1
    if len(starts) >= _MOST_BINS:
        count = int(np.clip(len(order) // 15, 2, _MOST_BINS))
        cuts = x[order][np.arange(1, count) * len(order) // count]
        starts = np.searchsorted(x[order], cuts)
    return [each for each in np.split(order, starts) if each.size]


def likeliest(p: Array) -> Array:
    """The classes that there is room for, given their probabilities in each row."""
    return np.sort(np.argsort(-np.nansum(p, 0), kind="stable")[:_MOST_CLASSES])


def means(bins: list[Array], values: Array) -> Array:
    return np.array([values[each].mean(0) for each in bins])


def local_mean(x: Array, y: Array) -> tuple[Array, Array]:
    """Means within bins, which are halved wherever they would hide a peak or a step."""
    bins = neighbours(np.where(np.isfinite(y), x, np.nan))
    parts = [part for rows in bins for part in _halved(rows, x, y, near_peak=False)]
    return means(parts, x), means(parts, y)


def _halved(rows: Array, x: Array, y: Array, near_peak: bool) -> list[Array]:
    own, first = y[rows], x[rows] < x[rows[len(rows) // 2]]
    if not first.any():
        return [rows]
    # A peak's slopes are too short to test. Noise, unlike them, has steps as large as its spread.
    is_slope = near_peak and own.var() > 0.6 * np.mean(np.diff(own) ** 2)
    if not (is_slope or _is_uneven(own, max(7, len(x) // 500))):
        return [rows]
    return [part for half in (first, ~first) for part in _halved(rows[half], x, y, near_peak=True)]


def _is_uneven(y: Array, width: int) -> bool:
    """Whether a run of rows stands out from the noise. Medians ignore a lone outlier."""
    while width < len(y):
        noise = np.sqrt(np.mean(np.diff(y) ** 2) / 2 / width)
        if (pd.Series(y).rolling(width).median() - np.median(y)).abs().max() > 6 * noise:
            return True
        width *= 3
    return False


def has_other_causes(x: Array, curves: Array) -> bool:
    """Ties, or a zigzag, in any column show that the rows differ in more than the sorted ``x``."""
    steps = np.diff(curves, axis=0)
    travel, reach = np.abs(steps), np.ptp(curves, axis=0) + 1e-9 * np.abs(curves).max(0)
    # A season swings as far as a zigzag does, but seldom turns.
    turns = [np.count_nonzero(np.diff(np.sign(each[each != 0]))) for each in steps.T]
    zigzag = (travel.sum(0) > 6 * reach) & (np.array(turns) > len(x) / 8)
    return bool(zigzag.any() or (travel[np.diff(x) == 0] > 1e-3 * reach).any())
