"""What to do, in plain words."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from pp_bvd.diagnosing.diagnosis import Diagnosis

# Variance is a finding where the prior leaves this much of it for each row, and this much in all.
_VARIANCE_FOR_EACH, _LEAST_VARIANCE = 0.075, 4
# The data's share of a direction that the prior leaves free.
_FREE = 0.9
_ALONG = {
    ("mean", "bends"): "The mean bends along {along} ({nats}). Try a log or a spline.",
    ("mean", "rises"): "The mean is too low where {along} is high ({nats}). Add it as a predictor, "
    "or let its effect curve.",
    ("mean", "falls"): "The mean is too high where {along} is high ({nats}). Add it as a "
    "predictor, or let its effect curve.",
    ("mean", "differs"): "The mean differs by {along} ({nats}). Give each level an effect.",
    ("mean", "varies"): "The slope of {along} varies ({nats}). Give each level a slope.",
    ("mean", "drifts"): "The slope of {along} varies ({nats}). Give each level a slope. Errors "
    "that follow one another look like this too, and `compare` tells the two apart.",
    ("mean", "follows"): "The errors follow those of {along} ({nats}). Add a lag of the outcome "
    "or of a predictor, or autoregressive errors. Until then, intervals and `refit_sd` cannot be "
    "trusted.",
    ("spread", "bends"): "The spread changes along {along} ({nats}). Let the scale depend on it.",
    ("spread", "rises"): "The spread grows along {along} ({nats}). Let the scale depend on it.",
    ("spread", "falls"): "The spread shrinks along {along} ({nats}). Let the scale depend on it.",
    ("spread", "differs"): "The spread differs by {along} ({nats}). Give each level a scale.",
}
_OVERALL = {
    "rises": "The mean is too low throughout ({nats}). Add an intercept, or check the offset.",
    "falls": "The mean is too high throughout ({nats}). Add an intercept, or check the offset.",
    "wide": "The {aspect} is wrong: outcomes scatter far more than predicted ({nats}). Try a "
    "family with a free scale, such as the negative binomial for counts.",
    "narrow": "The spread is wrong: outcomes scatter less than predicted ({nats}). Let the model "
    "learn its scale.",
    "skewed": "The shape is wrong: outcomes are skewed against the predictions ({nats}). Try a "
    "skewed family, or transform the outcome.",
    "clustered": "The shape is wrong: outcomes fall in separate clusters ({nats}). Look for a "
    "missing grouping, or try a mixture, such as a zero-inflated family.",
    "heavy": "The shape is wrong: the tails are heavier than predicted ({nats}). Try a family "
    "with heavy tails, such as Student's t.",
    "light": "The shape is wrong: the tails are lighter than predicted ({nats}). Look for a "
    "missing grouping or a bound, or try a mixture.",
}


class Finding(str):
    """A sentence, with a ``code`` for programs and its size in ``nats``, which may be NaN.

    The codes are "convergence", "mean", "spread", "shape", "prior", "variance", "intervals",
    and "sound" or "incomplete" where there is no other.
    """

    code: str
    nats: float

    def __new__(cls, text: str, code: str = "", nats: float = math.nan) -> Self:
        finding = super().__new__(cls, text)
        finding.code, finding.nats = code, nats
        return finding


def nats(value: float) -> str:
    return f"{value:,.0f} nats" if abs(value) >= 9.95 else f"{value:.1f} nats"


def findings_of(
    result: "Diagnosis", faults: Sequence[str], in_conflict: bool, too_narrow: Sequence[str]
) -> list[Finding]:
    """Faults of the chains first, and then the most valuable."""
    found = [
        *_of_misfits(result.details),
        *_of_variance(result),
        *_of_intervals(result, too_narrow),
    ]
    found += _of_prior(result) if in_conflict else ()
    found.sort(key=lambda each: math.inf if math.isnan(each.nats) else -each.nats)
    if faults:
        text = (
            f"The chains have not converged: {', and '.join(faults)}. Mend that first, with "
            "longer chains or another parametrisation: no other number here can be trusted."
        )
        found.insert(0, Finding(text, "convergence"))
    return found or [_nothing(result)]


def _of_misfits(misfit: pd.DataFrame) -> Iterator[Finding]:
    for row in misfit.itertuples():
        text = _OVERALL[row.pattern] if row.along is None else _ALONG[row.aspect, row.pattern]
        words = {"aspect": row.aspect, "along": row.along, "nats": nats(row.gain)}
        yield Finding(text.format(**words), row.aspect, row.gain)


def _leader(result: "Diagnosis", column: str) -> str:
    return str(result.terms[column].idxmax()) if len(result.terms) else ""


def _of_prior(result: "Diagnosis") -> Iterator[Finding]:
    assert result.directions
    gain, term = result.directions.gain_from_widening(), _leader(result, "prior_bias")
    text = (
        f"The prior{f' on {term}' * bool(term)} is too tight, or centred in the wrong place "
        f"({nats(result.prior_bias)} of bias). Widening it would gain about {nats(gain)}."
    )
    yield Finding(text, "prior", gain)


def _of_variance(result: "Diagnosis") -> Iterator[Finding]:
    """Only directions that the prior leaves free count. Partial pooling has done what it can."""
    if result.directions is None:
        return
    free = result.directions.settled[result.directions.settled > _FREE].sum() / 2
    if min(free, result.variance) > max(_VARIANCE_FOR_EACH * result.n_rows, _LEAST_VARIANCE):
        term, gain = _leader(result, "variance"), result.directions.gain_from_rows(2)
        text = (
            f"The fit follows noise ({nats(result.variance)} of variance"
            f"{f', most in {term}' * bool(term)}). Try a tighter prior, or pool what is not "
            f"pooled. Twice the rows, in the same design and groups, would gain {nats(gain)}."
        )
        yield Finding(text, "variance", gain)


def _of_intervals(result: "Diagnosis", too_narrow: Sequence[str]) -> Iterator[Finding]:
    if not too_narrow:
        return
    ratios = result.parameters["ratio"].loc[list(too_narrow)]
    # The variance that the posterior does not know of.
    own = (result.directions.settled**2).sum() / 2 if result.directions else 0
    hidden = float(np.maximum(result.variance - own, 0))
    size = f" ({nats(hidden)} of variance that the posterior misses)" if hidden >= 0.05 else ""
    others = f", and so are {len(ratios) - 1:,} more" if len(ratios) > 1 else ""
    text = (
        f"The interval of {ratios.idxmax()} is {ratios.max():.1f} times too narrow{others}{size}. "
        "Mend the likelihood, or report `refit_sd` from `parameters`."
    )
    # Mending a misfit is the cure, so that comes first.
    yield Finding(text, "intervals", min([hidden, *result.misfit["gain"][:1]]))


def _nothing(result: "Diagnosis") -> Finding:
    if result.missing.keys() - {"terms"}:
        return Finding("Nothing was found, but not all checks could be made.", "incomplete")
    text = (
        "The model looks sound: no misfit, no conflict with the prior, and no interval that is "
        "clearly too narrow."
    )
    return Finding(text, "sound", 0.0)
