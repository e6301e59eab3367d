"""Misfit of the mean that no single covariate shows: a series' past, and slopes that vary.

Each is a covariate that brings its own columns, so the search treats it like any other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from scipy import stats

from pp_bvd.arrays import Array
from pp_bvd.diagnosing.covariates import Covariate

_LAGS = (1, 2, 4, 7, 12)
_ROWS_FOR_EACH_LAG, _LEAST_LINKED = 12, 0.6
_MOST_CLOCKS, _MOST_PAIRS = 2, 40


@dataclass(frozen=True, eq=False, kw_only=True)
class Past(Covariate):
    """``lags`` has the scores of the rows before, as (rows, lags)."""

    lags: Array

    def bases(self) -> Iterator[tuple[Array, bool]]:
        for count in _LAGS:
            if count <= self.lags.shape[1]:
                yield self.lags[:, :count], False


@dataclass(frozen=True, eq=False, kw_only=True)
class Slopes(Covariate):
    """A group's labels, and a ``factor`` whose slope may differ among them, centred in each."""

    factor: Array
    levels: Array = field(repr=False)

    def bases(self) -> Iterator[tuple[Array, bool]]:
        columns = (self.values[:, None] == self.levels) * self.factor[:, None]
        # A slope that all levels share is a matter for the covariate alone.
        columns -= np.outer(self.factor, self.factor @ columns / (self.factor @ self.factor))
        yield columns, True


def structures(
    covariates: Sequence[Covariate], scores: Array, y: Array, is_series: bool
) -> list[Covariate]:
    """``scores`` has each row's mean score. In a likelihood that ``is_series``, rows are steps."""
    found: list[Covariate] = []
    for name, before in islice(_clocks(covariates, y, is_series), _MOST_CLOCKS):
        lags = _lagged(scores, before)
        found.append(Past(name, lags[:, 0], "number", lags=lags))
    return [*found, *islice(_slopes(covariates), _MOST_PAIRS)]


def _clocks(
    covariates: Sequence[Covariate], y: Array, is_series: bool
) -> Iterator[tuple[str, Array]]:
    """Orders that the input shows to be those of time, as each row's forerunner, or -1.

    The rows' own order is not one as such. A table that is sorted by outcome would pass for a
    series.
    """
    seen: list[Array] = []
    for each in sorted(covariates, key=lambda each: each.kind != "date"):
        before = _forerunners(each)
        if before is not None and not any(np.array_equal(before, other) for other in seen):
            seen.append(before)
            yield f"earlier rows in {each.name}", before
    has_lag = any(np.array_equal(each.values[1:], y[:-1]) for each in covariates)
    if (is_series or has_lag) and not seen:
        yield "earlier rows", np.arange(len(y)) - 1


def _forerunners(time: Covariate) -> Array | None:
    """For dates, or evenly spaced numbers. Times repeat in a panel, whose rows must be in runs."""
    if time.kind == "label" or np.isnan(time.values).any():
        return None
    distinct, rank = np.unique(time.values, return_inverse=True)
    steps = np.diff(distinct)
    if time.kind != "date" and np.isclose(steps, np.median(steps), 1e-3, 0).mean() < 0.8:
        return None
    if len(distinct) == len(rank):
        return np.r_[-1, rank.argsort()][rank]
    follows = np.r_[False, np.diff(rank) == 1]
    return (
        np.where(follows, np.arange(len(rank)) - 1, -1) if follows.mean() > _LEAST_LINKED else None
    )


def _lagged(scores: Array, before: Array) -> Array:
    # Two outliers that happen to be neighbours are no series.
    tamed = np.asarray(stats.mstats.winsorize(scores, (0.01, 0.01)))
    values, chain = np.r_[tamed - tamed.mean(), 0], np.r_[before, -1]
    columns, rows = [], np.arange(len(scores))
    for _ in range(np.clip(len(scores) // _ROWS_FOR_EACH_LAG, 1, _LAGS[-1])):
        rows = chain[rows]
        columns.append(values[rows])
    return np.stack(columns, 1)


def _slopes(covariates: Sequence[Covariate]) -> Iterator[Slopes]:
    for group in (each for each in covariates if each.kind == "label"):
        levels = group.common_levels()
        codes = np.where(np.isin(group.values, levels), group.values + 1, 0).astype(int)
        for x in (each for each in covariates if each.kind != "label"):
            used = (codes > 0) & ~np.isnan(x.values)
            values = np.where(used, x.values, 0)
            means = np.bincount(codes, values) / np.maximum(np.bincount(codes, used), 1)
            factor = used * (values - means[codes])
            varies = np.bincount(codes, factor**2) > 1e-12 * np.nanvar(x.values)
            if len(own := np.flatnonzero(varies) - 1) > 1:
                name = f"{x.name} by {group.name}"
                yield Slopes(name, group.values, "label", group.labels, factor=factor, levels=own)
