"""A posterior's split with each row or group left out."""

from dataclasses import replace

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.readers import Held
from pp_bvd.held_out.exact import Refitter
from pp_bvd.held_out.units import chunks_of, predictive_loss, sum_by_group, units_of
from pp_bvd.scoring.kinds import Split
from pp_bvd.scoring.plan import Plan
from pp_bvd.scoring.split import split_loss
from pp_bvd.weights.psis import good_k, smoothed_weights
from pp_bvd.weights.weighting import LeaveGroupOut, LeaveOneOut


def leave_out(
    plan: Plan, kind: str, groups: Array | None, refitter: Refitter | None
) -> tuple[Plan, Split]:
    """For a plan that leaves out single rows. Its notes grow by what was done."""
    ensemble, joint = plan.ensemble, None
    assert isinstance(plan.weighting, LeaveOneOut)
    if groups is not None:
        weights, pareto_k, joint = _by_group(plan, groups, plan.weighting.r_eff)
        readers = (Held(each, (groups,)) for each in (weights, pareto_k[:, None]))
        plan = replace(plan, weighting=LeaveGroupOut(*readers))
        ensemble = ensemble.noting(f"Each of {len(joint):,} groups is left out as a whole.")
    split, units = split_loss(plan, kind), units_of([ensemble], groups)
    values = {name: np.array(each.pointwise) for name, each in split.terms.items()}
    extras, by_unit = (
        {name: np.array(x) for name, x in split.extras.items()},
        np.zeros(units.max() + 1),
    )
    by_unit[units] = extras["pareto_k"]
    is_mixture = kind == "linear" and plan.truth is None
    exact = np.full(len(by_unit), np.nan) if joint is None else joint.copy()
    if refitter and (by_unit > good_k(ensemble.draws.count)).any():
        refits, note = refitter.without([ensemble], units, by_unit)
        ensemble = ensemble.noting(note)
        for refit in refits:
            (rows,), (without,) = refit.rows, refit.without
            own = split_loss(Plan(without, truth=plan.truth and plan.truth.on_rows(rows)), kind)
            for name, each in own.terms.items():
                values[name][rows] = each.pointwise
            # As in ArviZ, a row that needs no importance sampling has a k of zero.
            for name, column in (own.extras | {"pareto_k": np.zeros(1)}).items():
                extras[name][rows] = column
            exact[refit.units] = refit.losses() if is_mixture else np.nan
    if is_mixture:
        # A mixture scores a group jointly. Its rows share what that adds to their own losses.
        extra = (exact - np.bincount(units, values["bias_plus_noise"])) / np.bincount(units)
        extra = np.where(np.isfinite(extra), extra, 0)[units]
        values["bias_plus_noise"] += extra
        values["variance"] -= extra
    terms = {name: each.with_values(values[name]) for name, each in split.terms.items()}
    return replace(plan, ensemble=ensemble), Split(terms, extras)


@np.errstate(all="ignore")
def _by_group(plan: Plan, groups: Array, r_eff: float) -> tuple[Array, Array, Array]:
    """The weights that leave out each group, its Pareto k, and its joint loss."""
    values = sum_by_group([plan.ensemble], groups, plan.workers)
    pareto_k, losses = np.empty((2, len(values)))
    for some in chunks_of(values):
        weights, pareto_k[some] = smoothed_weights(values[some], r_eff)
        losses[some] = predictive_loss(values[some], weights).pointwise
        # They take the place of the log-likelihood, which halves the memory.
        values[some] = weights
    return values, pareto_k, losses
