"""Set up the named candidates of a prior comparison."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.comparing.compare import naming
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.comparing.scorer import Candidate, Scorer, TestedOn, job_for
from pp_bvd.model.kinds import UserModel
from pp_bvd.model.rows import group_labels
from pp_bvd.model.view import ModelView
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.options import Options
from pp_bvd.refitting.problem import Problem
from pp_bvd.refitting.runs import Run


def compare_candidates(
    model: UserModel, candidates: Mapping[Hashable, object], test: TestedOn, options: Options
) -> PriorComparison:
    view = None if model is None else ModelView(model, options.compile_kwargs)
    problems = {}
    for name, candidate in candidates.items():
        with naming(name):
            if hasattr(candidate, "owner"):
                raise TypeError("Say which variable gets this prior: {'beta': prior}.")
            if isinstance(candidate, Mapping):
                problems[name] = Problem(view or ModelView(model), candidate)
            else:
                problems[name] = Problem(ModelView(candidate, options.compile_kwargs))
            test.check(problems[name], options)
    source = (
        Problem(view)
        if view and (options.simulate_from is not None or test.truth is not None)
        else None
    )
    _refuse_other_observations(({"model": source} if source else {}) | problems, options)
    options = _with_shared_groups(
        options,
        [
            *problems.values(),
            *([Problem(view)] if view and isinstance(options.groups, str) else []),
        ],
    )

    def work(run: Run) -> PriorComparison:
        scorer, scored = Scorer(run, test), {}
        scorer.claim([1.0])
        for k, name in enumerate(problems):
            with naming(name):
                (found,) = scorer(k, [1.0])
                if isinstance(found, FitError):
                    raise found
                scored[name] = found
        swapped = [rv.name for problem in problems.values() for rv in problem.priors]
        return scorer.comparison(scored, _by_training_loss(scored), swapped, "prior")

    return job_for(list(problems.values()), options, source).run(work)


def _by_training_loss[Name: Hashable](scored: Mapping[Name, Candidate]) -> list[Name]:
    """Weakest first. Names give no order, but a stronger prior fits the training rows worse."""
    return sorted(
        scored, key=lambda name: (scored[name].training_loss, -scored[name].loss.variance.total)
    )


def _with_shared_groups(options: Options, problems: Sequence[Problem]) -> Options:
    """Only some models may have the index that is named, as a pooled one has not."""
    for problem in problems if isinstance(options.groups, str) else ():
        with suppress(ValueError):
            outcome = next(iter(problem.outcomes.values()))
            return replace(options, groups=group_labels(problem.view, outcome, options.groups))
    return options


def _refuse_other_observations(problems: Mapping[Hashable, Problem], options: Options) -> None:
    (leader, first), *_ = problems.items()
    by_name = options.simulate_from is not None or any(
        len(each.outcomes) > 1 for each in problems.values()
    )

    def outcomes(problem: Problem) -> dict[str, Array]:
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
