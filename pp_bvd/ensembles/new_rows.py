"""A PyMC model's members on rows that it was not fitted to."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.from_model import find_observed, labelled, read_distribution
from pp_bvd.ensembles.labels import Draws, positions
from pp_bvd.ensembles.observations import line_up
from pp_bvd.ensembles.traces import group, listed
from pp_bvd.expressions import Array
from pp_bvd.graphs import models
from pp_bvd.graphs.lowering import ShapeMismatchError


def replaced_data(
    model: Any, name: str, rv: Any, new_data: Any
) -> tuple[dict[Any, Array], Array | None]:
    """The shared variables' new values, and the new outcomes if they are among them."""
    variables, given = models.data_variables(model), dict(new_data.items())
    direct = given.pop(name) if name in given and name not in variables else None
    if unknown := given.keys() - variables.keys():
        raise ValueError(
            f"The model has no `pm.Data` named {listed(unknown)}; it has "
            f"{listed(variables) or 'none'}. Wrap what should change in `pm.Data`."
        )
    series = [each for each in new_data.values() if isinstance(each, pd.Series | pd.DataFrame)]
    data = {}
    for key, value in ({name: direct} | given).items():
        if isinstance(value, pd.Series | pd.DataFrame) and len(value) == len(series[0]):
            at = positions(series[0].index, value.index, repr(key))
            value = value.iloc[at] if (at >= 0).all() else value
        if key == name and name not in variables:
            direct = None if value is None else np.asarray(value, dtype=float)
            continue
        var, value = variables[key], np.asarray(value)
        if value.ndim != var.ndim:
            raise ValueError(f"{key!r} needs {var.ndim} dimension(s), but has shape {value.shape}.")
        exact = var.dtype.startswith("float") or (value % 1 != 0).any()
        data[var] = value.astype(float if exact else var.dtype)
    sources = models.target_variables(model, rv)
    if direct is None and sources and all(var in data for var in sources):
        raw = data[sources[0]]
        direct = models.observed_values(model, rv, data).astype(float)
        direct = np.where(np.isnan(raw), np.nan, direct) if raw.shape == direct.shape else direct
    return data, direct


def on_new_rows(
    tree: xr.DataTree, model: Any, var_name: str | None, draws: Draws, new_data: Any, seed: Any
) -> Ensemble:
    name, rv = find_observed(model, var_name)
    posterior = group(tree, "posterior")
    new_data = dict(new_data.items())
    data, values = replaced_data(model, name, rv, new_data)
    if rv.name != name:
        raise ValueError(
            f"{name!r} has missing values, which tie the model to its own rows. For `new_data`, "
            "pass the same model built on the complete rows."
        )
    old = models.observed_values(model, rv, {}).shape
    lengths = [
        new
        for var, value in data.items()
        for was, new in zip(var.get_value(borrow=True).shape, value.shape, strict=True)
        if old and was == old[0]
    ]
    distribution = read_distribution(posterior, model, rv, draws, data)
    event_shape = old[len(old) - distribution.event_ndim :]
    try:
        if values is None:
            spanned = distribution.row_shape(event_shape)
            if not spanned and lengths:
                event_shape = (lengths[0], *event_shape[1:])
            elif lengths and spanned[0] not in (1, *lengths):
                raise ShapeMismatchError(f"its parameters have shape {spanned}")
            rest = [
                max(pair) for pair in zip(spanned, (*(lengths or old)[:1], *old[1:]), strict=False)
            ]
            shape = (*(n if n > 1 else m for n, m in zip(spanned, rest, strict=True)), *event_shape)
        elif values.ndim != len(old):
            raise ValueError(
                f"The new outcomes need {len(old)} dimension(s), not shape {values.shape}."
            )
        else:
            shape = values.shape
        targets = labelled(model, name, np.zeros(shape) if values is None else values, False)
        for each in new_data.values():
            if isinstance(each, pd.Series | pd.DataFrame) and len(each) == shape[0]:
                targets = targets.assign_coords(
                    {targets.dims[0]: each.index.to_flat_index().to_numpy()}
                )
                break
        ensemble = line_up(name, targets, distribution.event_ndim, draws, None)
        likelihood = distribution.likelihood(shape, ensemble.rows.index, seed)
    except ShapeMismatchError as error:
        stale = models.arrays_of_length(model, rv, old[0], data)
        cause = f"These still have the {old[0]} training rows: {'; '.join(stale)}." if stale else ""
        raise ValueError(
            f"`new_data` does not fit {name!r}: {error}. {cause} Make each array that follows the "
            "rows a `pm.Data`, and give all of them new values."
        ) from None
    return replace(
        ensemble, likelihood=likelihood, targets=None if values is None else ensemble.targets
    )
