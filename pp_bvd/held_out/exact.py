"""Where importance sampling fails, sample the posterior without the unit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy import optimize, special

from pp_bvd.arrays import Array, Seed
from pp_bvd.held_out.units import by_ensemble, predictive_loss, sum_by_group
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.sources.load import load_ensemble
from pp_bvd.sources.request import Request
from pp_bvd.weights.psis import good_k
from pp_bvd.workers import Workers

if TYPE_CHECKING:
    from pp_bvd.model.view import ModelView
    from pp_bvd.refitting.fitters import Fitter

# Beyond so many refits, several units are left out of each. Large models get fewer.
_MOST_REFITS, _MOST_IF_LARGE, _LARGE = 32, 10, 5000
# Pareto k is itself an estimate. Where some units fail, others pass by chance, and PSIS flatters
# just those. So for each that fails, a few of the next highest are refit too.
_NEAR, _NEAR_FOR_EACH = 0.5, 2
# With fewer effective draws, a refit's own estimate is bridged to the full posterior.
_ENOUGH_DRAWS = 200


@dataclass(frozen=True)
class Refit:
    """A posterior without some units. For each outcome that has such rows: which, and both fits."""

    units: Array
    rows: list[Array]
    without: list[Ensemble]
    whole: list[Ensemble]
    # For each of those rows, its place among ``units``.
    places: Array

    def losses(self) -> Array:
        """Of each unit, jointly."""
        logp = sum_by_group(self.without, self.places, Workers())
        with np.errstate(all="ignore"):
            losses = predictive_loss(logp, np.full((1, logp.shape[1]), 1 / logp.shape[1])).pointwise
            effective = 1 / np.square(special.softmax(logp[0])).sum()
        if len(self.units) > 1 or not effective < _ENOUGH_DRAWS:
            return losses
        return np.array([-_bridged(logp[0], sum_by_group(self.whole, self.places, Workers())[0])])


def _bridged(without: Array, whole: Array) -> float:
    """The log predictive density by bridge sampling (Meng and Wong 1996).

    A surprising unit's density comes from a tail that its refit seldom visits, and where the full
    posterior lies. Both arguments are the unit's log-likelihood, under the draws of each.
    """
    offset, both = np.log(len(whole) / len(without)), np.r_[without, whole]
    finite = both[np.isfinite(both)]

    def imbalance(level: float) -> float:
        up = special.logsumexp(special.log_expit(without - level + offset))
        return float(up - special.logsumexp(special.log_expit(level - offset - whole)))

    return float(optimize.brentq(imbalance, finite.min() - 30, finite.max() + 30))


@dataclass(frozen=True)
class Refitter:
    """``fitter`` is one that is compiled already, and ``strength`` its setting along a path."""

    view: "ModelView"
    workers: Workers
    seed: Seed = 0
    fitter: "Fitter | None" = None
    strength: float = 1.0

    def without(
        self, ensembles: Sequence[Ensemble], units: Array, pareto_k: Array
    ) -> tuple[list[Refit], str]:
        """Refits for the units whose ``pareto_k`` is too high, and a note that says so."""
        n_bad = int((pareto_k > good_k(ensembles[0].draws.count)).sum())
        most = _MOST_REFITS if len(units) <= _LARGE else _MOST_IF_LARGE
        n_near = min(int((pareto_k > _NEAR).sum()) - n_bad, _NEAR_FOR_EACH * n_bad)
        # They take no refit from a unit that could have had its own.
        n_near = max(min(n_near, most - n_bad) if n_bad <= most else n_near, 0)
        chosen = np.argsort(-pareto_k, kind="stable")[: n_bad + n_near]
        count = min(len(chosen), most)
        folds = [np.sort(chosen[k::count]) for k in range(count)]
        start = f"Pareto k was too high for {n_bad:,} of {len(pareto_k):,} units"
        try:
            refits = list(self._refits(ensembles, by_ensemble(units, ensembles), folds))
        except (ValueError, MemoryError) as error:
            return [], f"{start}, and the model could not be refit without them. {error}"
        together = f", up to {len(folds[0])} in each" * (len(folds[0]) > 1)
        near = f" and {n_near:,} borderline ones" * (n_near > 0)
        return refits, f"{start}, so they{near} were left out of {len(refits)} refit(s){together}."

    def _refits(
        self, ensembles: Sequence[Ensemble], units: Sequence[Array], folds: Sequence[Array]
    ) -> Iterator[Refit]:
        rows = [[np.flatnonzero(np.isin(own, fold)) for own in units] for fold in folds]
        left_out = [
            [x.on_rows(at) for x, at in zip(ensembles, each, strict=True) if len(at)]
            for each in rows
        ]
        for k, without in self.sample(left_out):
            own = np.concatenate([x[at] for x, at in zip(units, rows[k], strict=True)])
            yield Refit(
                units=folds[k],
                rows=[at for at in rows[k] if len(at)],
                without=without,
                whole=left_out[k],
                places=np.searchsorted(folds[k], own),
            )

    def sample(
        self, left_out: Sequence[Sequence[Ensemble]]
    ) -> Iterator[tuple[int, list[Ensemble]]]:
        """Sample without each set of rows. Yields its number and its draws, unless NUTS fails."""
        from pp_bvd.refitting.designs.folds import WithoutCells
        from pp_bvd.refitting.fitters import succeeded
        from pp_bvd.refitting.runs import sampler_for
        from pp_bvd.refitting.traces import as_chains

        fitter = self.fitter or sampler_for(self.view, self.seed, len(left_out))
        cells = [{x.var_name: (x.rows.packed or x.rows).cells for x in each} for each in left_out]
        design = WithoutCells(fitter.density, cells)
        (fits,) = map(succeeded, fitter.refit(design, [self.strength], self.workers))
        for theta, k in zip(fits.theta.swapaxes(0, 1), fits.refits, strict=True):
            draws = as_chains(fitter.density, theta, 1, self.strength)
            tree = xr.DataTree.from_dict({"posterior": draws})
            yield k, [_on_rows_of(tree, self.view, x) for x in left_out[k]]


def _on_rows_of(tree: xr.DataTree, view: "ModelView", like: Ensemble) -> Ensemble:
    request = Request(
        var_name=like.var_name, view=view, sample_dims=("chain", "draw"), with_mean=True
    )
    ensemble = load_ensemble(tree, request)
    return ensemble.on_rows(np.searchsorted(ensemble.rows.cells, like.rows.cells))
