"""Members from a Bambi model. Its traces and its PyMC graph do not share their conventions."""

import warnings
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array, Seed, spread_evenly
from pp_bvd.io.traces import group
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.rows import Rows
from pp_bvd.model import bambi_models
from pp_bvd.model.kinds import UserModel
from pp_bvd.model.variables import evaluate, stored_stand_ins
from pp_bvd.model.view import ModelView
from pp_bvd.sources.drawn import Drawn
from pp_bvd.sources.ensemble import Distributions, Ensemble
from pp_bvd.sources.from_model import from_model
from pp_bvd.sources.observations import missing_note
from pp_bvd.sources.request import Request

_ROW = "__obs__"
_DRAWS_AS_EVIDENCE, _ROWS_AS_EVIDENCE = 100, 24


def from_bambi(tree: xr.DataTree, view: ModelView, draws: Draws, request: Request) -> Ensemble:
    model: UserModel = view.bambi
    term = model.response_term
    if term.is_weighted:
        raise ValueError(
            f"{term.name!r} scales each row's log density, so that it no longer integrates to one. "
            "Pass the same Bambi model without `weighted`; the same trace fits it, and each row "
            "then counts once."
        )
    posterior = as_in_graph(group(tree, "posterior"), view, draws)
    if request.new_data is not None:
        _check_predictions(posterior, view, draws)
        return _on_new_rows(posterior, model, draws, request)
    tree = tree.copy()
    tree["posterior"] = posterior
    if (term.is_censored or term.is_truncated) and "log_likelihood" in tree.children:
        # Bambi computes this group as if the response had no bounds.
        del tree["log_likelihood"]
    return from_model(tree, view, draws, request)


def _some(posterior: xr.Dataset, draws: Draws, count: int) -> tuple[xr.Dataset, Draws]:
    """A few of the draws."""
    picks = {
        dim: spread_evenly(n, count if dim == draws.dims[-1] else 1)
        for dim, n in zip(draws.dims, draws.shape, strict=True)
    }
    some = posterior.isel(picks)
    return some, Draws.of(some, draws.dims)


def _scores(ensemble: Ensemble, rows: Array) -> Array:
    assert isinstance(ensemble.predictions, Distributions) and ensemble.targets
    likelihood = ensemble.predictions.likelihood
    with np.errstate(all="ignore"):
        return likelihood.family.logp(likelihood(rows), ensemble.targets(rows))


def _on_own_rows(posterior: xr.Dataset, view: ModelView, draws: Draws) -> Ensemble:
    return from_model(xr.DataTree.from_dict({"posterior": posterior}), view, draws, Request())


def as_in_graph(posterior: xr.Dataset, view: ModelView, draws: Draws) -> xr.Dataset:
    """Bambi shifts its intercepts after sampling, and `pm.sample` does not. Which made the trace?

    Bambi's mark proves it, but `az.thin` and others drop that. Then a stored mean shows it, or
    else the training rows, which shifted intercepts fit worse.
    """
    shifted = bambi_models.shift_intercepts(posterior, view.bambi, +1)
    if posterior.attrs.get("modeling_interface") == "bambi":
        return shifted
    readings, graph = (shifted, posterior), view.graph
    by_row = [x for x in graph.deterministics if x.name in posterior and _ROW in view.dims(x.name)]
    stored = [x for x in by_row if posterior.sizes[_ROW] == view.outcome(None).n_rows]
    gaps = np.zeros(2)
    for k, reading in enumerate(readings):
        some, few = _some(reading, draws, _DRAWS_AS_EVIDENCE)
        inputs = view.inputs_of(view.outcome(None).rv, stored_stand_ins(graph, some.data_vars, ()))
        values = {var: Drawn(view, var, some, few).member(0) for var in inputs}
        for var in set(stored) - set(inputs):
            own = Drawn(view, var, some, few).member(0)
            gaps[k] += np.abs(evaluate(var, values) - own).max() / (np.abs(own).max() + 1e-300)
    if gaps.min() < 1e-5 < gaps.max():
        return readings[gaps.argmin()]
    fits = (
        _on_own_rows(some, view, few)
        for some, few in (_some(x, draws, _DRAWS_AS_EVIDENCE) for x in readings)
    )
    totals = [np.nan_to_num(_scores(x, np.arange(x.rows.count)).sum(), nan=-np.inf) for x in fits]
    return readings[int(np.argmax(totals))]


def _check_predictions(posterior: xr.Dataset, view: ModelView, draws: Draws) -> None:
    """Bambi's predictions for some of its own rows have to be those of its graph."""
    model, (some, few) = view.bambi, _some(posterior, draws, 2)
    assert model
    frame = model.data[bambi_models.fitted_rows(model)]
    rows = spread_evenly(len(frame), _ROWS_AS_EVIDENCE)
    way_out = (
        "It does so with several offsets, or an offset before an HSGP term. Add the offsets up in "
        "one column, and put that term last in the formula; the same trace fits that model."
    )
    try:
        predicted = _on_new_rows(some, model, few, Request(new_data=frame.iloc[rows]))
    except (ValueError, IndexError) as error:
        if len(bambi_models.terms(model, "offset_terms")):
            raise ValueError(f"Bambi fails to predict its own rows ({error}). {way_out}") from None
        raise
    ours, theirs = (
        _scores(_on_own_rows(some, view, few), rows),
        _scores(predicted, np.arange(len(rows))),
    )
    if not np.allclose(ours, theirs, 1e-4, 1e-4):
        raise ValueError(f"Bambi predicts its own rows wrongly, and so would new ones. {way_out}")


def _on_new_rows(
    posterior: xr.Dataset, model: UserModel, draws: Draws, request: Request
) -> Ensemble:
    """Bambi predicts the response's parameters, and builds its distribution from them."""
    from bambi.backend.terms import ResponseTerm

    term = model.response_term
    frame, has_targets, notes = _complete_rows(model, term, pd.DataFrame(request.new_data))
    labels, count = frame.index.to_flat_index(), len(frame)
    # Bambi squeezes its arrays, which would take the only row's axis away.
    frame = frame.iloc[np.arange(max(count, 2)) % count].reset_index(drop=True)
    observed = _outcomes(term, frame)
    if unseen := _unseen_groups(model, frame):
        notes.append(f"Bambi draws the effects of groups that it was not fitted to: {unseen}.")
    predicted = _predicted(posterior, model, draws, frame, bool(unseen), request.seed)
    response = ResponseTerm(term, model.family)
    with pm.Model(coords={_ROW: range(len(frame))}) as graph:
        keywords: dict[str, Any] = {"observed": observed, "dims": (_ROW,)}
        for name, part in bambi_models.parts(model).items():
            key = part.component.alias or name
            known = key not in predicted
            keywords[name] = part.output if known else pm.Flat(key, shape=predicted[key].shape[2:])
        if "threshold" in keywords:
            pm.Categorical(response.name, keywords["p"], observed=observed, dims=_ROW)
        else:
            response.build_distribution(keywords, SimpleNamespace(model=graph))
    tree = xr.DataTree.from_dict({"posterior": predicted})
    ensemble = from_model(
        tree,
        ModelView(graph, request.compile_kwargs),
        Draws.of(predicted, ("chain", "draw")),
        request,
    )
    return replace(
        ensemble,
        draws=draws,
        rows=Rows.of(xr.DataArray(np.zeros(count), {_ROW: labels.rename(_ROW)}, _ROW)),
        targets=ensemble.targets if has_targets else None,
        notes=(*ensemble.notes, *notes),
    )


def _predicted(
    posterior: xr.Dataset,
    model: UserModel,
    draws: Draws,
    frame: pd.DataFrame,
    unseen: bool,
    seed: Seed,
) -> xr.Dataset:
    """The response's parameters, with the members as one chain: Bambi needs both dimensions."""
    posterior = bambi_models.shift_intercepts(posterior, model, -1)
    posterior = posterior.drop_dims(_ROW, errors="ignore")
    flat = {}
    for name, array in posterior.data_vars.items():
        array = array.transpose(*draws.dims, ...)
        own = array.dims[len(draws.dims) :]
        values = array.values.reshape(1, draws.count, *array.shape[len(draws.dims) :])
        flat[name] = xr.DataArray(
            values, {d: array[d].values for d in own}, ("chain", "draw", *own)
        )
    trace = xr.DataTree()
    trace["posterior"] = xr.Dataset(flat, {"chain": [0], "draw": np.arange(draws.count)})
    integer = int(np.random.default_rng(seed).integers(2**31))
    with warnings.catch_warnings():
        # These are about Bambi's calls and ours, so users can do nothing about them.
        warnings.simplefilter("ignore", FutureWarning)
        options = {"sample_new_groups": True} if unseen else {}
        try:
            model.predict(trace, data=frame, random_seed=integer, **options)
        except MemoryError as error:
            raise MemoryError(
                f"Bambi predicts all {len(frame):,} new rows for all {draws.count:,} draws at once "
                f"({error}). Pass `new_data` in parts, or thin the trace."
            ) from None
    predicted = xr.Dataset(trace["posterior"].data_vars)
    return predicted.drop_vars(list(predicted.coords)).transpose("chain", "draw", _ROW, ...)


def _unseen_groups(model: UserModel, frame: pd.DataFrame) -> str:
    names = {
        name
        for term in bambi_models.terms(model, "group_specific_terms")
        for name in term.factor.var_names
    }
    new = {n: frame[n][~frame[n].isin(model.data[n])].unique() for n in sorted(names) if n in frame}
    return "; ".join(f"{name} = {listed(each)}" for name, each in new.items() if len(each))


def _complete_rows(
    model: UserModel, term: Any, frame: pd.DataFrame
) -> tuple[pd.DataFrame, bool, list[str]]:
    """The rows that have an outcome, or all rows with a stand-in for it if the frame has none."""
    (response,) = term.term.components
    needed = bambi_models.columns_used(model)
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
