"""Choose the way in: a model, named parameters, wrapped predictions, or the trace alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import xarray as xr

from pp_bvd.model.kinds import UserModel, check_model, enclosing_model
from pp_bvd.sources.conventions import in_standard_form
from pp_bvd.sources.ensemble import LogLikelihoods
from pp_bvd.sources.record import REFITS_GROUP, Record
from pp_bvd.sources.request import FamilySpec, Request

if TYPE_CHECKING:
    from pp_bvd.model.view import ModelView
from pp_bvd.io.traces import group
from pp_bvd.labels.draws import Draws
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.sources.from_arrays import from_wrapped, holds_predictions
from pp_bvd.sources.from_params import from_params
from pp_bvd.sources.observations import find_outcome, line_up, under_original_name
from pp_bvd.sources.recovery import recover
from pp_bvd.sources.stored import own_dims


def view_of(
    tree: xr.DataTree,
    model: UserModel,
    family: FamilySpec | None,
    compile_kwargs: Mapping[str, object] | None = None,
) -> "ModelView | None":
    """The model that a call means: the one that it names, or the enclosing one."""
    if model is not None and family is not None:
        raise ValueError("Give either `model`, or `family` and `params`, not both.")
    if model is None and family is None and not holds_predictions(tree):
        model = enclosing_model()
    if model is None:
        return None
    check_model(model)
    from pp_bvd.model.view import ModelView

    return ModelView(model, compile_kwargs)


def load_ensemble(tree: xr.DataTree, request: Request) -> Ensemble:
    family, params, sample_dims = request.family, request.params, request.sample_dims
    if params is not None and family is None:
        raise ValueError("`params` needs `family`, such as family='Normal'.")
    if params is not None and not isinstance(params, Mapping):
        raise TypeError("`params` must be a dict, such as {'mu': 'eta', 'sigma': 1.0}.")
    notes: list[str] = []
    if REFITS_GROUP not in tree.children and not holds_predictions(tree):
        tree, notes = in_standard_form(tree)
        sample_dims = ["sample"] if notes else sample_dims
    elif sample_dims is None:
        sample_dims = [dim for dim in ("chain", "draw") if dim in tree["posterior"].dims]
    alone = request.view is None and family is None and not holds_predictions(tree)
    bare = alone and request.stored_is_enough
    members = "log_likelihood" if bare and "posterior" not in tree.children else "posterior"
    if members not in tree.children:
        raise ValueError(
            'The trace has no `posterior` group. With `log_likelihood` alone, only kind="linear" '
            "can be computed."
        )
    draws = Draws.of(group(tree, members), sample_dims)
    if request.view is not None:
        ensemble = _from_any_model(tree, request.view, draws, request)
    elif request.new_data is not None:
        raise ValueError("`new_data` needs `model=`: a trace does not say how it depends on data.")
    elif params:
        ensemble = from_params(tree, draws, request)
    elif holds_predictions(tree):
        if family is not None:
            raise ValueError("Arrays of predictions get their `family` in `from_predictions`.")
        ensemble = from_wrapped(tree, draws, request)
    else:
        ensemble = _from_trace_alone(tree, draws, request, bare)
    if holds_predictions(tree):
        return ensemble
    record = Record.of(tree, ensemble.draws)
    return replace(ensemble.noting(*notes), origin=record or group(tree, "posterior"))


def _from_trace_alone(tree: xr.DataTree, draws: Draws, request: Request, bare: bool) -> Ensemble:
    """If ``bare``, it gives just its log-likelihood, and no family."""
    if REFITS_GROUP in tree.children:
        raise ValueError("Refits hold only parameters. Pass the model that was refit: `model=`.")
    name, targets, log_likelihood = find_outcome(tree, request.var_name)
    if log_likelihood is None:
        raise ValueError(
            f"The trace has no `log_likelihood` for {name!r}, so its family cannot be established. "
            "Pass `model=`, or name it: family='Normal', params={'mu': 'mu', 'sigma': 'sigma'}."
        )
    if targets is None and not bare:
        raise ValueError(
            f"The trace has no `observed_data` to go with {name!r}. Add that group, or pass "
            '`model=`. kind="linear" needs neither.'
        )
    if targets is None:
        first = log_likelihood.isel(dict.fromkeys(draws.dims, 0), drop=True, missing_dims="ignore")
        targets = xr.zeros_like(first)
    event_ndim = max(targets.ndim - len(own_dims(log_likelihood, draws)), 0)
    observations = line_up(name, targets, event_ndim, draws, log_likelihood)
    observations = under_original_name(observations, group(tree, "posterior"))
    return (
        observations.predicted_by(LogLikelihoods())
        if bare
        else recover(tree, observations, request)
    )


def _from_any_model(
    tree: xr.DataTree, view: "ModelView", draws: Draws, request: Request
) -> Ensemble:
    from pp_bvd.sources import from_bambi, from_model, new_rows

    if view.bambi:
        return from_bambi.from_bambi(tree, view, draws, request)
    if "__obs__" in view.graph.coords and group(tree, "posterior").attrs.get("modeling_interface"):
        raise ValueError(
            "Bambi's trace does not fit its own PyMC graph, whose intercepts are centred. "
            "Pass the Bambi model itself as `model=`."
        )
    if request.new_data is not None:
        return new_rows.on_new_rows(tree, view, draws, request)
    return from_model.from_model(tree, view, draws, request)
