"""Members from a PyMC model and its draws."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.labels import Draws, Rows, positions
from pp_bvd.ensembles.observations import line_up, relabelled
from pp_bvd.ensembles.stored import own_dims, read, rounding
from pp_bvd.ensembles.traces import choose_outcome, group, listed
from pp_bvd.expressions import Array, Expr, Index
from pp_bvd.graphs import models
from pp_bvd.graphs.distributions import Distribution, Input
from pp_bvd.graphs.lowering import ShapeMismatchError

_ADVICE = (
    "Either this is not the model that made the trace, or its data changed since sampling. "
    "Restore them, and pass other rows as `new_data`."
)


def find_observed(model: Any, var_name: str | None) -> tuple[str, Any]:
    names = models.outcome_names(model)
    if not names:
        raise ValueError(
            "The model has no observed variable. A `pm.Potential` is not a distribution of the "
            "outcome, so it has no variance: write it as a `pm.CustomDist` with `observed=`."
        )
    original = next((name for name, rv in names.items() if rv.name == var_name), var_name)
    name = choose_outcome(original, names, "The model")
    return name, names[name]


def from_model(
    tree: xr.DataTree, model: Any, var_name: str | None, draws: Draws, seed: Any
) -> Ensemble:
    name, rv = find_observed(model, var_name)
    posterior = group(tree, "posterior")
    models.refuse_minibatches(rv)
    _check_data(tree, model, rv)
    logs, gaps = group(tree, "log_likelihood"), models.values_with_gaps(model, rv)
    log_likelihood = logs.get(rv.name)
    if log_likelihood is None and len(logs.data_vars) == 1 == len(model.observed_RVs):
        (log_likelihood,) = logs.data_vars.values()
    if gaps is not None and models.is_partial(rv):
        # PyMC's group holds the imputed cells too, so it cannot vouch for the observed ones.
        targets, log_likelihood = labelled(model, name, gaps), None
    else:
        targets = labelled(model, rv.name, models.observed_values(model, rv, {}))
    shared = draws if log_likelihood is None else draws.shared_with(log_likelihood)
    distribution = read_distribution(posterior, model, rv, shared, {})
    ensemble = line_up(name, targets, distribution.event_ndim, draws, log_likelihood, _ADVICE)
    try:
        likelihood = distribution.likelihood(targets.shape, ensemble.rows.index, seed)
    except ShapeMismatchError as error:
        raise ValueError(f"The trace does not fit {name!r}: {error}. {_ADVICE}") from None
    notes = [*ensemble.notes]
    if model.potentials:
        left_out = listed(each.name for each in model.potentials)
        notes.append(f"Potentials are not part of any observation's loss: {left_out}.")
    if models.censored_by_outcome(distribution, targets.values):
        notes.append(
            "The censoring bounds are set from the outcomes, so the variance depends on them."
        )
    if not ensemble.rows.grid.ndim and targets.ndim:
        notes.append(f"The {targets.size:,} values are scored jointly, as one observation.")
    digits = max(
        [
            ensemble.rounding,
            *(rounding(posterior[v.name]) for v in model.free_RVs if v.name in posterior),
        ]
    )
    ensemble = replace(ensemble, likelihood=likelihood, notes=tuple(notes), rounding=digits)
    if gaps is not None and not models.is_partial(rv):
        whole = Rows.of(labelled(model, name, gaps), distribution.event_ndim)
        return relabelled(
            ensemble, name, whole, np.asarray(np.isnan(gaps).reshape(whole.count, -1).any(1))
        )
    return ensemble


def labelled(model: Any, name: str, values: Array) -> xr.DataArray:
    """Values of a model's variable, under the dims and coords that a trace would give them."""
    named = model.named_vars_to_dims.get(name) or ()
    dims = [
        named[axis] if axis < len(named) and named[axis] else f"{name}_dim_{axis}"
        for axis in range(values.ndim)
    ]
    coords = {}
    for dim, length in zip(dims, values.shape, strict=True):
        labels = model.coords.get(dim)
        known = labels is not None and len(labels) == length
        coords[dim] = pd.Index(labels, tupleize_cols=False) if known else np.arange(length)
    return xr.DataArray(values, coords, dims, name=name)


def read_distribution(
    posterior: xr.Dataset, model: Any, rv: Any, draws: Draws, data: Mapping[Any, Array]
) -> Distribution:
    stand_ins = models.stored_stand_ins(model, posterior.data_vars, data)
    reader = partial(_input, posterior, model, draws)
    return models.distribution_of(model, rv, reader, draws.count, data, stand_ins)


def _input(posterior: xr.Dataset, model: Any, draws: Draws, var: Any) -> Input:
    if var.name not in posterior:
        raise ValueError(
            f"The likelihood needs {var.name!r}, which is not among the trace's draws "
            f"({listed(posterior.data_vars)}). Is this the model that made the trace?"
        )
    array, order = as_in_model(posterior[var.name], model, draws, var)
    dims = own_dims(array, draws)

    def source(index: Index) -> Expr:
        picked = zip(dims, index, strict=True)
        kept = {dim: order[dim] for dim, at in picked if at is None and dim in order}
        where = {
            dim: order[dim][at] if dim in order else at
            for dim, at in zip(dims, index, strict=True)
            if at is not None
        }
        return read(array.isel(kept) if kept else array, draws, where)

    def of_member(member: int) -> Array:
        at = dict(zip(draws.dims, np.unravel_index(member, draws.shape), strict=True))
        return np.asarray(draws.align(array).isel(at | order).values)

    return Input(source, of_member)


def as_in_model(
    array: xr.DataArray, model: Any, draws: Draws, var: Any
) -> tuple[xr.DataArray, dict[Any, Array]]:
    """The array with the model's order of dims, and where the model's labels are along them."""
    dims = own_dims(array, draws)
    named = [dim for dim in model.named_vars_to_dims.get(var.name) or () if dim]
    if len(dims) < var.ndim and set(var.type.shape[: var.ndim - len(dims)]) <= {1, None}:
        array = array.expand_dims([f"{var.name}_unit_{k}" for k in range(var.ndim - len(dims))])
    elif set(named) == set(dims) and named != dims:
        array, dims = array.transpose(..., *named), named
    dims = own_dims(array, draws)
    shape = tuple(array.sizes[dim] for dim in dims)
    if len(shape) != var.ndim or any(
        n not in (None, m) for n, m in zip(var.type.shape, shape, strict=True)
    ):
        raise ValueError(
            f"{var.name!r} has shape {shape} in the trace and {var.type.shape} in the model. "
            f"{_ADVICE}"
        )
    order = {}
    for dim, own in zip(dims, named if len(named) == len(dims) else dims, strict=True):
        labels = model.coords.get(own) if own in named else None
        length = models.dim_length(model, own) if own in named else array.sizes[dim]
        if length != array.sizes[dim] and (labels is None or own != dim):
            raise ValueError(
                f"{var.name!r} has shape {shape} in the trace, but {own!r} has length {length} "
                f"in the model. {_ADVICE}"
            )
        wanted = pd.Index(range(length) if labels is None else labels, tupleize_cols=False)
        at = positions(wanted, array.get_index(dim), f"{dim!r} in {var.name!r}")
        if (at < 0).any():
            raise ValueError(
                f"{var.name!r} has no draws for {dim} = {listed(wanted[at < 0])}. {_ADVICE}"
            )
        if not np.array_equal(at, np.arange(array.sizes[dim])):
            order[dim] = at
    return array, order


def _check_data(tree: xr.DataTree, model: Any, rv: Any) -> None:
    """A trace records the data that it was fitted to, even if it has no log-likelihood."""
    variables = models.data_variables(model)
    current = {
        name: variables[name].get_value(borrow=True) for name in models.data_names(model, rv)
    }
    for each in models.outcomes_behind(model, rv):
        current[each.name] = models.observed_values(model, each, {})
    for recorded in (group(tree, "observed_data"), group(tree, "constant_data")):
        for name in current.keys() & recorded.data_vars.keys():
            now, then = labelled(model, name, np.atleast_1d(current[name])), recorded[name]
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
            fewer = now.size < then.size or not shared.any()
            if fewer or not np.allclose(before, after, rtol=1e-5, atol=0, equal_nan=True):
                raise ValueError(f"{name!r} differs between the model and the trace. {_ADVICE}")
