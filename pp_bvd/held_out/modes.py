"""Leave each unit out of a mode, by refitting with its weight at zero.

The variance is the cross product of `jackknife`: c is one Newton step from the full fit, and d the
refit's own move. Members at half their sum and at half their difference have variances whose
difference is that product, in any family.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from pp_bvd.arrays.averages import of_members, uniform
from pp_bvd.arrays.factored import Factored
from pp_bvd.arrays.readers import Held
from pp_bvd.families.sampled import Sampled
from pp_bvd.held_out.jackknife import leverage_error
from pp_bvd.held_out.loss import Loss
from pp_bvd.refitting.designs.folds import Folds
from pp_bvd.refitting.fitters import Fits
from pp_bvd.refitting.map_fitter import MapFitter
from pp_bvd.refitting.traces import as_chains
from pp_bvd.scoring.block import Block, refuse_nan
from pp_bvd.scoring.estimate import Estimate
from pp_bvd.scoring.plan import Plan
from pp_bvd.sources.load import load_ensemble
from pp_bvd.sources.request import Request
from pp_bvd.workers import Workers

# More than a posterior's, since a lasso's refits jump between sets of coefficients.
_LEVERAGE_ERROR = 0.8


@dataclass(frozen=True)
class Mode:
    """A model's mode at one strength, and its refits on ``folds``."""

    fitter: MapFitter
    folds: Folds
    fits: Fits
    strength: float = 1.0

    def left_out(self, requests: Sequence[Request], workers: Workers) -> Loss:
        """``requests`` name the outcomes, and any new rows to score the full fit on."""
        fitter, units, count = self.fitter, self.folds.units, self.folds.count
        mode, refits = fitter.reference(self.strength)[0], self.fits.theta[..., 0]
        c, d = (
            x - x.mean(1, keepdims=True)
            for x in (fitter.first_order(self.folds, self.strength), refits)
        )
        theta = np.hstack([mode + (c + d) / 2, mode + (c - d) / 2, refits, mode])
        tree = xr.DataTree.from_dict(
            {"posterior": as_chains(fitter.density, theta, 1, self.strength)}
        )
        is_new, losses, by_fold, clusters = (
            requests[0].new_data is not None,
            [],
            np.zeros(count),
            [],
        )
        by_group = units.clusters is not None and not is_new
        for request in requests:
            ensemble = load_ensemble(tree, request)
            own = np.arange(ensemble.rows.count) if is_new else units.of_rows(ensemble)
            member = np.full(len(own), count) if is_new else self.folds.tested.argmax(0)[own]
            plan, extra = Plan(ensemble, workers=workers), [Held.by_row(2 * count + member)]
            found = plan.run(partial(_of_block, count, by_group), Estimate.join, extra=extra)
            losses.append(found.pointwise)
            by_fold += found.influence[:count] - found.influence[count:]
            clusters.append(own)
        error = _LEVERAGE_ERROR * leverage_error(float(by_fold.sum()), sum(map(len, losses)))
        return Loss(
            loss=Estimate(np.concatenate(losses), np.zeros(1)),
            variance=Estimate(by_fold, np.zeros(1), error**2),
            is_jackknife=True,
            ensemble="MAP refits without one "
            + (units.singular if count == sum(units.sizes) else f"of {count} folds"),
            evaluate="new_data" if is_new else "refits",
            n_rows=sum(map(len, losses)),
            clusters=None if is_new else np.concatenate(clusters),
        )


def _of_block(count: int, by_group: bool, block: Block) -> Estimate:
    """Each row's loss under its own member, and the divergences of the first ``2 * count``."""
    family, params = block.context.family, block.params
    assert family and block.y is not None
    loss = -family.logp([of_members(x, block.extra[0]) for x in params], block.y)
    refuse_nan([loss])
    if isinstance(family, Sampled):
        weights = 1.0 * (np.arange(block.context.n_members) < 2 * count)[None, None] / (2 * count)
    else:
        params, weights = [x[..., : 2 * count] for x in params], uniform(2 * count)
    cells = family.pool(params, weights).divergences
    if by_group:
        # As for a posterior, only the other groups count as moving a row's prediction.
        others = np.arange(weights.shape[-1]) % count != block.extra[0] % count
        cells = Factored(np.where(others, cells.dense(), 0) * (count / (count - 1)))
    divergences = cells.by_member(block.n_rows)
    by_member = np.broadcast_to(divergences, weights.shape[-1])[: 2 * count]
    return Estimate(np.broadcast_to(loss[:, 0, 0], block.n_rows), by_member)
