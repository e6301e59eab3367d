"""Fit and score one candidate, or one setting of a path, and put the results together."""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import spread_evenly
from pp_bvd.comparing.coefficients import Coefficients, Shrinkage, joined
from pp_bvd.comparing.leaving_out import LeftOut, left_out
from pp_bvd.comparing.prior_comparison import PriorComparison
from pp_bvd.comparing.table import ranked, verdict
from pp_bvd.decomposing.parameters import estimates_of
from pp_bvd.held_out.loss import Loss
from pp_bvd.held_out.refits import on_folds, on_fresh_rows
from pp_bvd.refitting.designs.design import Design, Whole
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.fitters import Fits, Fitter
from pp_bvd.refitting.options import Options
from pp_bvd.refitting.problem import Problem
from pp_bvd.refitting.runs import FOR_MANY, FOR_ONE, Job, Run
from pp_bvd.refitting.traces import as_trace
from pp_bvd.sources.load import load_ensemble
from pp_bvd.sources.record import REFITS_GROUP
from pp_bvd.sources.request import NewData, Request, Truth
from pp_bvd.sources.truth import true_likelihood
from pp_bvd.workers import fast_arithmetic

_DRAWS_FOR_TRAINING_LOSS = 400


@dataclass(frozen=True)
class Candidate:
    """One candidate, or one setting of a path."""

    loss: Loss
    coefficients: Coefficients
    training_loss: float
    notes: Sequence[str]


@dataclass(frozen=True)
class TestedOn:
    """What the candidates are scored on."""

    var_names: Sequence[str | None]
    new_data: NewData | None
    truth: Truth | None

    def check(self, problem: Problem, options: Options) -> None:
        for name in self.var_names:
            problem.view.outcome(name)
        if self.truth is not None and not options.replaces_data:
            raise ValueError("`truth` is for refits on simulated or supplied data sets.")
        if options.datasets is not None and self.truth is None and self.new_data is None:
            raise ValueError(
                "The model's own outcomes may be among `datasets`, or be placeholders. Pass what "
                "made the data sets as `truth=`, or outcomes to test on as `new_data=`. For folds "
                "of the model's rows, use `folds=`."
            )


def job_for(problems: Sequence[Problem], options: Options, source: Problem | None = None) -> Job:
    return Job(
        problems, options, source, FOR_MANY if options.replaces_data else FOR_ONE, ranks=True
    )


@dataclass(frozen=True)
class Scorer:
    run: Run
    test: TestedOn

    @cached_property
    def _for_spread(self) -> Design | None:
        """The data sets over which the coefficients' spread is taken. A posterior needs none."""
        run, options = self.run, self.run.job.options
        if options.replaces_data:
            return run.design
        if run.fit != "map":
            return None
        return run.design if options.folds is None else run.resamples()

    def check_size(self, n_settings: int) -> None:
        self.run.check_size(n_settings * (self._for_spread.count if self._for_spread else 1))

    def claim(self, strengths: Sequence[float]) -> None:
        run = self.run
        run.claim(
            run.design
            if run.job.options.folds is not None
            else self._for_spread or Whole(run.units),
            strengths,
        )

    def __call__(self, model: int, strengths: Sequence[float]) -> Iterator[Candidate | FitError]:
        run, design = self.run, self._for_spread
        fitter, options = run.fitters[model], run.job.options
        view = fitter.density.problem.view
        requests = [
            Request(var_name=name, view=view, new_data=self.test.new_data)
            for name in self.test.var_names
        ]
        nothing = [None] * len(strengths)
        spread = run.refit(model, design, strengths) if design else nothing
        fold_fits: Sequence[Fits | FitError | None] = nothing
        if options.folds is not None and self.test.new_data is None:
            fold_fits = run.refit(model, run.design, strengths, "folds")
        full = (
            nothing
            if options.replaces_data
            else left_out(run, model, strengths, requests, run.units)
        )
        for strength, *results in zip(strengths, spread, fold_fits, full, strict=True):
            if failures := [each for each in results if isinstance(each, FitError)]:
                yield failures[0]
            else:
                fits = cast(tuple[Fits | None, Fits | None, LeftOut | None], results)
                yield self._scored(fitter, strength, requests, *fits)

    def _scored(
        self,
        fitter: Fitter,
        strength: float,
        requests: Sequence[Request],
        spread: Fits | None,
        folds: Fits | None,
        full: LeftOut | None,
    ) -> Candidate:
        density, run = fitter.density, self.run
        refits = None
        if spread and self._for_spread:
            groups = as_trace(fitter, self._for_spread, spread, strength=strength)
            refits = estimates_of(groups["posterior"], fitter.fit != "map")
        if full is None:
            loss = self._on_fresh_rows(xr.DataTree.from_dict(groups), requests)
        elif folds:
            groups = as_trace(fitter, run.design, folds, strength=strength)
            groups[REFITS_GROUP].attrs["row_sets"] = json.dumps(run.sets_of(density.problem))
            ensembles = [load_ensemble(xr.DataTree.from_dict(groups), each) for each in requests]
            loss = on_folds(ensembles, full.loss, run.job.options.workers)
        else:
            loss = full.loss
        with fast_arithmetic():
            theta = fitter.reference(strength)[0]
            theta = theta[:, spread_evenly(theta.shape[1], _DRAWS_FOR_TRAINING_LOSS)]
            training_loss = float(
                density.training_loss(theta, fitter.reference_data, strength).mean()
            )
        fit, of_means = (full.fit, full.spread) if full else (None, None)
        coefficients = Coefficients.of(density, fit, refits, of_means)
        notes = [
            *density.problem.notes,
            *loss.notes,
            *(note for each in (spread, folds) if each for note in each.notes),
        ]
        return Candidate(loss, coefficients, training_loss, notes)

    def _on_fresh_rows(self, tree: xr.DataTree, requests: Sequence[Request]) -> Loss:
        truth, workers = self._truth, self.run.job.options.workers
        requests = [replace(each, joint=truth is not None) for each in requests]
        ensembles = [load_ensemble(tree, each) for each in requests]
        if truth is None:
            if lacking := [each.var_name for each in ensembles if each.targets is None]:
                raise ValueError(f"`new_data` has no outcomes of {listed(lacking)} to test on.")
            return on_fresh_rows(ensembles, [None] * len(ensembles), workers)
        pairs = zip(ensembles, requests, strict=True)
        truths = [
            true_likelihood(truth, x, replace(request, view=self.run.source.view))
            for x, request in pairs
        ]
        return on_fresh_rows(ensembles, truths, workers)

    @property
    def _truth(self) -> Truth | None:
        if self.test.truth is not None or self.test.new_data is not None:
            return self.test.truth
        return self.run.job.options.simulate_from

    def comparison[Name: Hashable](
        self,
        scored: Mapping[Name, Candidate],
        weakest_first: Sequence[Name],
        variables: Sequence[str],
        index: str,
        notes: Sequence[str] = (),
    ) -> PriorComparison:
        """``index`` is "prior" for named candidates, and otherwise the setting of a path."""
        options = self.run.job.options
        losses: dict[Hashable, Loss] = {name: each.loss for name, each in scored.items()}
        table = ranked(losses)
        best, words = table.index[0], verdict(table, losses) if index == "prior" else ""
        close = table.index[(table["loss_diff"] <= table["loss_dse"]) | (table.index == best)]
        table = (table if index == "prior" else table.sort_index()).rename_axis(index)
        fits: dict[Hashable, Coefficients] = {
            name: scored[name].coefficients for name in weakest_first
        }
        truth = options.simulate_from if self.test.truth is None else self.test.truth
        found = Shrinkage(fits, list(dict.fromkeys(variables)))
        coefficients, table["shrinkage"] = found.tables(truth if isinstance(truth, Mapping) else {})
        order = list(scored if index == "prior" else table.index)
        notes = [*notes, *found.caveats(), *self.run.notes(self._for_spread)]
        if options.replaces_data:
            notes.append("The estimates are means over the refits.")
        elif self._for_spread is None and (options.n or options.resample):
            notes.append("`n` and `resample` were not used: each candidate is sampled once.")
        notes += [f"{name}: {note}" for name in order for note in scored[name].notes]
        first = next(iter(losses.values()))
        view = self.run.job.problems[0].view
        return PriorComparison(
            table=table,
            best=pd.Series([best]).tolist()[0],
            best_within_se=max(close.tolist(), key=weakest_first.index),
            estimates=joined({name: fits[name].estimate for name in order}),
            coefficients=coefficients.loc[order].rename_axis([index, "parameter"]),
            variables=tuple(found.variables),
            least_penalised=weakest_first[0],
            var_name=", ".join(view.outcome(name).name for name in self.test.var_names),
            ensemble=first.ensemble,
            evaluate=first.evaluate,
            notes=(*notes, *filter(None, [words])),
        )
