"""Fit a model so that each unit can be left out: by refitting its mode, or by sampling it once."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.comparing.entries import Entry, Scoring
from pp_bvd.held_out.exact import Refitter
from pp_bvd.held_out.loss import Loss
from pp_bvd.held_out.modes import Mode
from pp_bvd.held_out.refits import on_folds
from pp_bvd.held_out.spread import Spread
from pp_bvd.held_out.units import by_ensemble
from pp_bvd.labels.tables import codes_of
from pp_bvd.refitting.designs.folds import leave_one_out
from pp_bvd.refitting.designs.units import Units
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.map_fitter import MapFitter
from pp_bvd.refitting.options import Options
from pp_bvd.refitting.problem import Problem
from pp_bvd.refitting.runs import FOR_ONE, Job, Run
from pp_bvd.refitting.traces import as_chains
from pp_bvd.sources.request import Request
from pp_bvd.workers import Workers

if TYPE_CHECKING:
    from pp_bvd.refitting.nuts_fitter import NutsFitter


@dataclass(frozen=True)
class LeftOut:
    """At one strength: the fit to all rows, and its held-out loss."""

    loss: Loss
    fit: xr.Dataset
    # For a posterior, how its means would move over data sets.
    spread: Spread | None = None


def left_out(
    run: Run, model: int, strengths: Sequence[float], requests: Sequence[Request], units: Units
) -> Iterator[LeftOut | FitError]:
    """For each strength. ``requests`` name the outcomes, and any new rows."""
    fitter, workers = run.fitters[model], run.job.options.workers
    units = replace(units, sets=run.sets_of(fitter.density.problem))
    if not isinstance(fitter, MapFitter):
        for strength in strengths:
            yield _of_posterior(cast("NutsFitter", fitter), strength, requests, units, workers)
        return
    folds = leave_one_out(units)
    for strength, fits in zip(
        strengths, run.refit(model, folds, strengths, "left_out"), strict=True
    ):
        if isinstance(fits, FitError):
            yield fits
        else:
            loss = Mode(fitter, folds, fits, strength).left_out(
                requests, replace(workers, progressbar=False)
            )
            yield LeftOut(
                loss, as_chains(fitter.density, fitter.reference(strength)[0], 1, strength)
            )


def _of_posterior(
    fitter: "NutsFitter",
    strength: float,
    requests: Sequence[Request],
    units: Units,
    workers: Workers,
) -> LeftOut:
    fits, view = fitter.posterior(strength), fitter.density.problem.view
    draws = as_chains(fitter.density, fits.theta[:, 0], fitter.n_chains, strength)
    tree, new_data = xr.DataTree.from_dict({"posterior": draws}), requests[0].new_data
    entry = Entry.of(
        tree, replace(requests[0], new_data=None), [each.var_name for each in requests]
    )
    groups = None
    if units.clusters is not None:
        groups = codes_of(
            "groups", np.concatenate([units.of_rows(each) for each in entry.ensembles])
        )
    refitter = Refitter(view, workers, fitter=fitter, strength=strength)
    loss, spread = entry.posterior(groups, refitter).left_out(workers, entry.on_new_rows(new_data))
    return LeftOut(replace(loss, notes=[*loss.notes, *fits.notes]), draws, spread)


def of_refits(entry: Entry, scoring: Scoring) -> Loss:
    """Resamples say how the model is to be fitted. They repeat rows, so they do not score it."""
    record, request = entry.record, entry.requests[0]
    assert record and request.view
    view, workers = request.view, scoring.workers
    sets = json.loads(record.dataset.attrs.get("row_sets", "null"))
    lengths = np.atleast_1d(record.dataset.attrs["n_rows"]).tolist()
    units = Units(
        sets or {name: lengths.index(each.n_rows) for name, each in view.outcomes.items()},
        lengths,
        record.dataset.attrs.get("unit", "rows"),
        record.dataset["cluster"].values if "cluster" in record.dataset else None,
    )
    if scoring.groups is not None:
        units = _with_groups(units, entry, scoring.groups)
    options = Options(
        fit=record.dataset.attrs["fit"],
        prior_potentials=[each.name for each in view.graph.potentials],
        random_seed=cast(int, request.seed),
        executor=workers.executor,
        progressbar=workers.progressbar,
    )
    requests = [
        replace(each, new_data=scoring.new_data, sample_dims=None) for each in entry.requests
    ]

    def work(run: Run) -> Loss:
        (found,) = left_out(run, 0, [1.0], requests, units)
        if isinstance(found, FitError):
            raise found
        return found.loss

    loss = Job([Problem(view)], options, sampling=FOR_ONE, units=units).run(work)
    if scoring.new_data is not None:
        return loss
    if record.has_folds:
        return on_folds(entry.ensembles, loss, workers)
    if units.clusters is not None and record.nested:
        return loss
    # The entries' rows have been put in one order.
    ranks = by_ensemble(np.arange(loss.n_rows), entry.ensembles)
    order = np.concatenate(
        [
            own[x.rows.cells.argsort().argsort()]
            for own, x in zip(ranks, entry.ensembles, strict=True)
        ]
    )
    clusters = None if loss.clusters is None else loss.clusters[order]
    return replace(loss, loss=loss.loss.with_values(loss.loss.pointwise[order]), clusters=clusters)


def _with_groups(units: Units, entry: Entry, groups: Array) -> Units:
    lines = np.concatenate([each.rows.index[0] for each in entry.ensembles])
    clusters = np.arange(units.lengths[0]) + groups.max() + 1
    clusters[lines] = groups
    if len(units.lengths) > 1 or (clusters[lines] != groups).any():
        raise ValueError("Refits leave out whole rows of one set, and `groups` cuts across those.")
    grouped = replace(units, name="groups", clusters=codes_of("groups", clusters))
    folds = entry.record is not None and entry.record.has_folds
    if folds and not np.array_equal(np.asarray(grouped.clusters), np.asarray(units.clusters)):
        raise ValueError("These folds did not hold out those groups. Pass `groups=` to `refit`.")
    return grouped
