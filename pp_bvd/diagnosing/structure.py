"""Misfit of the mean that no single covariate shows: a series' past, and slopes that vary.

Each is a covariate that brings its own columns, so the search treats it like any other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from pp_bvd.arrays import Array
from pp_bvd.diagnosing.covariates import Covariate

_LAGS = (1, 2, 4, 7, 12)
_ROWS_FOR_EACH_LAG, _LEAST_LINKED = 12, 0.6
# Each earlier score holds a share of the row's own outcome, about as large as the leverage. Many
# lags together would give it away.
_MOST_LEAKED = 0.12
_MOST_CLOCKS, _MOST_PAIRS = 2, 40


@dataclass(frozen=True, eq=False, kw_only=True)
class Past(Covariate):
    """``lags`` has the scores of the rows before, as (rows, lags)."""

    lags: Array
    clock: Covariate | None

    def bases(self) -> Iterator[tuple[Array, bool]]:
        for count in _LAGS:
            if count <= self.lags.shape[1]:
                yield self.lags[:, :count], False


@dataclass(frozen=True, eq=False, kw_only=True)
class Slopes(Covariate):
    """A group's labels, and a ``factor`` whose slope may differ among them, centred in each."""

    factor: Array
    levels: Array
    # The covariate behind the factor, and whether it is the time of a series.
    source: Covariate
    is_drift: bool

    def bases(self) -> Iterator[tuple[Array, bool]]:
        columns = (self.values[:, None] == self.levels) * self.factor[:, None]
        # A slope that all levels share is a matter for the covariate alone.
        columns -= np.outer(self.factor, self.factor @ columns / (self.factor @ self.factor))
        yield columns, True


@dataclass(frozen=True)
class _Order:
    """Each row's forerunner, or -1. In a panel each of some ``subjects`` has a series."""

    time: Covariate | None
    before: Array
    subjects: Covariate | None = None


def structures(
    covariates: Sequence[Covariate], scores: Array, y: Array, is_series: bool, leverage: float
) -> list[Covariate]:
    """``scores`` has each row's mean score. In a likelihood that ``is_series``, rows are steps."""
    found: list[Covariate] = []
    orders = list(islice(_orders(covariates, y, is_series), _MOST_CLOCKS))
    n_lags = min(len(y) / _ROWS_FOR_EACH_LAG, _MOST_LEAKED / max(leverage, 1e-9), _LAGS[-1])
    for each in orders:
        lags = _lagged(scores, each.before, max(int(n_lags), 1))
        name = f"earlier rows in {each.time.name}" if each.time else "earlier rows"
        found.append(Past(name, lags[:, 0], "number", lags=lags, clock=each.time))
        # Subjects that differ in level have errors that follow one another too.
        found += [each.subjects] if each.subjects else []
    return [*found, *islice(_slopes(covariates, [each.time for each in orders]), _MOST_PAIRS)]


def are_rivals(first: Covariate | None, second: Covariate | None) -> bool:
    """Whether they are two readings of one thing: each subject's drift in time."""
    pairs = ((first, second), (second, first))
    return any(
        isinstance(a, Past) and isinstance(b, Slopes) and a.clock is b.source for a, b in pairs
    )


def _orders(covariates: Sequence[Covariate], y: Array, is_series: bool) -> Iterator[_Order]:
    """Those that the input shows to be orders of time.

    The rows' own order is not one as such. A table that is sorted by outcome would pass for a
    series.
    """
    seen: list[Array] = []
    for time in sorted(filter(_is_time, covariates), key=lambda each: each.kind != "date"):
        order = _order_in(time, covariates)
        if order and not any(np.array_equal(order.before, other) for other in seen):
            seen.append(order.before)
            yield order
    has_lag = any(np.array_equal(each.values[1:], y[:-1]) for each in covariates)
    if (is_series or has_lag) and not seen:
        yield _Order(None, np.arange(len(y)) - 1)


def _is_time(covariate: Covariate) -> bool:
    """Dates, or evenly spaced numbers."""
    if covariate.kind == "label" or np.isnan(covariate.values).any():
        return False
    steps = np.diff(np.unique(covariate.values))
    is_even = np.isclose(steps, np.median(steps), 1e-3, 0).mean() >= 0.8
    return len(steps) > 1 and (covariate.kind == "date" or bool(is_even))


def _order_in(time: Covariate, covariates: Sequence[Covariate]) -> _Order | None:
    """Where times repeat, the subjects are a covariate that tells them apart, or else runs."""
    distinct, rank = np.unique(time.values, return_inverse=True)
    if len(distinct) == len(rank):
        return _Order(time, np.r_[-1, rank.argsort()][rank])
    runs = Covariate.of(f"run of {time.name}", np.cumsum(np.diff(rank, prepend=-2) != 1), True)
    for each in (*sorted(covariates, key=lambda x: x.kind != "label"), runs):
        keys = pd.Index(pd.factorize(each.values)[0] * (len(distinct) + 1) + rank)
        if keys.is_unique and ((before := keys.get_indexer(keys - 1)) >= 0).mean() > _LEAST_LINKED:
            subjects = (
                replace(each)
                if each.kind == "label"
                else Covariate.of(each.name, each.values, True)
            )
            return _Order(time, before, subjects if next(subjects.bases(), None) else None)
    return None


def _lagged(scores: Array, before: Array, count: int) -> Array:
    # Two outliers that happen to be neighbours are no series.
    tamed = scores.clip(*np.quantile(scores, [0.01, 0.99]))
    values, chain = np.r_[tamed - tamed.mean(), 0], np.r_[before, -1]
    columns, rows = [], np.arange(len(scores))
    for _ in range(count):
        rows = chain[rows]
        columns.append(values[rows])
    return np.stack(columns, 1)


def _slopes(covariates: Sequence[Covariate], times: Sequence[Covariate | None]) -> Iterator[Slopes]:
    """By labels first, and then by columns of two values, such as a treatment."""
    numbers = [each for each in covariates if each.kind != "label"]
    dummies = [x for x in numbers if pd.Series(x.values).nunique() == 2]
    for group in (*(each for each in covariates if each.kind == "label"), *dummies):
        levels = group.common_levels()
        codes = pd.Index(levels).get_indexer(group.values) + 1
        done = dummies[: dummies.index(group) + 1] if group in dummies else ()
        for x in (each for each in numbers if each not in done):
            used = (codes > 0) & ~np.isnan(x.values)
            values = np.where(used, x.values, 0)
            means = np.bincount(codes, values) / np.maximum(np.bincount(codes, used), 1)
            factor = used * (values - means[codes])
            varies = np.bincount(codes, factor**2)[1:] > 1e-12 * np.nanvar(x.values)
            if varies.sum() > 1:
                yield Slopes(
                    f"{x.name} by {group.name}",
                    group.values,
                    "label",
                    group.labels,
                    factor=factor,
                    levels=levels[varies],
                    source=x,
                    is_drift=x in times and group not in dummies,
                )
