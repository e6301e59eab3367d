"""From a trace to its table of misfits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pp_bvd.arrays import Array
from pp_bvd.diagnosing import curves
from pp_bvd.diagnosing.correction import SCALE, SHIFT, Corrector, Effect
from pp_bvd.diagnosing.covariates import Column, usable
from pp_bvd.diagnosing.misfit import Search, whitened
from pp_bvd.diagnosing.scores import Scores, leave_one_out_scores
from pp_bvd.diagnosing.structure import structures
from pp_bvd.scoring.plan import Plan
from pp_bvd.sources.ensemble import Distributions
from pp_bvd.weights.psis import MOST_UNRELIABLE

MISFIT_COLUMNS = ["aspect", "along", "gain", "pattern", "kind"]
_FEWEST_ROWS = 20


class UnknownError(Exception):
    """Something cannot be estimated. The message says why."""


@dataclass(frozen=True)
class Form:
    misfit: pd.DataFrame
    curves: pd.DataFrame
    # By row, for the standard error.
    gains: Array
    # What undoing the prior's pull gains on the held-out scores.
    from_prior: float
    covariates: Sequence[str]


def form_of(
    plan: Plan,
    columns: Sequence[Column],
    pull: Array | None,
    leverage: float,
    groups: Array | None,
    is_series: bool,
    rng: np.random.Generator,
) -> Form:
    """``pull`` has columns of weights on the draws. The first undoes a prior that is too tight."""
    ensemble = plan.ensemble
    if ensemble.rows.count < _FEWEST_ROWS:
        raise UnknownError(f"it takes at least {_FEWEST_ROWS} rows to tell misfit from noise")
    try:
        scores, unreliable, moves = leave_one_out_scores(plan, pull)
    except ValueError as error:
        raise UnknownError(f"the held-out predictive could not be integrated ({error})") from error
    if unreliable > MOST_UNRELIABLE:
        raise UnknownError(
            f"Pareto k is too high for {unreliable:.0%} of the rows, so their held-out "
            "predictions are unknown"
        )
    y = ensemble.outcomes()
    aspects = ["mean"] if scores.is_binary and len(set(y)) <= 2 else ["mean", "spread", "shape"]
    if isinstance(ensemble.predictions, Distributions) and ensemble.predictions.mirrored:
        # The scores' signs are unknown. Random ones keep their spread and their tails.
        flip = rng.random(len(y)) < 0.5
        ends = np.where(flip, [-scores.high, -scores.low], [scores.low, scores.high])
        scores, aspects, moves = Scores(*ends), ["spread", "shape"], None
    # Which rows are censored is part of the outcome.
    covariates = usable(columns, [y, scores.is_point])
    points = scores.randomised(rng)
    corrector = Corrector(scores)
    # The slope of a row's gain in the shift is its mean score, also within an interval.
    beyond = structures(covariates, corrector.nothing.slopes[SHIFT], y, is_series, leverage)
    search = Search(corrector, covariates, leverage, groups, aspects, beyond)
    found = search.run([] if moves is None else _undoing(moves, scores, aspects))
    lines, drawn = [], []
    for k, each in enumerate(found.misfits):
        along = each.covariate
        kind = "label" if each.by_level else along.kind if along else "quantile"
        pattern = curves.pattern_of(each, found.fit, points)
        lines.append((each.aspect, along and along.name, each.gain, pattern, kind))
        if along:
            drawn.append(curves.along_covariate(each, found.fit, corrector).assign(misfit=k))
        else:
            drawn.append(curves.quantiles(points, found.fit).assign(misfit=k))
    shapes = pd.concat(drawn, ignore_index=True) if drawn else pd.DataFrame()
    return Form(
        misfit_table(lines),
        shapes.reindex(columns=curves.COLUMNS),
        found.gains,
        found.from_prior,
        [each.name for each in covariates],
    )


def misfit_table(lines: Sequence[Sequence[object]]) -> pd.DataFrame:
    return pd.DataFrame(lines, columns=MISFIT_COLUMNS, dtype=object).astype({"gain": float})


def _undoing(moves: Array, scores: Scores, aspects: Sequence[str]) -> list[Effect]:
    """A family's directions are not shifts and scales, but some mixture of them is."""
    whole, scaled = moves[:, :, 0], "spread" in aspects
    if whole.shape[1] > 1 or scores.is_point.any():
        scaled &= whole.shape[1] > 1
        return [Effect(each, whitened(whole)) for each in (SHIFT, SCALE)[: 1 + scaled]]
    # A count's score is not linear in its natural parameter, and its spread moves with it. Nor
    # does one step reach the likelihood's peak, so each direction may move on its own.
    standard = (whole - whole.mean()) / (np.abs(whole).max() or 1)
    apart = moves[:, 0, 1:] / (np.abs(moves[:, 0, 1:]).max(0) + 1e-300)
    shift = Effect(SHIFT, whitened(np.hstack([standard ** np.arange(3 + scaled), apart])))
    return [shift, Effect(SCALE, whitened(standard))] if scaled and standard.any() else [shift]
