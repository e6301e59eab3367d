"""The whole split from one trace."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from pp_bvd.arguments import one_name, repeatable
from pp_bvd.comparing.entries import Entry
from pp_bvd.diagnosing.covariates import Column, Covariates, given_columns, trace_columns
from pp_bvd.diagnosing.diagnosis import Diagnosis
from pp_bvd.diagnosing.findings import findings_of
from pp_bvd.diagnosing.parameters import Parameters, count_parameters
from pp_bvd.diagnosing.parts import Parts
from pp_bvd.diagnosing.spectrum import FEWEST_DRAWS, too_few_draws
from pp_bvd.held_out.exact import Refitter
from pp_bvd.held_out.units import groups_of
from pp_bvd.io.traces import TraceLike, opened
from pp_bvd.labels.draws import SampleDims
from pp_bvd.model.kinds import UserModel
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.sources.from_arrays import holds_predictions
from pp_bvd.sources.load import view_of
from pp_bvd.sources.record import REFITS_GROUP
from pp_bvd.sources.request import FamilySpec, Request
from pp_bvd.weights.weighting import leave_one_out_of
from pp_bvd.workers import Workers

if TYPE_CHECKING:
    from pp_bvd.model.view import ModelView


def diagnose(
    data: TraceLike,
    model: UserModel = None,
    *,
    var_name: str | None = None,
    family: FamilySpec | None = None,
    params: Mapping[str, object] | None = None,
    covariates: Covariates | None = None,
    groups: object = None,
    sample_dims: SampleDims = None,
    random_seed: int | np.random.Generator | None = None,
    executor: Executor | None = None,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, object] | None = None,
) -> Diagnosis:
    """Split a posterior's held-out loss by its causes, and say what to do next.

    Parameters
    ----------
    data : DataTree or path
        The draws of one posterior.
    model : pymc.Model or bambi.Model, optional
        The model that made them. Without it there are no ``terms``.
    var_name, family, params
        As in `decompose`.
    covariates : DataFrame or dict of arrays, optional
        More columns to look for misfit along, with a value for each row. The model's own data,
        Bambi's frame and the rows' coordinates are always used.
    groups : array_like or str, optional
        A label for each row, or the name of the model's index. Whole groups are left out, as in
        `compare`, and ``refit_sd`` and the tests for misfit allow for the clusters.
    sample_dims, random_seed, executor, progressbar, compile_kwargs
        As in `decompose`.

    Returns
    -------
    Diagnosis
        It prints as a short table and its findings.

    Examples
    --------
    >>> import pp_bvd as bvd
    >>> diagnosis = bvd.diagnose("non_centered_eight")
    >>> round(diagnosis.loss)
    31
    """
    workers = Workers(executor, progressbar)
    with opened(data) as tree:
        view = view_of(tree, model, family, compile_kwargs)
        request = Request(
            view=view,
            family=family,
            params=params,
            sample_dims=sample_dims,
            seed=repeatable(random_seed),
            compile_kwargs=compile_kwargs,
        )
        entry, unread = _entry(tree, request, one_name(var_name))
        (ensemble,) = entry.ensembles
        if not ensemble.rows.grid.ndim:
            leave_one_out_of(ensemble)  # It says why one joint observation cannot be held out.
        most = count_parameters(ensemble, [x.name for x in view.graph.free_RVs] if view else [])
        if ensemble.draws.count < FEWEST_DRAWS:
            raise too_few_draws(ensemble.draws.count, min(most, ensemble.rows.count))
        columns = _columns(covariates, tree, ensemble, view)
        codes = groups_of(groups, entry.ensembles, view)
        posterior = entry.posterior(codes, Refitter(view, workers, request.seed) if view else None)
        if unread:
            parts = Parts.without_family(posterior, workers, unread)
        else:
            rng = np.random.default_rng(request.seed)
            parts = Parts.of(posterior, view, columns, most, workers, rng)
        parameters = Parameters.of(tree, ensemble, parts.spread, view.angles if view else ())
        result = parts.result(parameters)
        found = findings_of(result, parameters.faults, parts.in_conflict, parameters.too_narrow)
        return replace(result, findings=found)


def _entry(tree: xr.DataTree, request: Request, var_name: str | None) -> tuple[Entry, str]:
    """Also why the family is unknown, if a trace alone gives no more than its log-likelihood."""
    if REFITS_GROUP in tree.children or holds_predictions(tree):
        raise ValueError(
            "`diagnose` takes the draws of one posterior. For refits and arrays of predictions, "
            "use `decompose`."
        )
    try:
        return Entry.of(tree, request, [var_name]), ""
    except ValueError as error:
        if request.view or request.family or "log_likelihood" not in tree.children:
            raise
        entry = Entry.of(tree, replace(request, stored_is_enough=True), [var_name])
        if "posterior" not in tree.children:
            raise
        return entry, str(error)


def _columns(
    covariates: Covariates | None, tree: xr.DataTree, ensemble: Ensemble, view: "ModelView | None"
) -> list[Column]:
    given = given_columns(covariates, ensemble, view)
    own = list(trace_columns(tree, ensemble, with_data=view is None))
    if view is not None:
        from pp_bvd.diagnosing.model_data import model_columns

        own += model_columns(view, ensemble)
    # A column of the user's may share its name with other data, which must not be lost.
    names = {name for name, _, _ in given}
    namesakes = {x[0]: (f"{x[0]} in the model", *x[1:]) for x in reversed(own) if x[0] in names}
    return [*given, *namesakes.values(), *(x for x in own if x[0] not in names)]
