"""Members from a Bambi model. Its traces and its PyMC graph do not share their conventions."""

import copy
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.from_model import from_model
from pp_bvd.ensembles.labels import Draws
from pp_bvd.ensembles.traces import group, listed


def built(model: Any) -> Any:
    """The model with its PyMC graph, which is built on a copy if it has none yet."""
    if not model.built:
        model = copy.copy(model)
        model.build()
    return model


def shift_intercepts(posterior: xr.Dataset, model: Any, sign: int) -> xr.Dataset:
    """Bambi's graph has intercepts at the predictors' means (+1), and its traces at zero (-1)."""
    posterior = posterior.copy()
    for part in model.backend.distributional_components.values():
        intercept, design = part.component.intercept_term, part.design_matrix_without_intercept
        if design is None:
            continue
        name, means = intercept.alias or intercept.name, iter(design.mean(0))
        shift = 0
        for term in part.component.common_terms.values():
            key = term.alias or term.name
            if key not in posterior or name not in posterior:
                raise ValueError(f"The trace lacks {name!r} or {key!r}. Is it this model's?")
            dims = [dim for dim in posterior[key].dims if dim not in posterior[name].dims]
            if not dims:
                shift = shift + posterior[key] * next(means)
                continue
            labels = list(model.backend.model.coords[dims[0]])
            centre = xr.DataArray([next(means) for _ in labels], {dims[0]: labels})
            shift = shift + xr.dot(posterior[key], centre, dim=dims[0])
        posterior[name] = posterior[name] + sign * shift
    return posterior


def as_in_graph(posterior: xr.Dataset, model: Any) -> xr.Dataset:
    # What `pm.sample` or a variational fit drew from the graph needs no change.
    graph = model.backend.model
    complete = all(var.name in posterior for var in (*graph.free_RVs, *graph.deterministics))
    if complete and posterior.attrs.get("modeling_interface") != "bambi":
        return posterior
    return shift_intercepts(posterior, model, +1)


def from_bambi(
    tree: xr.DataTree, model: Any, var_name: str | None, draws: Draws, new_data: Any, seed: Any
) -> Ensemble:
    model = built(model)
    if new_data is not None:
        return _on_new_rows(group(tree, "posterior"), model, var_name, draws, new_data, seed)
    tree = tree.copy()
    tree["posterior"] = as_in_graph(group(tree, "posterior"), model)
    term = model.backend.response_component.response.term
    if (term.is_censored or term.is_truncated) and "log_likelihood" in tree.children:
        # Bambi computes this group as if the response had no bounds.
        del tree["log_likelihood"]
    return from_model(tree, model.backend.model, var_name, draws, seed)


def _on_new_rows(
    posterior: xr.Dataset, model: Any, var_name: str | None, draws: Draws, frame: Any, seed: Any
) -> Ensemble:
    """Bambi predicts the response's parameters, and builds its distribution from them."""
    from bambi.backend.terms import ResponseTerm

    frame, term = pd.DataFrame(frame), model.backend.response_component.response.term
    observed, has_targets = _response(model, term, frame)
    posterior = shift_intercepts(as_in_graph(posterior, model), model, -1)
    # Bambi takes the kind of trace that its generation of ArviZ makes.
    trace = pm.to_inference_data(prior={"_": np.zeros(1)}, model=pm.Model())
    trace["posterior"] = posterior
    model.predict(trace, data=frame, random_seed=_integer(seed))
    predicted = xr.Dataset(trace["posterior"].data_vars)
    response = ResponseTerm(term, model.family)
    with pm.Model(coords={"__obs__": frame.index.to_flat_index()}) as graph:
        keywords: dict[str, Any] = {"observed": observed, "dims": ("__obs__",)}
        backend = model.backend
        for name, part in (backend.constant_components | backend.distributional_components).items():
            key = part.component.alias or name
            if key in predicted:
                keywords[name] = pm.Flat(key, shape=predicted[key].shape[2:])
            else:
                keywords[name] = part.output
        if "threshold" in keywords:
            pm.Categorical(response.name, keywords["p"], observed=observed, dims="__obs__")
        else:
            response.build_distribution(keywords, SimpleNamespace(model=graph))
    predicted = predicted.drop_vars([name for name in predicted.coords if name not in draws.dims])
    tree = xr.DataTree.from_dict({"posterior": predicted})
    ensemble = from_model(tree, graph, var_name, draws, seed)
    return ensemble if has_targets else replace(ensemble, targets=None)


def _integer(seed: Any) -> int:
    return int(np.random.default_rng(seed).integers(2**31))


def _response(model: Any, term: Any, frame: pd.DataFrame) -> tuple[Any, bool]:
    """The new rows' outcomes as Bambi codes them, or stand-ins if the frame has none."""
    from bambi.utils import response_evaluate_new_data

    needed = [name for name in model.data.columns if name in term.term.var_names]
    absent = [name for name in needed if name not in frame]
    training = np.squeeze(term.data)
    if absent and training.ndim == 1:
        return np.full(len(frame), training[0]), False
    if absent:
        successes = [name for name in absent if np.array_equal(model.data[name], training[:, 0])]
        if absent != successes or term.is_censored:
            raise ValueError(f"`new_data` lacks {listed(absent)}, which the likelihood needs.")
        frame = frame.assign(**dict.fromkeys(absent, 0))
    if len(needed) == 1 and term.categorical:
        # Code the labels as the training rows are coded.
        codes = dict(zip(model.data[needed[0]].dropna(), training, strict=True))
        if unseen := set(frame[needed[0]]) - codes.keys():
            raise ValueError(f"The model has never seen {needed[0]} = {listed(unseen)}.")
        return np.array([codes[label] for label in frame[needed[0]]]), True
    values = np.asarray(response_evaluate_new_data(model, frame))
    return values.reshape(len(frame), *training.shape[1:]), not absent
