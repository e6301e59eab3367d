"""Importance sampling, for multivariate families that have no closed form."""

from collections.abc import Iterable, Iterator

import numpy as np

from pp_bvd.arrays import Array, Params, spread_evenly
from pp_bvd.arrays.averages import average, count_rows, log_average, of_rows, uniform
from pp_bvd.arrays.factored import Factored
from pp_bvd.arrays.special import gap
from pp_bvd.families.family import FOR_INTEGRALS, BlockSize, Family, Pooled
from pp_bvd.integrate.pool import IntegrationError
from pp_bvd.workers import stop_if_abandoned

_CHUNK_CELLS = 2**17
_BUDGET_CELLS = 2**28
_BUDGET_DRAWS = 2**17
# With fewer effective draws than this, their spread says nothing of their error.
_FEWEST_DRAWS = 4
_DIRECTIONS = 32


def plan_draws(n_rows: int, n_members: int, event_size: int) -> tuple[Array, int]:
    """Which members propose outcomes, and how many each does, within a fixed amount of work."""
    total = _BUDGET_CELLS // (n_rows * max(n_members, 64) * event_size)
    total = int(np.clip(min(total, _BUDGET_DRAWS // n_rows), 128, 2**16))
    proposers = spread_evenly(n_members, 32)
    return proposers, -(-total // len(proposers))


class Sampled(Family):
    """Another family's parameters, followed by outcomes drawn evenly from some members."""

    def __init__(self, inner: Family, proposers: Array) -> None:
        self.inner, self.proposers = inner, proposers
        self.name, self.discrete, self.event_ndim = inner.name, inner.discrete, inner.event_ndim
        self.block = BlockSize(FOR_INTEGRALS.cells, 16)

    def logp(self, params: Params, y: Array) -> Array:
        return self.inner.logp(params[:-1], y)

    def mean(self, params: Params) -> Array:
        return self.inner.mean(params[:-1])

    @staticmethod
    def outcomes(params: Params) -> Array:
        """The drawn outcomes, moved to the node axis."""
        return np.moveaxis(params[-1][..., 0, :], 0, -2)

    def directions(self, params: Params, n_members: int) -> Iterable[Array]:
        y = self.outcomes(params)
        logp = self.logp(params, y[..., spread_evenly(y.shape[-2], _DIRECTIONS), :])
        places = np.nan_to_num(logp - logp.mean(-1, keepdims=True), posinf=0, neginf=0)
        return np.moveaxis(places - places.mean(1, keepdims=True), 1, 0) / np.sqrt(
            places.shape[1] - 1
        )

    def score(self, params: Params, n_members: int) -> Iterator[tuple[Array, Array]]:
        """One row's log densities at its outcomes, a few at a time, and the proposal's."""
        y = self.outcomes(params)
        step = max(1, _CHUNK_CELLS // (n_members * y[..., 0, 0, 0].size))
        for start in range(0, y.shape[-2], step):
            stop_if_abandoned()
            logp = self.logp(params, y[..., start : start + step, :])
            logp = np.broadcast_to(logp, (*logp.shape[:-1], n_members))
            yield logp, log_average(logp[..., self.proposers], uniform(len(self.proposers)))

    def pool(self, params: Params, weights: Array) -> Pooled:
        rows = [
            self._pool_row([of_rows(each, [row]) for each in params], of_rows(weights, [row]))
            for row in range(count_rows(weights, *params))
        ]
        variance, divergences, noise, draws = (np.concatenate(x) for x in zip(*rows, strict=True))
        if (poor := np.flatnonzero(draws < _FEWEST_DRAWS)).size:
            raise IntegrationError(poor, np.ones(len(poor)))
        return Pooled(variance, Factored(divergences), noise)

    def _pool_row(self, params: Params, weights: Array) -> tuple[Array, ...]:
        """-log Z, the divergences, the squared sampling error, and the effective draws."""
        # As in the integrator, the mixture is the reference: its noise cancels the pool's.
        logs, surplus, spread = [], [], np.zeros((1, 1, weights.shape[-1]))
        for logp, proposal in self.score(params, weights.shape[-1]):
            log_pool = average(logp, weights)
            gaps = gap(np.minimum(logp - log_pool, 700))
            pool = np.exp(log_pool - proposal)
            extra = pool * average(gaps, weights)
            if not (pool > 1e-100).all():
                direct = np.exp(log_average(logp, weights) - proposal) - pool
                extra, gaps = np.where(pool > 1e-100, extra, direct), np.nan_to_num(gaps)
            logs.append((log_pool - proposal).ravel())
            surplus.append(extra.ravel())
            spread += pool.mT @ gaps
        log_ratio, extra = np.concatenate(logs), np.concatenate(surplus)
        pool, top = np.exp(log_ratio), log_ratio.max()
        if np.isneginf(top):
            return np.full((1, 1, 1), np.inf), spread, np.zeros((1, 1, 1)), np.full(1, np.inf)
        scaled = np.exp(log_ratio - top)
        variance = np.logaddexp(0, np.log(extra.sum()) - top - np.log(scaled.sum()))
        noise = np.square((pool + extra) / (pool + extra).sum() - scaled / scaled.sum()).sum()
        spread /= max(pool.sum(), 1e-300)
        divergences = variance + spread - average(spread, weights)
        draws = np.full(1, scaled.sum() ** 2 / np.square(scaled).sum())
        return np.full((1, 1, 1), variance), divergences, np.full((1, 1, 1), noise), draws
