"""How far a posterior mean would move over data sets, from one trace.

Leaving out unit i moves the mean of a quantity u by c_i = -Cov(u, l_i) to first order (Giordano
and Broderick's infinitesimal jackknife), and by d_i under PSIS weights. The sum of c_i squared is
too small, and that of d_i squared too large. The sum of c_i d_i is about right, and in a linear
model is the leverage-corrected sandwich. The two come from different halves of the draws, so that
their Monte Carlo noise cancels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.readers import Held
from pp_bvd.scoring.block import Block
from pp_bvd.scoring.estimate import Estimate
from pp_bvd.scoring.plan import Plan, added_up

# Units beyond this many are added up with random signs, which leaves the sum's expectation alone.
MOST_PARTS = 256
# The share of `leverage_error` that a posterior's jackknife has, calibrated as the one in `loss`.
_LEVERAGE_ERROR = 0.3


@dataclass(frozen=True)
class Shifts:
    """For each part of the data, the weights on the draws for c and d: (parts, 2, draws)."""

    weights: Array
    parts: Array
    # For each part its sum of signs, and over all units their number and their summed weights.
    signs: Array
    count: int
    total: Array

    @classmethod
    def of(cls, units: Array, logp: Array, smoothed: Array) -> Shifts:
        """``logp`` and the PSIS weights ``smoothed`` are (units, draws)."""
        weights = np.empty((len(units), 2, logp.shape[1]), np.float32)
        for half in halves_of(logp.shape[1]):
            own, shares, size = logp[:, half], smoothed[:, half], len(range(logp.shape[1])[half])
            np.subtract(own.mean(1, keepdims=True), own, weights[:, 0, half], casting="same_kind")
            weights[:, 0, half] /= size
            np.divide(
                shares, shares.sum(1, keepdims=True), weights[:, 1, half], casting="same_kind"
            )
            weights[:, 1, half] -= 1 / size
        total = weights.sum(0)
        if not np.isfinite(total.sum()):
            total = np.nan_to_num(weights, copy=False, posinf=0, neginf=0).sum(0)
        # Any fixed, irregular signs will do. Equal ones in every call pair the models' noise.
        signs = np.where(np.sin(12.9898 * units + 4.1) * 43758.5453 % 1 < 0.5, -1, 1).astype(
            np.float32
        )
        weights *= signs[:, None, None]
        return cls(weights, units % MOST_PARTS, signs, len(units), total.astype(float))

    @classmethod
    def join(cls, every: Sequence[Shifts]) -> Shifts:
        parts = np.unique(np.concatenate([each.parts for each in every]))
        weights, signs = (
            np.zeros((len(parts), *every[0].total.shape), np.float32),
            np.zeros(len(parts)),
        )
        for each in every:
            places = np.searchsorted(parts, each.parts)
            np.add.at(signs, places, each.signs)
            for place, row in zip(places, each.weights, strict=True):
                weights[place] += row
        return cls(
            weights, parts, signs, sum(x.count for x in every), np.sum([x.total for x in every], 0)
        )


class Jackknife:
    def __init__(self, shifts: Shifts) -> None:
        centred = shifts.weights - (
            shifts.signs[:, None, None] * (shifts.total / shifts.count)
        ).astype(np.float32)
        self.n_parts, _, self.n_draws = centred.shape
        self._parts = shifts.parts
        # In the second half d comes first, so that each half's c meets the other's d.
        first, second = halves_of(self.n_draws)
        pieces = centred[:, :, first], centred[:, ::-1, second]
        self._matrices = [np.ascontiguousarray(x.reshape(2 * self.n_parts, -1).T) for x in pieces]

    def shifts(self, values: Array) -> Array:
        """Of centred quantities (quantities, draws), for `covariances`."""
        narrow, halves = values.astype(np.float32, copy=False), halves_of(self.n_draws)
        return np.stack(
            [narrow[:, half] @ x for half, x in zip(halves, self._matrices, strict=True)]
        )

    def covariances(self, first: Array, second: Array | None = None) -> Array:
        """Over data sets, from two results of `shifts`, as (quantities, parts)."""
        products = (
            first[0] * first[1]
            if second is None
            else (first[0] * second[1] + first[1] * second[0]) / 2
        )
        return np.asarray(products.reshape(-1, self.n_parts, 2).mean(2, dtype=float))

    def squared_moves(self, shifts: Array) -> Array:
        """Of d alone, which is the ordinary jackknife, as (quantities, parts)."""
        return np.asarray(shifts[0, :, 1::2] * shifts[1, :, ::2], float)

    def part_of(self, units: Array) -> Array:
        return self._parts.searchsorted(units % MOST_PARTS)

    def variance(self, plan: Plan, groups: Array | None = None) -> Estimate:
        """Heskes' variance of the fit over data sets, on the plan's rows, by part of the data.

        A fit without a row's group has no estimate of that group's own effects. So with
        ``groups``, only the other groups count as moving the row's prediction.
        """
        own = [] if groups is None else [Held.by_row(self.part_of(groups))]
        by_part, by_draw = plan.run(self._of_block, added_up, extra=own)
        # Its Monte Carlo error is that of the posterior's spread, which enters twice.
        n_parameters = float(by_draw.mean())
        influence = 2 * by_part.sum() * by_draw / (n_parameters or 1)
        error = _LEVERAGE_ERROR * leverage_error(n_parameters / 2, plan.ensemble.rows.count)
        return Estimate(by_part, influence, error**2)

    def _of_block(self, block: Block) -> list[Array]:
        by_part, by_draw = np.zeros(self.n_parts), np.zeros(self.n_draws)
        for places, repeats in block.directions():
            moved = self.covariances(self.shifts(places))
            if block.extra and repeats == 1 and self.n_parts > 1:
                moved[np.arange(len(moved)), block.extra[0].ravel().astype(int)] = 0
                moved *= self.n_parts / (self.n_parts - 1)
            by_part += repeats * moved.sum(0) / 2
            by_draw += repeats * np.einsum("rm,rm->m", places, places)
        return [by_part, by_draw]


def leverage_error(variance: float, n_rows: int) -> float:
    """The scale of an error that the jackknife's terms hide: a variance times the mean leverage.

    With few rows a parameter it rests on few residuals, and its terms shrink when those do.
    """
    return variance * min(2 * variance / n_rows, 1)


def halves_of(count: int) -> tuple[slice, slice]:
    """Draws lie chain after chain, so these share no chain if there are several."""
    return slice(count // 2), slice(count // 2, None)
