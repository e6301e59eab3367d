"""Follow a model along the strength of a prior, or along the value of a scale."""

import math
from collections.abc import Sequence

from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable

from pp_bvd.arguments import listed, warn
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.comparing.scorer import Candidate, Scorer, TestedOn, job_for
from pp_bvd.model import structure
from pp_bvd.model.kinds import UserModel
from pp_bvd.model.variables import shape_of
from pp_bvd.model.view import ModelView
from pp_bvd.refitting import strengths as grids
from pp_bvd.refitting.errors import FitError, RoughError
from pp_bvd.refitting.options import Options
from pp_bvd.refitting.problem import Problem
from pp_bvd.refitting.runs import Run
from pp_bvd.workers import progress


def follow_path(
    model: UserModel,
    variables: Sequence[str | Variable],
    strengths: ArrayLike | None,
    values: ArrayLike | None,
    test: TestedOn,
    options: Options,
) -> PriorComparison:
    view = ModelView(model, options.compile_kwargs)
    problem = Problem(view, scaled=[_scale_of_effects(view, each) for each in variables])
    test.check(problem, options)
    names, scale = (
        [rv.name for rv in problem.scaled],
        grids.scale_to_hold(problem, strengths, values),
    )
    if scale is None:
        grids.check_scalable(problem)
        asked = None if strengths is None else grids.checked("strengths", strengths)
    else:
        names, problem = _effects_of(problem, scale), Problem(view, held=scale)
        asked = None if values is None else grids.checked_values(problem, values)

    def work(run: Run) -> PriorComparison:
        (fitter,), scorer = run.fitters, Scorer(run, test)
        settings = asked or (grids.default_strengths if scale is None else grids.default_values)(
            fitter
        )
        scored, errors = _along(
            scorer, settings[::-1] if scale is None else settings, scale is None
        )
        notes = []
        if errors:
            reason, left_out = errors[0].cause, sorted(set(settings) - set(scored))
            start = (
                f"starts at {min(scored):g}, above {'0' if settings[0] == 0 else 'what was asked'}"
            )
            what = (
                f"The path {start}, since weaker priors give"
                if scale is None
                else f"The values {listed(left_out)} give"
            )
            notes.append(f"{what} no MLE or mode. {reason}")
            if asked:
                warn(notes[0])
        order = sorted(scored)
        if scale is not None and scored[order[0]].training_loss > scored[order[-1]].training_loss:
            order.reverse()  # A small scale is a strong prior, and a small precision a weak one.
        best = min(scored, key=lambda each: scored[each].loss.loss.total)
        if len(scored) > 1 and best in (min(scored) or None, max(scored)):
            notes.append(
                f"The best, {best:g}, is at the edge of the grid, so a better one may lie beyond "
                "it."
            )
        if scale is not None:
            notes.append(f"{scale.name!r} is held at each value.")
        return scorer.comparison(
            scored, order, names, "strength" if scale is None else "value", notes
        )

    return job_for([problem], options).run(work)


def _along(
    scorer: Scorer, settings: list[float], are_strengths: bool
) -> tuple[dict[float, Candidate], list[FitError]]:
    """Each setting that has fits, and why the others have none. Strengths come strongest first."""
    (fitter,), feasible, errors = scorer.run.fitters, [], []
    scorer.check_size(len(settings))
    for setting in settings:
        try:
            fitter.reference(setting)
        except FitError as error:
            errors.append((setting, error))
            if are_strengths:
                break  # A weaker prior cannot do better.
        else:
            feasible.append(setting)
    scored: dict[float, Candidate] = {}
    if feasible:
        scorer.claim(feasible)
        results = zip(feasible, scorer(0, feasible), strict=True)
        for setting, found in progress(
            results, len(feasible), "Scoring", scorer.run.job.options.progressbar
        ):
            if isinstance(found, FitError):
                errors.insert(0, (setting, found))
            else:
                scored[setting] = found
    for setting, failure in errors:
        # A prior weaker than the model's own may well leave the mode in doubt.
        if isinstance(failure, RoughError) and (not scored or not are_strengths or setting >= 1):
            raise failure
    if not scored:
        raise ValueError(f"No setting has a fit, not even {settings[0]:g}. {errors[0][1]}")
    return scored, [failure for _, failure in errors]


def _scale_of_effects(view: ModelView, variable: str | Variable) -> str | Variable:
    """Non-centred effects, such as Bambi's ``1|site``, are a Deterministic of their scale."""
    name = getattr(variable, "name", variable)
    if name not in [each.name for each in view.graph.deterministics]:
        return variable
    problem = Problem(view)
    scales = [each for each in problem.learned_scales if name in _effects_of(problem, each)]
    return scales[0] if len(scales) == 1 else variable


def _effects_of(problem: Problem, scale: Variable) -> list[str]:
    """What shrinks as a scale does. In non-centred form that is any Deterministic of it."""
    graph, names = problem.graph, []
    for rv in problem.free:
        if rv in problem.learned_scales.get(scale, ()) and rv.name in problem.auxiliary:
            scaled = (
                x
                for x in graph.deterministics
                if {rv, scale} <= structure.parents([x], graph.free_RVs)
            )
            names += [x.name for x in scaled if math.prod(shape_of(x)) == math.prod(shape_of(rv))][
                :1
            ]
        elif rv in problem.learned_scales.get(scale, ()):
            names.append(rv.name)
    return names
