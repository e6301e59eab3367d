"""A PyMC model's members on rows that it was not fitted to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.from_model import find_observed, labelled, read_distribution
from pp_bvd.ensembles.labels import Draws
from pp_bvd.ensembles.model_data import as_in_model, row_axes, with_rows_aligned
from pp_bvd.ensembles.observations import line_up
from pp_bvd.ensembles.tables import Table
from pp_bvd.ensembles.traces import group, listed
from pp_bvd.expressions import Array
from pp_bvd.graphs import models
from pp_bvd.graphs.distributions import Distribution
from pp_bvd.graphs.lowering import ShapeMismatchError


def _tables(model: Any, name: str, new_data: Any, shapes: Mapping[str, Any]) -> dict[str, Table]:
    if not isinstance(new_data, Mapping | pd.DataFrame):
        raise TypeError(
            f"`new_data` must be a dict of values for `pm.Data`, not {type(new_data).__name__}."
        )
    unknown = [key for key in new_data if key not in shapes]
    # A frame may well have columns that the model does not use; in a dict that is a slip.
    if unknown and (isinstance(new_data, dict) or len(unknown) == len(list(new_data))):
        raise ValueError(
            f"The model has no `pm.Data` named {listed(unknown)}; it has "
            f"{listed(models.data_variables(model)) or 'none'}. Wrap what should change in "
            "`pm.Data`."
        )
    tables = {
        key: as_in_model(model, key, new_data[key], len(shapes[key]), [name])
        for key in filter(shapes.__contains__, new_data)
    }
    if not tables:
        raise ValueError("`new_data` is empty. Give new values for the model's `pm.Data`.")
    return tables


def _as_data(var: Any, table: Table) -> Array:
    """Training values that happen to be whole do not make the new ones so."""
    values = table.numbers()
    exact = var.dtype.startswith("float") or (values % 1 != 0).any()
    return values.astype(float if exact else bool if var.dtype == "bool" else int)


def _new_outcomes(model: Any, rv: Any, data: Mapping[Any, Array]) -> Array | None:
    sources = models.target_variables(model, rv)
    if not sources or not all(var in data for var in sources):
        return None
    # A cast to counts would turn a missing outcome into a number.
    raw, values = data[sources[0]], models.observed_values(model, rv, data).astype(float)
    return np.where(np.isnan(raw), np.nan, values) if raw.shape == values.shape else values


def _shape(distribution: Distribution, old: tuple[int, ...], count: int | None) -> tuple[int, ...]:
    """The shape that the outcomes would have, of which ``count`` is the number of rows."""
    wanted = old if count is None else (count, *old[1:])
    spanned = distribution.row_shape(wanted[len(old) - distribution.event_ndim :])
    if spanned and count is not None and spanned[0] not in (1, count):
        raise ShapeMismatchError(f"its parameters have shape {spanned}")
    rows = (n if n > 1 else m for n, m in zip(spanned, wanted, strict=False))
    return (*rows, *wanted[len(spanned) :])


def on_new_rows(
    tree: xr.DataTree, model: Any, var_name: str | None, draws: Draws, new_data: Any, seed: Any
) -> Ensemble:
    name, rv = find_observed(model, var_name)
    if rv.name != name:
        raise ValueError(
            f"{name!r} has missing values, which tie the model to its own rows. For `new_data`, "
            "pass the same model built on the complete rows."
        )
    variables, old = models.data_variables(model), models.observed_values(model, rv, {}).shape
    shapes = {key: var.get_value(borrow=True).shape for key, var in variables.items()} | {name: old}
    tables = _tables(model, name, new_data, shapes)
    used = {name, *models.data_names(model, rv)}
    along = row_axes(model, name, [key for key in tables if key in used], shapes)
    tables, count, labels = with_rows_aligned(tables, along)
    data = {var: _as_data(var, tables[key]) for key, var in variables.items() if key in tables}
    values = tables[name].numbers() if name in tables else _new_outcomes(model, rv, data)
    distribution = read_distribution(group(tree, "posterior"), model, rv, draws, data)
    try:
        shape = _shape(distribution, old, count) if values is None else values.shape
        targets = labelled(model, name, np.zeros(shape) if values is None else values)
        if shape and along:
            rows = pd.RangeIndex(shape[0])
            if labels is not None and len(labels) == shape[0]:
                rows = labels.to_flat_index().rename(None)
            targets = targets.assign_coords({targets.dims[0]: (targets.dims[0], rows)})
        ensemble = line_up(name, targets, distribution.event_ndim, draws, None)
        likelihood = distribution.likelihood(shape, ensemble.rows.index, seed)
    except ShapeMismatchError as error:
        cause = _cause(model, rv, old, data, str(error))
        raise ValueError(f"`new_data` does not fit {name!r}: {error}. {cause}") from None
    return replace(
        ensemble, likelihood=likelihood, targets=None if values is None else ensemble.targets
    )


def _cause(model: Any, rv: Any, old: tuple[int, ...], data: Mapping[Any, Array], error: str) -> str:
    broken = [var.name for var, value in data.items() if var.dtype[0] != value.dtype.kind == "f"]
    if "indices" in error and broken:
        return f"{listed(broken)} is an index, so it needs whole numbers."
    if "out of bounds" in error:
        return "The draws hold no effect for a group that the model was not fitted to."
    stale = models.arrays_of_length(model, rv, old[0], data) if old else []
    cause = f"These still have the {old[0]} training rows: {'; '.join(stale)}. " if stale else ""
    return f"{cause}Make each array that follows the rows a `pm.Data`, and give all new values."
