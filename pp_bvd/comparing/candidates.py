"""Refit the candidates of a prior comparison, and score them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.comparing.coefficients import Coefficients, caveats, coefficient_table, joined
from pp_bvd.comparing.compare import naming
from pp_bvd.comparing.losses import Loss, held_out_loss, ranked
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.decomposing.parameters import estimates_of
from pp_bvd.model.kinds import check_model
from pp_bvd.model.view import ModelView
from pp_bvd.refitting import strengths as ranges
from pp_bvd.refitting import traces
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.fitters import Fits, Fitter
from pp_bvd.refitting.options import Options
from pp_bvd.refitting.problem import Problem
from pp_bvd.refitting.runs import Run
from pp_bvd.sources.load import load_ensemble
from pp_bvd.sources.record import REFITS_GROUP
from pp_bvd.sources.request import Request
from pp_bvd.sources.truth import true_likelihood
from pp_bvd.workers import Workers, fast_arithmetic, progress


@dataclass(frozen=True)
class _Scored:
    loss: Loss
    coefficients: Coefficients
    training_loss: float
    notes: Sequence[str]


def compare_candidates(
    model: Any, candidates: Mapping[Any, Any], var_name: str | None, options: Options
) -> PriorComparison:
    problems, view = {}, None if model is None else ModelView(model)
    for name, candidate in candidates.items():
        with naming(name):
            swaps = isinstance(candidate, Mapping)
            if hasattr(candidate, "owner"):
                raise TypeError("Say which variable gets this prior: {'beta': prior}.")
            if swaps:
                check_model(model)
            problems[name] = Problem(view, candidate) if swaps else Problem(ModelView(candidate))
            problems[name].view.outcome(var_name)
    source = Problem(view) if model is not None and options.simulate_from is not None else None
    _refuse_other_observations(({"model": source} if source else {}) | problems, options)
    run = Run(list(problems.values()), options, source)
    for name, fitter in zip(problems, run.fitters, strict=True):
        with naming(name):
            fitter.reference(1.0)
    scorer, scored, results = _Scorer(run, var_name), {}, run.refit_all()
    for name, fitter in zip(problems, run.fitters, strict=True):
        with naming(name):
            (fits,) = next(results)
            if isinstance(fits, FitError):
                raise fits
            scored[name] = scorer(fitter, fits, 1.0)
    swapped = [rv.name for problem in problems.values() for rv in problem.priors]
    # Names give no order of strength, but a stronger prior fits the training rows worse.
    order = sorted(scored, key=lambda name: (scored[name].training_loss, -_variance(scored[name])))
    return _comparison(run, scored, order, swapped, [], is_path=False)


def follow_path(
    model: Any, variables: list[Any], strengths: Any, var_name: str | None, options: Options
) -> PriorComparison:
    problem = Problem(ModelView(model), scaled=variables)
    ranges.check_scalable(problem)
    problem.view.outcome(var_name)
    asked = None if strengths is None else ranges.checked(strengths)
    run = Run([problem], options)
    (fitter,) = run.fitters
    asked = asked or ranges.default_strengths(fitter)
    feasible, errors = [], []
    for strength in reversed(asked):
        try:
            fitter.reference(strength)
        except FitError as error:
            errors.append(error)
            break
        feasible.append(strength)
    scorer, scored = _Scorer(run, var_name), {}
    results = next(run.refit_all(feasible)) if feasible else []
    pairs = zip(feasible, results, strict=True)
    for strength, fits in progress(pairs, len(feasible), "Scoring", options.progressbar):
        if isinstance(fits, FitError):
            errors.insert(0, fits)
        else:
            scored[strength] = scorer(fitter, fits, strength)
    if not scored:
        raise ValueError(f"No strength has a fit, not even {asked[-1]:g}. {errors[0]}")
    notes = []
    if errors:
        reason = str(errors[0]).split(". ")[0]
        weakest = f"{min(scored):g}, above {'0' if asked[0] == 0 else 'what was asked'}"
        notes.append(
            f"The path starts at {weakest}, since weaker priors give no MLE or mode. {reason}."
        )
        if strengths is not None:
            warnings.warn(notes[0], stacklevel=3)
    names = [rv.name for rv in problem.scaled]
    return _comparison(run, scored, sorted(scored), names, notes, is_path=True)


def _variance(scored: _Scored) -> float:
    return float(scored.loss.parts["from_variance"].total)


def _refuse_other_observations(problems: Mapping[Any, Problem], options: Options) -> None:
    (leader, first), *_ = problems.items()
    by_name = options.simulate_from is not None or any(
        len(each.outcomes) > 1 for each in problems.values()
    )

    def outcomes(problem: Problem) -> dict[str, Any]:
        return {name if by_name else "": each.whole for name, each in problem.outcomes.items()}

    def matches(problem: Problem) -> bool:
        mine, theirs = outcomes(first), outcomes(problem)
        return mine.keys() == theirs.keys() and all(
            np.array_equal(mine[name], theirs[name], equal_nan=True) for name in mine
        )

    if offenders := [name for name, problem in problems.items() if not matches(problem)]:
        raise ValueError(
            f"{listed(offenders)} and {leader!r} have different observations. Candidates share "
            "their resamples, so give them the same outcomes, in the same order and by one name."
        )


class _Scorer:
    def __init__(self, run: Run, var_name: str | None) -> None:
        self._run, self._var_name = run, var_name
        self._truth: Any = None

    def __call__(self, fitter: Fitter, fits: Fits, strength: float) -> _Scored:
        density, problem, options = fitter.density, fitter.density.problem, self._run.options
        posterior = traces.parameters(density, *traces.layout_of(fitter.fit, fits))
        record = traces.record_of(fitter, fits, ())
        tree = xr.DataTree.from_dict({"posterior": posterior, REFITS_GROUP: record})
        ensemble = load_ensemble(tree, Request(var_name=self._var_name, view=problem.view))
        if options.simulate_from is not None and self._truth is None:
            self._truth = true_likelihood(
                options.simulate_from, ensemble, Request(view=self._run.source.view)
            )
        with fast_arithmetic():
            reference = fitter.reference(strength)[0]
            training_loss = float(density.training_loss(reference, fitter.reference_data).mean())
        refits = estimates_of(posterior, fitter.fit != "map")
        if record.attrs.get("stand_ins"):
            estimate = refits.mean("refit")
        else:
            full = fitter.full_fit(strength)
            draws = {"draw": np.arange(full.shape[1])}
            estimate = traces.parameters(density, full, draws).mean("draw")
        centres = {rv.name: problem.centre(rv) for rv in problem.free}
        return _Scored(
            held_out_loss(ensemble, self._truth, Workers(options.executor)),
            Coefficients(estimate, refits, centres, problem.auxiliary),
            training_loss,
            [*problem.notes, *fits.notes],
        )


def _comparison(
    run: Run,
    scored: Mapping[Any, _Scored],
    weakest_first: list[Any],
    variables: list[str],
    notes: list[str],
    is_path: bool,
) -> PriorComparison:
    table = ranked({name: each.loss for name, each in scored.items()})
    best = table.index[0]
    close = table.index[(table["loss_diff"] <= table["loss_dse"]) | (table.index == best)]
    table = (table.sort_index() if is_path else table).rename_axis(
        "strength" if is_path else "prior"
    )
    fits = {name: scored[name].coefficients for name in weakest_first}
    truth = run.options.simulate_from
    coefficients, shrinkage, variables = coefficient_table(
        fits, list(dict.fromkeys(variables)), truth if isinstance(truth, Mapping) else {}
    )
    table["shrinkage"] = shrinkage
    order = list(table.index) if is_path else list(scored)
    own = [f"{name}: {note}" for name in order for note in scored[name].notes]
    notes = [*notes, *caveats(fits, variables)]
    if run.datasets.record.attrs.get("stand_ins"):
        notes.append("The model's own outcomes are stand-ins, so estimates are means over refits.")
    held_out = next(iter(scored.values())).loss
    return PriorComparison(
        table,
        pd.Series([best]).tolist()[0],
        max(close.tolist(), key=weakest_first.index),
        joined({name: fits[name].estimate for name in order}),
        coefficients.loc[order].rename_axis([table.index.name, "parameter"]),
        tuple(variables),
        weakest_first[0],
        held_out.ensemble.var_name,
        held_out.ensemble.description,
        "truth" if truth is not None else held_out.evaluate,
        (*notes, *run.notes, *own),
    )
