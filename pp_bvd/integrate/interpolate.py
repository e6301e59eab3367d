"""Let made-up members on a small grid stand for thousands, which are then never scored.

A member enters a row's density through a few coordinates, such as a predictor and a scale. Over
the narrow range that a posterior covers, the log density is a polynomial in those. Its mean over
the members then follows from their moments, as a weighted sum over the points of a sparse grid.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pp_bvd.arrays import Array, spread_evenly
from pp_bvd.arrays.averages import average, of_rows
from pp_bvd.integrate.members import Chart, Members
from pp_bvd.integrate.panels import ORDER
from pp_bvd.integrate.refine import ROUNDING, TOLERANCE, Integrand, Rule, refine
from pp_bvd.integrate.sparse_grid import Grid, Powers, full_grid

# The polynomial is tested at these quantiles of the pool, each of which stands for a share of it.
_SCORES, _SHARES = np.polynomial.hermite_e.hermegauss(6)
_SHARES = _SHARES / _SHARES.sum()
_TRIAL_ROWS = 8
# The spare terms are not left out, and they read several hundred times the error of a mean.
_OVERSTATED = 30
# A term is needed if it is over this many times the error allowed.
_NEEDED = _OVERSTATED / 8
_CHUNK_CELLS = 2**18


@dataclass(frozen=True)
class Interpolation:
    """The rule, the made-up members, and all members' divergences up to a constant for each row."""

    rule: Rule
    stand_ins: Members
    divergences: Array


class _Box:
    """The members' coordinates, and the range of each in each row."""

    def __init__(self, members: Members, chart: Chart) -> None:
        self._members, self._chart = members, chart
        # A scale or a shape that rows share is nearer a polynomial in its logarithm.
        self._in_logs = [len(x) == 1 and 0 < 1.5 * x.min() < x.max() for x in chart.coordinates]
        pairs = zip(chart.coordinates, self._in_logs, strict=True)
        self._values = [np.log(x) if in_logs else x for x, in_logs in pairs]
        ends = [(x.min(-1, keepdims=True), x.max(-1, keepdims=True)) for x in self._values]
        self.middles = [(high + low) / 2 for low, high in ends]
        self.radii = [(high - low) / 2 for low, high in ends]
        self.by_row = np.array([len(x) > 1 for x in self._values])

    def scaled(self, which: Array, rows: slice, dtype: type = float) -> list[Array]:
        """Some coordinates between -1 and 1, as (rows, members)."""
        scaled = []
        for k in np.flatnonzero(which):
            x, middle, radius = (
                of_rows(x[k], rows) for x in (self._values, self.middles, self.radii)
            )
            step = np.subtract(x, middle, out=np.empty(x.shape, dtype), casting="same_kind")
            step *= np.where(radius > 0, 1 / radius, 0).astype(dtype)
            scaled.append(step[:, 0])
        return scaled

    def members_at(self, grid: Grid, rows: Array) -> Members:
        """They have no weights yet."""
        coordinates = []
        for k, points in enumerate(grid.points.T):
            x = of_rows(self.middles[k], rows) + of_rows(self.radii[k], rows) * points
            coordinates.append(np.exp(x) if self._in_logs[k] else x)
        params = self._chart.params_at(coordinates, [of_rows(x, rows) for x in self._chart.data])
        atoms = None if self._members.atoms is None else self._members.atoms[rows]
        return Members(self._members.family, params, np.zeros((1, 1, len(grid))), len(rows), atoms)


class _Polynomials:
    """Sums over all members. What rows share goes into one matrix product."""

    def __init__(self, members: Members, box: _Box, grid: Grid) -> None:
        self._members, self._box, self._grid = members, box, grid
        self._own, shared = (
            Powers(grid.degrees[:, box.by_row]),
            Powers(grid.degrees[:, ~box.by_row]),
        )
        self._terms = self._own.of_term, slice(None), shared.of_term
        ones = np.ones((1, members.count))
        self._shared = shared.times(ones, box.scaled(~box.by_row, slice(None)))[:, 0]
        self._shape = (self._own.count, members.n_rows, shared.count)

    def _chunks(self) -> Iterator[slice]:
        step = max(1, _CHUNK_CELLS // (self._own.count * self._members.count))
        return (slice(start, start + step) for start in range(0, self._members.n_rows, step))

    def weights(self) -> Array:
        """With them, the grid's points have the members' moments."""
        moments, box = np.empty(self._shape), self._box
        for rows in self._chunks():
            weights = of_rows(self._members.weights, rows)[:, 0]
            own = self._own.times(weights, box.scaled(box.by_row, rows))
            sums = own.reshape(-1, own.shape[-1]) @ self._shared.T
            moments[:, rows] = sums.reshape(*own.shape[:2], -1)
        weights = moments[self._terms].T @ self._grid.to_powers
        return np.asarray(weights / weights.sum(1, keepdims=True))[:, None]

    def at_members(self, values: Array) -> Array:
        """What has ``values`` at the grid's points, in single precision."""
        coefficients, box = np.zeros(self._shape, np.float32), self._box
        coefficients[self._terms] = self._grid.to_powers @ values.T
        shared = self._shared.astype(np.float32)
        result = np.empty((self._members.n_rows, 1, self._members.count), np.float32)
        for rows in self._chunks():
            some = coefficients[:, rows]
            by_power = (some.reshape(-1, len(shared)) @ shared).reshape(*some.shape[:2], -1)
            result[rows, 0] = self._own.added_up(by_power, box.scaled(box.by_row, rows, np.float32))
        return result


def interpolate(integrand: Integrand, located: Rule) -> Interpolation | None:
    """``located`` is a rough pool's rule. None if no small grid would do for most rows."""
    members = integrand.members
    if (chart := members.family.chart(members.params)) is None:
        return None
    box, probes = _Box(members, chart), located.quantiles(special.ndtr(_SCORES))
    if (chosen := _choose_grid(members, box, probes)) is None:
        return None
    grid, is_spare = chosen
    polynomials = _Polynomials(members, box, grid)
    stand_ins = box.members_at(grid, np.arange(members.n_rows))
    stand_ins = replace(stand_ins, weights=polynomials.weights())

    panels, logp = located.panels, np.empty((*located.y.shape, len(grid)))
    for part in stand_ins.chunks(len(logp), ORDER):
        logp[part] = stand_ins.logp(panels.row[part], located.y[part])
    rule = refine(replace(integrand, members=stand_ins), panels, 200 * located.converged, logp)

    at_probes = stand_ins.logp(slice(None), probes)
    error = _term_sizes(grid, at_probes)[:, is_spare].sum(1) / _OVERSTATED
    # The grid would miss a jump in a corner of the box, so one outcome is scored in full.
    missed = _mean_logp(members, probes[:, 2:3]) - average(at_probes[:, 2:3], stand_ins.weights)
    sound = np.maximum(error, np.abs(missed.ravel())) < _allowed(rule.variance)
    means, lost = _mean_logs(located, logp, stand_ins.weights)
    rule = replace(rule, converged=rule.converged & located.converged & sound & (lost < 1e-12))
    return Interpolation(rule, stand_ins, polynomials.at_members(means[:, :1] - means))


def _allowed(variance: Array) -> Array:
    return TOLERANCE * np.minimum(variance, 1) + ROUNDING


def _term_sizes(grid: Grid, at_probes: Array) -> Array:
    """As (rows, terms). NaN where a point rules out a probe."""
    return np.asarray(_SHARES @ np.abs((at_probes - at_probes[..., :1]) @ grid.to_terms.T))


def _choose_grid(members: Members, box: _Box, probes: Array) -> tuple[Grid, Array] | None:
    """From a large grid's terms in a few rows. Also which of the chosen terms are spare."""
    extreme = [at for x in (*box.middles, *box.radii) for at in (x.argmin(), x.argmax())]
    rows = np.union1d(spread_evenly(members.n_rows, _TRIAL_ROWS), extreme)
    large = full_grid(len(box.middles))
    sizes = _term_sizes(large, box.members_at(large, rows).logp(slice(None), probes[rows]))
    few = members.part(rows).subset(spread_evenly(members.count, 64)[None, None])
    variance = few.logp(slice(None), probes[rows]).var(-1) @ _SHARES / 2
    needs = ~(sizes < _NEEDED * _allowed(variance)[:, None])
    needs[:, 0] = True
    # Beyond this many points, scoring all members at a dozen outcomes is cheaper.
    most = 30 + members.count // 24
    highest = large.degrees.sum(1) == large.degrees.max()
    # The hardest rows may be left to the other stages.
    easiest = np.argsort(needs.sum(1), stable=True)
    for count in range(len(rows), (3 * len(rows) - 1) // 4, -1):
        needed = large.with_lower(needs[easiest[:count]].any(0))
        kept = large.with_next(needed)
        if kept.sum() <= most and not needed[highest].any():
            return Grid(large.degrees[kept]), ~needed[kept]
    return None


def _mean_logp(members: Members, y: Array) -> Array:
    chunks = members.chunks(*y.shape)
    means = (average(members.logp(x, y[x]), of_rows(members.weights, x)) for x in chunks)
    return np.concatenate(list(means))


def _mean_logs(located: Rule, logp: Array, weights: Array) -> tuple[Array, Array]:
    """Each point's mean log density under the pool, and the mass that some point rules out."""
    row = located.panels.row
    level = np.vecdot(logp, of_rows(weights, row))
    possible = np.isfinite(level)
    # Far out, where the polynomial fails, the pool is held near the rough one.
    shift = np.exp(np.minimum(level - located.log_pool, 5))
    mass = np.where(possible & (located.mass != 0), located.mass * shift, 0)
    sums = mass[:, None] @ (logp if possible.all() else np.where(possible[..., None], logp, 0))
    by_row = np.zeros((len(located.variance), logp.shape[-1]))
    first = np.flatnonzero(np.diff(row, prepend=-1))
    by_row[row[first]] = np.add.reduceat(sums[:, 0], first)
    return by_row / np.bincount(row, mass.sum(1), len(by_row))[:, None], located.total(~possible)
