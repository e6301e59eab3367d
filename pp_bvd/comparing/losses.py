"""A held-out loss in two parts, and the table that pairs such losses.

Resamples and posterior draws are centred on the one fit at hand, so their held-out
``bias_plus_noise`` already holds that fit's estimation error. It is the loss, and the variance is
a part of it. Adding the variance on top would count it twice, and favour too strong a prior.
"""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pp_bvd.arrays import Array
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.io.report import PARTS
from pp_bvd.scoring.estimate import Estimate, monte_carlo_error, standard_error
from pp_bvd.scoring.plan import Plan
from pp_bvd.scoring.split import split_loss
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.weights.psis import good_k
from pp_bvd.weights.weighting import weighting_of
from pp_bvd.workers import Workers


@dataclass(frozen=True)
class Loss:
    parts: dict[str, Estimate]
    ensemble: Ensemble
    evaluate: str
    clusters: Array | None
    # Equal where the members were fitted to the same data sets. None for a posterior.
    pairing: Hashable

    def reordered(self, order: Array) -> "Loss":
        parts = {name: x.with_values(x.pointwise[order]) for name, x in self.parts.items()}
        return replace(
            self, parts=parts, clusters=None if self.clusters is None else self.clusters[order]
        )


def held_out_loss(ensemble: Ensemble, truth: Likelihood | None, workers: Workers) -> Loss:
    record, plan = ensemble.record, Plan(ensemble, truth=truth, workers=workers)
    if truth is None and record and record.has_stand_ins:
        raise ValueError(
            "The model's own outcomes are unlike those that it was refit to, so they cannot score "
            "the refits. Give the model outcomes to test on, or pass `truth=` to `compare`."
        )
    everyone, evaluate = split_loss(plan).terms, "in_sample"
    loss, variance = everyone["error"], everyone["variance"]
    if record is None or record.in_bag is not None:
        evaluate, kind = ("out_of_bag", "log") if record else ("loo", "linear")
        held_out = split_loss(replace(plan, weighting=weighting_of(evaluate, ensemble)), kind)
        loss, variance = (
            held_out.terms["bias_plus_noise"],
            everyone.get("variance_between", variance),
        )
        if not record and (
            count := (held_out.extras["pareto_k"] > good_k(ensemble.draws.count)).sum()
        ):
            warnings.warn(f"Pareto k is too high for {count} observation(s).", stacklevel=3)
    parts = dict(zip(PARTS, (loss, loss - variance, variance), strict=True))
    parts |= {name: everyone[name] for name in ("noise", "bias") if truth}
    pairing = record and (record.dataset.attrs["digest"], record.refits.tobytes())
    return Loss(parts, ensemble, evaluate, record and record.clusters(ensemble.rows), pairing)


def ranked(losses: Mapping[Any, Loss]) -> pd.DataFrame:
    """Best first. The losses' rows must be in one order."""
    totals = {name: {k: p.total for k, p in each.parts.items()} for name, each in losses.items()}
    table = pd.DataFrame.from_dict(totals, "index").sort_values("loss", kind="stable")
    best = losses[table.index[0]]
    for part in PARTS:
        with np.errstate(invalid="ignore"):
            differences = table[part].to_numpy() - table[part].iloc[0]
            differences[0] = 0
            table[f"{part}_diff"] = differences
            table[f"{part}_dse"] = [_paired_error(losses[name], best, part) for name in table.index]
    table.insert(0, "rank", np.arange(len(table)))
    return table


def _paired_error(loss: Loss, best: Loss, name: str) -> float:
    if loss is best:
        return 0.0
    mine, theirs = loss.parts[name], best.parts[name]
    if loss.pairing is not None and loss.pairing == best.pairing:
        errors = [monte_carlo_error(loss.ensemble.as_series(mine.influence - theirs.influence))]
    else:
        errors = [
            monte_carlo_error(loss.ensemble.as_series(mine.influence)),
            monte_carlo_error(best.ensemble.as_series(theirs.influence)),
        ]
    # Under a truth the loss is an expectation, which the rows at hand leave in no doubt.
    if "noise" not in loss.parts:
        clusters = loss.clusters if best.clusters is None else best.clusters
        errors.append(standard_error(mine.pointwise - theirs.pointwise, clusters))
    return float(
        np.sqrt(np.square(errors).sum() + mine.sampling_variance + theirs.sampling_variance)
    )
