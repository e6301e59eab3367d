"""Leave each unit out of a posterior: by PSIS, and by a refit where that fails."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.families.family import FOR_FORMULAS
from pp_bvd.held_out.exact import Refit, Refitter
from pp_bvd.held_out.jackknife import Jackknife, Shifts
from pp_bvd.held_out.loss import Loss
from pp_bvd.held_out.spread import Spread
from pp_bvd.held_out.units import (
    by_ensemble,
    chunks_of,
    predictive_loss,
    shared_lines,
    sum_by_group,
    units_of,
)
from pp_bvd.scoring.block import Block
from pp_bvd.scoring.estimate import Estimate
from pp_bvd.scoring.plan import Plan
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.weights.psis import good_k, smoothed_weights
from pp_bvd.weights.weighting import leave_one_out_of
from pp_bvd.workers import Workers, fast_arithmetic


@dataclass(frozen=True)
class Reweighted:
    """For each unit."""

    loss: Estimate
    pareto_k: Array
    # The loss under the draw that suits it least. PSIS cannot tell how far beyond its own it is.
    worst: Array
    shifts: Shifts

    @classmethod
    def of(cls, units: Array, logp: Array, r_eff: float) -> Reweighted:
        weights, pareto_k = smoothed_weights(logp, r_eff)
        loss, shifts = predictive_loss(logp, weights), Shifts.of(units, logp, weights)
        return cls(loss, pareto_k, -logp.min(1), shifts)

    @classmethod
    def join(cls, parts: Sequence[Reweighted]) -> Reweighted:
        return cls(
            Estimate.join([each.loss for each in parts]),
            np.concatenate([each.pareto_k for each in parts]),
            np.concatenate([each.worst for each in parts]),
            Shifts.join([each.shifts for each in parts]),
        )


def reweighted(
    ensembles: Sequence[Ensemble], groups: Array | None, workers: Workers, first_unit: int = 0
) -> Reweighted:
    """The units are the ensembles' rows in turn, or else the groups that those rows share."""
    r_eff = leave_one_out_of(ensembles[0]).r_eff
    if groups is not None:
        logp = sum_by_group(ensembles, groups, workers)
        with fast_arithmetic():
            return Reweighted.join([Reweighted.of(x, logp[x], r_eff) for x in chunks_of(logp)])
    parts = []
    for ensemble in ensembles:
        work = partial(_of_rows, first_unit, r_eff)
        parts.append(Plan(ensemble, workers=workers).run(work, Reweighted.join, size=FOR_FORMULAS))
        first_unit += ensemble.rows.count
    return Reweighted.join(parts)


def _of_rows(first_unit: int, r_eff: float, block: Block) -> Reweighted:
    return Reweighted.of(first_unit + block.rows, block.logp()[:, 0], r_eff)


@dataclass(frozen=True)
class Posterior:
    """A fit's draws on the rows of the outcomes that are scored."""

    ensembles: Sequence[Ensemble]
    # Each row's group, for all of these outcomes. Without groups each row is a unit.
    groups: Array | None = None
    # Its other outcomes, whose rows move the fit too.
    others: Sequence[Ensemble] = ()
    # None if there is no model to refit.
    refitter: Refitter | None = None

    def left_out(self, workers: Workers, tested: Sequence[Ensemble] = ()) -> tuple[Loss, Spread]:
        """If rows are ``tested`` that are new, the loss and the variance are on those."""
        first, found = self.ensembles[0], reweighted(self.ensembles, self.groups, workers)
        shifts = [found.shifts]
        if self.others:
            shifts.append(reweighted(self.others, None, workers, len(found.pareto_k)).shifts)
        jackknife = Jackknife(Shifts.join(shifts))
        scored = tested or self.ensembles
        own: Sequence[Array | None] = [None] * len(scored)
        if self.groups is not None and not tested:
            own = by_ensemble(self.groups, scored)
        plans = (Plan(each, workers=workers) for each in scored)
        variance = Estimate.join(list(map(jackknife.variance, plans, own, strict=True)))
        by_part = variance.pointwise.reshape(len(scored), -1).sum(0)
        loss = Loss(
            loss=found.loss,
            variance=replace(variance, pointwise=by_part),
            is_jackknife=True,
            ensemble=first.description,
            evaluate="loo" if self.groups is None else "groups",
            n_rows=sum(each.rows.count for each in scored),
            as_series=first.as_series,
            clusters=shared_lines(scored) if tested or self.groups is None else None,
            notes=first.notes,
        )
        bad = found.pareto_k > good_k(first.draws.count)
        refits: list[Refit] = []
        if bad.any() and self.refitter and not tested:
            units = units_of(self.ensembles, self.groups)
            refits, note = self.refitter.without(self.ensembles, units, found.pareto_k)
            loss = replace(loss, notes=[*loss.notes, note])
        for refit in refits:
            bad[refit.units] = False
        spread = Spread(jackknife)
        if self.groups is not None:
            spread = Spread(jackknife, len(bad), refits, int(bad.sum()))
        if not tested:
            return _mended(loss, found, refits, bad), spread
        losses = [Plan(each, workers=workers).run(_on_new_rows, Estimate.join) for each in tested]
        return replace(loss, loss=Estimate.join(losses), evaluate="new_data"), spread


def _mended(loss: Loss, found: Reweighted, refits: Sequence[Refit], bad: Array) -> Loss:
    """``bad`` are the units that have no refit, though they need one."""
    values = found.loss.pointwise.copy()
    for refit in refits:
        values[refit.units] = refit.losses()
    with np.errstate(invalid="ignore"):
        doubt = 2 * float(np.nan_to_num(found.worst - values, nan=np.inf)[bad].sum())
    return replace(loss, loss=loss.loss.with_values(values), unreliable=int(bad.sum()), doubt=doubt)


def _on_new_rows(block: Block) -> Estimate:
    return predictive_loss(block.logp()[:, 0], block.weights[0])
