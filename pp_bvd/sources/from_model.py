"""Members from a PyMC model and its draws."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr
from pymc.logprob.utils import ParameterValueError
from pytensor.graph.basic import Constant, Variable
from scipy import sparse

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.graphs.evaluation import Evaluator
from pp_bvd.graphs.rewriting import ShapeMismatchError, building
from pp_bvd.io.traces import group
from pp_bvd.labels.alignment import same_values
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.rows import Rows
from pp_bvd.model.distribution import Distribution, Scope
from pp_bvd.model.self_check import CHECK_TOLERANCE, MisreadError
from pp_bvd.model.structure import parents
from pp_bvd.model.variables import data_names, detach, observed_values, outcomes_behind
from pp_bvd.model.view import ModelView, Outcome
from pp_bvd.sources.drawn import MODEL_ADVICE, DrawnDistribution
from pp_bvd.sources.ensemble import Distributions, Ensemble
from pp_bvd.sources.observations import line_up, relabelled
from pp_bvd.sources.request import Request
from pp_bvd.sources.stored import rounding


def from_model(tree: xr.DataTree, view: ModelView, draws: Draws, request: Request) -> Ensemble:
    outcome, posterior = view.outcome(request.var_name), group(tree, "posterior")
    name, rv, gaps = outcome.name, outcome.rv, outcome.gaps
    logs = group(tree, "log_likelihood")
    log_likelihood = logs.get(rv.name)
    if log_likelihood is None and len(logs.data_vars) == 1 == len(view.outcomes):
        (log_likelihood,) = logs.data_vars.values()
    _check_data(tree, view, rv, may_be_cut=log_likelihood is not None)
    steps = None if request.joint else outcome.steps
    if outcome.is_masked or outcome.is_scaled or steps:
        # PyMC's group has imputed cells, a scale, or a series' sum. It cannot vouch for the rows.
        log_likelihood = None
    targets = (
        view.labelled(name, outcome.whole)
        if outcome.is_masked
        else view.labelled(rv.name, outcome.values)
    )
    shared = draws if log_likelihood is None else draws.shared_with(log_likelihood)
    try:
        drawn = DrawnDistribution(
            view, steps.rv if steps else outcome.distribution, posterior, shared
        )
        event_ndim = drawn.distribution.event_ndim
        given = steps.given(targets.shape) if steps else None
        observations = line_up(
            name, targets, event_ndim, draws, log_likelihood, MODEL_ADVICE, given
        )
        scope = Scope(targets.values, observations.rows.index, request.with_mean)
        likelihood = drawn.likelihood(scope, request.seed)
    except ShapeMismatchError as error:
        raise ValueError(f"The trace does not fit {name!r}: {error}. {MODEL_ADVICE}") from None
    observations = observations.noting(*_caveats(view, drawn.distribution, targets.values))
    used = (rounding(posterior[rv.name]) for rv in view.graph.free_RVs if rv.name in posterior)
    if observations.stored is not None:
        observations = replace(observations, rounding=max(observations.rounding, 0.0, *used))
    if gaps is not None and not outcome.is_masked:
        whole = Rows.of(view.labelled(name, gaps), event_ndim)
        missing = np.asarray(np.isnan(gaps).reshape(whole.count, -1).any(1))
        observations = relabelled(observations, name, whole, missing)
    if steps:
        _check_steps(view, outcome, drawn)
    return observations.predicted_by(Distributions(likelihood, MODEL_ADVICE))


def _check_steps(view: ModelView, outcome: Outcome, drawn: DrawnDistribution) -> None:
    """For one member, the steps have to add up to PyMC's log density of the whole series."""
    assert outcome.steps
    with building():
        values = {var: each.member(0) for var, each in drawn.inputs.items()}
        # Detached first, since `pm.logp` may copy the free variables behind a series.
        (copy, rv), tensors = detach([outcome.steps.logp.sum(), outcome.rv], values)
        joint = pm.logp(rv, outcome.values, warn_rvs=False).sum()
        evaluator = Evaluator({tensors[var]: x for var, x in values.items()})
        # Free variables that only the first steps read are not among the inputs.
        if not parents(outcome.rv.owner.inputs, {*view.graph.free_RVs}) - set(values):
            with suppress(ParameterValueError):
                ours, theirs = float(evaluator(copy)), float(evaluator(joint))
                if abs(ours - theirs) > CHECK_TOLERANCE * (1 + abs(theirs)):
                    raise MisreadError("the log-likelihood of a series", ours, theirs)


def _caveats(view: ModelView, distribution: Distribution, observed: Array) -> Iterator[str]:
    if potentials := view.graph.potentials:
        left_out = listed(each.name for each in potentials)
        yield f"Potentials are not part of any observation's loss: {left_out}."
    if _is_censored_by_outcome(distribution, observed):
        yield "The censoring bounds are set from the outcomes, so the variance depends on them."
    if observed.ndim == distribution.event_ndim > 0:
        yield f"The {observed.size:,} values are scored jointly, as one observation."


def _is_censored_by_outcome(distribution: Distribution, observed: Array) -> bool:
    """Whether censored rows have bounds of their own, and the others only a stand-in.

    That is one number, or the outcome itself, shifted or stretched.
    """
    node = distribution.rv.owner
    if not isinstance(node.op, pm.Censored.rv_type):
        return False
    for bound in distribution.simplified(node.inputs[1:]):
        if isinstance(bound, Constant):
            values = np.broadcast_to(bound.data, observed.shape)
            free = values != observed
            if len(np.unique(values)) > 1 and _is_affine(observed[free], values[free]):
                return True
    return False


def _is_affine(x: Array, y: Array) -> bool:
    if len(np.unique(y)) <= 1:
        return True
    if len(np.unique(x)) < 3 or not np.isfinite([x, y]).all():
        return False
    return bool(np.allclose(np.polyval(np.polyfit(x, y, 1), x), y, rtol=1e-9, atol=0))


def _check_data(tree: xr.DataTree, view: ModelView, rv: Variable, may_be_cut: bool) -> None:
    """A trace records the data that it was fitted to, even if it has no log-likelihood.

    One that ``may_be_cut`` to some of the model's rows is scored on those alone.
    """
    model, variables = view.graph, view.data
    current = {name: variables[name].get_value(borrow=True) for name in data_names(model, rv)}
    for each in outcomes_behind(model, rv):
        current[each.name] = observed_values(model, each, {})
    for recorded in (group(tree, "observed_data"), group(tree, "constant_data")):
        for name in current.keys() & recorded.data_vars.keys():
            if sparse.issparse(current[name]):
                continue
            now, then = view.labelled(name, np.atleast_1d(current[name])), recorded[name]
            if now.ndim != then.ndim:
                continue
            rows = Rows.of(now)
            try:
                where = rows.locate(then, then.dims, partial=True)
            except ValueError:
                where = dict.fromkeys(then.dims, np.full(1, -1))
            at = np.broadcast_arrays(*(where[dim] for dim in then.dims), rows.cells)[:-1]
            shared = np.min(at, 0) >= 0
            before, after = then.values[tuple(at)][shared], now.values.ravel()[shared]
            if now.dtype.kind in "iub":
                before = before.astype(now.dtype)
            same_rows = now.size == then.size or (may_be_cut and now.size > then.size)
            if not (same_rows and shared.any() and same_values(before, after)):
                raise ValueError(
                    f"{name!r} differs between the model and the trace. {MODEL_ADVICE}"
                )
