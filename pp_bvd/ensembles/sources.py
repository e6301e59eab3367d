"""Choose the way in: a model, named parameters, wrapped predictions, or the trace alone."""

import sys
from collections.abc import Mapping
from typing import Any

import xarray as xr

from pp_bvd.ensembles import resamples
from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.from_arrays import from_wrapped, holds_predictions
from pp_bvd.ensembles.from_params import from_params
from pp_bvd.ensembles.labels import Draws, with_draws_alike
from pp_bvd.ensembles.observations import find_outcome, line_up, under_original_name
from pp_bvd.ensembles.recovery import recover
from pp_bvd.ensembles.stored import own_dims
from pp_bvd.ensembles.traces import group, one_name


def enclosing_model() -> Any:
    """Without PyMC imported there is none, and no need to import it."""
    pymc = sys.modules.get("pymc")
    return pymc and pymc.Model.get_context(error_if_none=False)


def is_bambi(model: Any) -> bool:
    bambi = sys.modules.get("bambi")
    return bambi is not None and isinstance(model, bambi.Model)


def check_model(model: Any) -> None:
    pymc = sys.modules.get("pymc")
    if not is_bambi(model) and not (pymc and isinstance(model, pymc.Model)):
        raise TypeError(f"`model` must be a PyMC or Bambi model, not {type(model).__name__}.")


def resolve_model(tree: xr.DataTree, model: Any, family: Any) -> Any:
    if model is not None and family is not None:
        raise ValueError("Give either `model`, or `family` and `params`, not both.")
    if model is None and family is None and not holds_predictions(tree):
        return enclosing_model()
    return model


def load_ensemble(
    tree: xr.DataTree,
    var_name: str | None = None,
    model: Any = None,
    family: Any = None,
    params: Mapping[str, Any] | None = None,
    new_data: Any = None,
    sample_dims: Any = None,
    seed: Any = None,
    stored_is_enough: bool = False,
) -> Ensemble:
    """With ``stored_is_enough``, a trace alone gives just its log-likelihood, and no family."""
    if params is not None and family is None:
        raise ValueError("`params` needs `family`, such as family='Normal'.")
    if params is not None and not isinstance(params, Mapping):
        raise TypeError("`params` must be a dict, such as {'mu': 'eta', 'sigma': 1.0}.")
    var_name = one_name(var_name)
    if resamples.GROUP not in tree.children:
        tree = with_draws_alike(tree)
    elif sample_dims is None:
        sample_dims = [dim for dim in ("chain", "draw") if dim in tree["posterior"].dims]
    alone = model is None and family is None and not holds_predictions(tree)
    members = "posterior"
    if alone and stored_is_enough and members not in tree.children:
        members = "log_likelihood"
    if members not in tree.children:
        raise ValueError(
            'The trace has no `posterior` group. With `log_likelihood` alone, only kind="linear" '
            "can be computed."
        )
    draws = Draws.of(group(tree, members), sample_dims)
    if model is not None:
        return _from_any_model(tree, model, var_name, draws, new_data, seed)
    if new_data is not None:
        raise ValueError("`new_data` needs `model=`: a trace does not say how it depends on data.")
    if params:
        return from_params(tree, var_name, draws, family, params, seed)
    if holds_predictions(tree):
        return from_wrapped(tree, var_name, draws, seed)
    if resamples.GROUP in tree.children:
        raise ValueError("Refits hold only parameters. Pass the model that was refit: `model=`.")
    name, targets, log_likelihood = find_outcome(tree, var_name)
    if log_likelihood is None:
        raise ValueError(
            f"The trace has no `log_likelihood` for {name!r}, so its family cannot be established. "
            "Pass `model=`, or name it: family='Normal', params={'mu': 'mu', 'sigma': 'sigma'}."
        )
    if alone and stored_is_enough:
        first = log_likelihood.isel(dict.fromkeys(draws.dims, 0), drop=True, missing_dims="ignore")
        ensemble = line_up(name, xr.zeros_like(first), 0, draws, log_likelihood)
        if targets is not None:
            ensemble = line_up(
                name, targets, max(targets.ndim - first.ndim, 0), draws, log_likelihood
            )
    elif targets is None:
        raise ValueError(
            f"The trace has no `observed_data` to go with {name!r}. Add that group, or pass "
            '`model=`. kind="linear" needs neither.'
        )
    else:
        event_ndim = max(targets.ndim - len(own_dims(log_likelihood, draws)), 0)
        ensemble = line_up(name, targets, event_ndim, draws, log_likelihood)
        return recover(tree, under_original_name(ensemble, group(tree, "posterior")), family)
    return under_original_name(ensemble, group(tree, "posterior"))


def _from_any_model(
    tree: xr.DataTree, model: Any, var_name: str | None, draws: Draws, new_data: Any, seed: Any
) -> Ensemble:
    check_model(model)
    from pp_bvd.ensembles import from_bambi, from_model, new_rows

    if is_bambi(model):
        return from_bambi.from_bambi(tree, model, var_name, draws, new_data, seed)
    if "__obs__" in model.coords and group(tree, "posterior").attrs.get("modeling_interface"):
        raise ValueError(
            "Bambi's trace does not fit its own PyMC graph, whose intercepts are centred. "
            "Pass the Bambi model itself as `model=`."
        )
    if new_data is not None:
        return new_rows.on_new_rows(tree, model, var_name, draws, new_data, seed)
    return from_model.from_model(tree, model, var_name, draws, seed)
