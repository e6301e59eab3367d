"""Read the family and its parameters out of a trace alone.

A guess counts only if it reproduces the ``log_likelihood`` group and no other guess does.
``matching`` tries the trace's own variables as the parameters. ``inversion`` undoes the density
instead, and looks for the linear predictor in the span of the posterior.
"""

from dataclasses import replace

import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.sources.ensemble import Distributions, Ensemble, Observations
from pp_bvd.sources.from_params import Recipe
from pp_bvd.sources.recovery.evidence import Evidence
from pp_bvd.sources.recovery.inversion import invert
from pp_bvd.sources.recovery.matching import match
from pp_bvd.sources.request import Request


def recover(tree: xr.DataTree, observations: Observations, request: Request) -> Ensemble:
    """The request's ``family``, if it has one, is the only one tried."""
    only = None if request.family is None else Recipe(request.family).name
    evidence = Evidence(tree, observations, request)
    tried: list[str] = []
    guesses = match(evidence, only, tried)
    # If all outcomes are zero, a stored parameter of one family is a link away from another's.
    if not guesses or not evidence.y.any():
        guesses += invert(evidence, only, tried)
    way_out = _way_out(evidence, only)
    if not guesses:
        raise ValueError(
            f"The likelihood of {observations.var_name!r} cannot be established from the trace "
            "alone: nothing tried reproduces its `log_likelihood` group. Tried: "
            f"{'; '.join(tried)}. {way_out}"
        )
    best = guesses[0]
    if rivals := [each for each in guesses[1:] if not evidence.same_answer(best, each)]:
        names = listed(dict.fromkeys(each.description for each in (best, *rivals)))
        raise ValueError(
            f"The trace fits more than one likelihood of {observations.var_name!r}: {names}. "
            f"Say which with family={best.family!r}, for example. {way_out}"
        )
    advice = f"{best.description} was tried, and fits only part of the group. {way_out}"
    found = replace(observations, rounding=evidence.rounding).noting(
        f"Read from the trace: {best.description}."
    )
    return found.predicted_by(Distributions(evidence.likelihood(best), advice, best.mirrored))


def _way_out(evidence: Evidence, family: str | None) -> str:
    family = family or ("Poisson" if evidence.counts else "Normal")
    named = Recipe(family).named
    keywords = named.signatures[0] if named else ("...",)
    params = ", ".join(
        f"{key!r}: {key if key in evidence.posterior else '...'!r}" for key in keywords
    )
    return (
        "Call decompose(trace, model=model), or name the likelihood: "
        f"decompose(trace, family={family!r}, params={{{params}}}), where a value is a number, an "
        f"array, a function of the posterior, or one of {listed(evidence.posterior.data_vars)}."
    )
