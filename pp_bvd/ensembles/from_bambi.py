"""Members from a Bambi model. Its traces and its PyMC graph do not share their conventions."""

import copy
import warnings
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.from_model import from_model
from pp_bvd.ensembles.labels import Draws, Rows
from pp_bvd.ensembles.observations import missing_note
from pp_bvd.ensembles.traces import group, listed
from pp_bvd.expressions import Array

_ROW = "__obs__"


def built(model: Any) -> Any:
    """The model with its PyMC graph, which is built on a copy if it has none yet."""
    if not model.built:
        model = copy.copy(model)
        model.build()
    return model


def as_distribution(prior: Any) -> Any:
    """PyMC's distribution for a ``bambi.Prior`` that names one. Anything else is left as it is."""
    if not type(prior).__module__.startswith("bambi.priors"):
        return prior
    family: Any = prior.dist or getattr(pm, prior.name, None)
    if not hasattr(family, "dist"):
        return prior
    return family.dist(**{key: as_distribution(value) for key, value in prior.args.items()})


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
    term = _response_term(model)
    if term.is_weighted:
        raise ValueError(
            f"{term.name!r} scales each row's log density, so that it no longer integrates to one. "
            "Pass the same Bambi model without `weighted`; the same trace fits it, and each row "
            "then counts once."
        )
    if new_data is not None:
        return _on_new_rows(group(tree, "posterior"), model, var_name, draws, new_data, seed)
    tree = tree.copy()
    tree["posterior"] = as_in_graph(group(tree, "posterior"), model)
    if (term.is_censored or term.is_truncated) and "log_likelihood" in tree.children:
        # Bambi computes this group as if the response had no bounds.
        del tree["log_likelihood"]
    return from_model(tree, model.backend.model, var_name, draws, seed)


def _response_term(model: Any) -> Any:
    return getattr(model, "response_term", None) or model.response_component.term


def _parts(model: Any) -> dict[str, Any]:
    return dict(model.backend.constant_components | model.backend.distributional_components)


def _on_new_rows(
    posterior: xr.Dataset, model: Any, var_name: str | None, draws: Draws, frame: Any, seed: Any
) -> Ensemble:
    """Bambi predicts the response's parameters, and builds its distribution from them."""
    from bambi.backend.terms import ResponseTerm

    term = _response_term(model)
    frame, has_targets, notes = _complete_rows(model, term, pd.DataFrame(frame))
    labels, count = frame.index.to_flat_index(), len(frame)
    # Bambi squeezes its arrays, which would take the only row's axis away.
    frame = frame.iloc[np.arange(max(count, 2)) % count].reset_index(drop=True)
    observed = _outcomes(term, frame)
    if unseen := _unseen_groups(model, frame):
        notes.append(f"Bambi draws the effects of groups that it was not fitted to: {unseen}.")
    predicted = _predicted(posterior, model, draws, frame, bool(unseen), seed)
    response = ResponseTerm(term, model.family)
    with pm.Model(coords={_ROW: range(len(frame))}) as graph:
        keywords: dict[str, Any] = {"observed": observed, "dims": (_ROW,)}
        for name, part in _parts(model).items():
            key = part.component.alias or name
            known = key not in predicted
            keywords[name] = part.output if known else pm.Flat(key, shape=predicted[key].shape[2:])
        if "threshold" in keywords:
            pm.Categorical(response.name, keywords["p"], observed=observed, dims=_ROW)
        else:
            response.build_distribution(keywords, SimpleNamespace(model=graph))
    tree = xr.DataTree.from_dict({"posterior": predicted})
    ensemble = from_model(tree, graph, var_name, Draws.of(predicted, ("chain", "draw")), seed)
    return replace(
        ensemble,
        draws=draws,
        rows=Rows.of(xr.DataArray(np.zeros(count), {_ROW: labels.rename(_ROW)}, _ROW)),
        targets=ensemble.targets if has_targets else None,
        notes=(*ensemble.notes, *notes),
    )


def _predicted(
    posterior: xr.Dataset, model: Any, draws: Draws, frame: pd.DataFrame, unseen: bool, seed: Any
) -> xr.Dataset:
    """The response's parameters, with the members as one chain: Bambi needs both dimensions."""
    posterior = shift_intercepts(as_in_graph(posterior, model), model, -1)
    posterior = posterior.drop_dims(_ROW, errors="ignore")
    flat = {}
    for name, array in posterior.data_vars.items():
        array = array.transpose(*draws.dims, ...)
        own = array.dims[len(draws.dims) :]
        values = array.values.reshape(1, draws.count, *array.shape[len(draws.dims) :])
        flat[name] = xr.DataArray(
            values, {d: array[d].values for d in own}, ("chain", "draw", *own)
        )
    # Bambi takes the kind of trace that its generation of ArviZ makes.
    trace = pm.to_inference_data(prior={"_": np.zeros(1)}, model=pm.Model())
    trace["posterior"] = xr.Dataset(flat, {"chain": [0], "draw": np.arange(draws.count)})
    integer = int(np.random.default_rng(seed).integers(2**31))
    with warnings.catch_warnings():
        # These are about Bambi's calls and ours, so users can do nothing about them.
        warnings.simplefilter("ignore", FutureWarning)
        options = {"sample_new_groups": True} if unseen else {}
        model.predict(trace, data=frame, random_seed=integer, **options)
    predicted = xr.Dataset(trace["posterior"].data_vars)
    return predicted.drop_vars(list(predicted.coords)).transpose("chain", "draw", _ROW, ...)


def _terms(model: Any, kind: str) -> list[Any]:
    parts = model.backend.distributional_components.values()
    return [term.term for part in parts for term in getattr(part.component, kind).values()]


def _unseen_groups(model: Any, frame: pd.DataFrame) -> str:
    names = {
        name for term in _terms(model, "group_specific_terms") for name in term.factor.var_names
    }
    new = {n: frame[n][~frame[n].isin(model.data[n])].unique() for n in sorted(names) if n in frame}
    return "; ".join(f"{name} = {listed(each)}" for name, each in new.items() if len(each))


def _columns_used(model: Any) -> list[str]:
    terms = (_response_term(model).term, *_terms(model, "terms"))
    used = {name for each in terms for name in each.var_names}
    return [name for name in model.data.columns if name in used]


def fitted_rows(model: Any) -> Array:
    """Which rows of its frame a model has. With ``dropna=True`` it leaves out incomplete ones."""
    return np.asarray(model.data[_columns_used(model)].notna().all(axis=1))


def _complete_rows(model: Any, term: Any, frame: pd.DataFrame) -> tuple[Any, bool, list[str]]:
    """The rows that have an outcome, or all rows with a stand-in for it if the frame has none."""
    (response,) = term.term.components
    needed = _columns_used(model)
    # In a call such as `p(successes, trials)`, the first argument is the outcome.
    first = next(iter(response.call.args), None) if hasattr(response, "call") else response
    outcome = getattr(first, "name", None)
    absent = [name for name in needed if name not in frame]
    optional = outcome in absent and not (
        term.is_censored or model.backend.model.observed_RVs[0].ndim > 1
    )
    if lacking := [name for name in absent if not (optional and name == outcome)]:
        raise ValueError(f"`new_data` lacks {listed(lacking)}, which the likelihood needs.")
    if optional:
        stand_in = 0 if response.kind == "proportion" else model.data[outcome].dropna().iloc[0]
        frame = frame.assign(**{str(outcome): stand_in})
    if not len(frame):
        raise ValueError("`new_data` has no rows.")
    rows = Rows.of(xr.DataArray(np.zeros(len(frame)), {_ROW: frame.index.to_numpy()}, _ROW))
    missing = frame[[name for name in needed if name in response.var_names]].isna().any(axis=1)
    if missing.all():
        raise ValueError("Every outcome in `new_data` is missing. Drop that column.")
    for name in needed:
        if (gaps := frame[name].isna() & ~missing).any():
            raise ValueError(f"{name!r} is missing for {rows.names(np.flatnonzero(gaps))}.")
    notes = [missing_note(rows, missing.to_numpy())] if missing.any() else []
    return frame[~missing.to_numpy()], not optional, notes


def _outcomes(term: Any, frame: pd.DataFrame) -> Array:
    """The rows' outcomes, coded and transformed as the training rows' were."""
    (response,) = term.term.components
    is_call = hasattr(response, "call")
    values = response.call.eval(frame, response.env) if is_call else frame[response.name]
    if response.kind == "proportion":
        return np.asarray(values.eval())
    if not term.categorical:
        return np.asarray(values, dtype=float)
    labels = [str(each) for each in getattr(values, "data", values)]
    levels = [str(each) for each in response.levels]
    if unseen := set(labels) - set(levels):
        raise ValueError(f"The model has never seen {response.name} = {listed(sorted(unseen))}.")
    if term.success is not None:
        return np.array([label == str(term.success) for label in labels], dtype=int)
    return pd.Index(levels).get_indexer(pd.Index(labels))
