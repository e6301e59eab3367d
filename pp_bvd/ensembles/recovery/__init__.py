"""Read the family and its parameters out of a trace alone.

A guess counts only if it reproduces the ``log_likelihood`` group and no other guess does.
``matching`` tries the trace's own variables as the parameters. ``inversion`` undoes the density
instead, and looks for the linear predictor in the span of the posterior.
"""

from dataclasses import replace
from typing import Any

import xarray as xr

from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.from_params import Recipe
from pp_bvd.ensembles.recovery.evidence import Evidence
from pp_bvd.ensembles.recovery.inversion import invert
from pp_bvd.ensembles.recovery.matching import match
from pp_bvd.ensembles.traces import listed


def recover(tree: xr.DataTree, ensemble: Ensemble, family: Any) -> Ensemble:
    """``family``, if given, is the only one tried."""
    only = None if family is None else Recipe(family).name
    evidence = Evidence(tree, ensemble)
    tried: list[str] = []
    guesses = match(evidence, only, tried)
    # If all outcomes are zero, a stored parameter of one family is a link away from another's.
    if not guesses or not evidence.y.any():
        guesses += invert(evidence, only, tried)
    way_out = _way_out(evidence, only)
    if not guesses:
        raise ValueError(
            f"The likelihood of {ensemble.var_name!r} cannot be established from the trace alone: "
            f"nothing tried reproduces its `log_likelihood` group. Tried: {'; '.join(tried)}. "
            f"{way_out}"
        )
    best = guesses[0]
    if rivals := [each for each in guesses[1:] if not evidence.same_answer(best, each)]:
        names = listed(dict.fromkeys(each.description for each in (best, *rivals)))
        raise ValueError(
            f"The trace fits more than one likelihood of {ensemble.var_name!r}: {names}. "
            f"Say which with family={best.family!r}, for example. {way_out}"
        )
    return replace(
        ensemble,
        likelihood=evidence.likelihood(best),
        rounding=evidence.rounding,
        mirrored=best.mirrored,
        advice=f"{best.description} was tried, and fits only part of the group. {way_out}",
        notes=(*ensemble.notes, f"Read from the trace: {best.description}."),
    )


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
