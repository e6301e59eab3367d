"""A held-out loss in two parts, and the table that pairs such losses.

Resamples and posterior draws are centred on the one fit at hand, so their held-out
``bias_plus_noise`` already holds that fit's estimation error. It is the loss, and the variance is
a part of it. Adding the variance on top would count it twice, and favour too strong a prior.
"""

from collections.abc import Hashable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.analysis.decompose import Scores, score
from pp_bvd.analysis.decomposition import Decomposition
from pp_bvd.analysis.plan import Plan
from pp_bvd.analysis.report import PARTS
from pp_bvd.analysis.uncertainty import monte_carlo_error, standard_error
from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.expressions import Array
from pp_bvd.pooling.likelihood import Likelihood


@dataclass(frozen=True)
class Part:
    """A term for each row, and each member's pull on its total."""

    rows: Array
    series: Array
    sampling_variance: float

    @classmethod
    def of(cls, scores: Scores, term: str) -> "Part":
        return cls(scores.rows[term], scores.series[term], float(scores.sampling[term]))


@dataclass(frozen=True)
class Loss:
    parts: dict[str, Part]
    held_out: Decomposition
    clusters: Array | None
    # Equal where the members were fitted to the same data sets. None for a posterior.
    pairing: Hashable

    def reordered(self, order: Array) -> "Loss":
        parts = {name: replace(part, rows=part.rows[order]) for name, part in self.parts.items()}
        return replace(
            self, parts=parts, clusters=None if self.clusters is None else self.clusters[order]
        )


def split_loss(
    tree: xr.DataTree,
    ensemble: Ensemble,
    truth: Likelihood | None = None,
    executor: Executor | None = None,
    progressbar: bool = False,
) -> Loss:
    plan = Plan.of(tree, ensemble, "in_sample", truth=truth)
    if truth is None and plan.record and plan.record.has_stand_ins:
        raise ValueError(
            "The model's own outcomes are unlike those that it was refit to, so they cannot score "
            "the refits. Give the model outcomes to test on, or pass `truth=` to `compare`."
        )
    record, everyone = plan.record, score(plan, "log", executor, progressbar)
    if record is None or record.in_bag is not None:
        evaluate, kind = ("out_of_bag", "log") if record else ("loo", "linear")
        held_out = score(Plan.of(tree, ensemble, evaluate), kind, executor, progressbar)
        loss = Part.of(held_out, "bias_plus_noise")
        variance = Part.of(everyone, "variance_between" if record and record.nested else "variance")
    else:
        held_out, loss, variance = (
            everyone,
            Part.of(everyone, "error"),
            Part.of(everyone, "variance"),
        )
    with np.errstate(invalid="ignore"):
        rest = Part(
            np.where(np.isinf(loss.rows), loss.rows, loss.rows - variance.rows),
            loss.series - variance.series,
            loss.sampling_variance + variance.sampling_variance,
        )
    parts = dict(zip(PARTS, (loss, rest, variance), strict=True))
    parts |= {name: Part.of(everyone, name) for name in ("noise", "bias") if truth}
    pairing = record and (record.dataset.attrs["digest"], record.refits.tobytes())
    return Loss(parts, held_out.result, held_out.clusters, pairing)


def ranked(losses: Mapping[Any, Loss]) -> pd.DataFrame:
    """Best first. The losses' rows must be in one order."""
    totals = {
        name: {k: p.rows.sum() for k, p in each.parts.items()} for name, each in losses.items()
    }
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
        errors = [monte_carlo_error(mine.series - theirs.series)]
    else:
        errors = [monte_carlo_error(mine.series), monte_carlo_error(theirs.series)]
    # Under a truth the loss is an expectation, which the rows at hand leave in no doubt.
    if "noise" not in loss.parts:
        clusters = loss.clusters if best.clusters is None else best.clusters
        errors.append(standard_error(mine.rows - theirs.rows, clusters))
    return float(
        np.sqrt(np.square(errors).sum() + mine.sampling_variance + theirs.sampling_variance)
    )
