"""Take plots' arguments as users hold them, and line them up with the rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.decomposing.decomposition import TERMS, Decomposition
from pp_bvd.io.traces import TraceLike, group, opened
from pp_bvd.labels.rows import Rows
from pp_bvd.plots.options import Coords
from pp_bvd.plots.style import shortened

if TYPE_CHECKING:
    from arviz_base.labels import BaseLabeller

# The observations, in one line. No user's dimension is likely to have this name.
ROW = "__row__"


def as_decomposition(result: Decomposition | TraceLike) -> tuple[Decomposition, xr.Dataset]:
    """The result, and the data that its trace holds, if a trace was given."""
    if isinstance(result, Decomposition):
        return result, xr.Dataset()
    with opened(result) as tree:
        return Decomposition.from_trace(tree), group(tree, "constant_data").compute()


def selected(rows: Rows, coords: Coords) -> Array:
    """The positions of the rows that ``coords`` picks."""
    if not coords:
        return np.arange(rows.count)
    numbered = rows.label(np.arange(rows.count))
    try:
        found = numbered.sel(coords).values.ravel()
    except KeyError, ValueError:
        raise ValueError(
            f"coords={dict(coords)!r} is not among the rows, along {listed(numbered.dims)}."
        ) from None
    if not np.isfinite(found).any():
        raise ValueError(f"coords={dict(coords)!r} selects no observation.")
    return found[np.isfinite(found)].astype(int)


def on_rows(values: Array, rows: Rows, chosen: Array) -> xr.DataArray:
    """Values of the chosen rows along one dimension, with all of the rows' coordinates."""
    at = {
        dim: xr.Variable(ROW, where[chosen])
        for dim, where in zip(rows.grid.dims, rows.index, strict=True)
    }
    names = [name for name in (*rows.grid.dims, *rows.grid.coords) if name != "panel"]
    coords = {
        name: rows.grid[name].variable.to_base_variable().isel(at, missing_dims="ignore")
        for name in names
    }
    return xr.DataArray(values, coords, [ROW])


def terms_by_row(result: Decomposition, coords: Coords) -> tuple[xr.Dataset, Rows, Array]:
    """The terms that have values, at the chosen rows; the scored rows; and which are chosen."""
    held = result.pointwise[[name for name, each in result.pointwise.items() if each.count()]]
    scored = held[[term for term in TERMS if term in held]].notnull().to_dataarray().any("variable")
    rows = Rows.of(scored).keep(scored.values.ravel())
    chosen = selected(rows, coords)
    terms = {name: (ROW, x.values.ravel()[rows.cells[chosen]]) for name, x in held.items()}
    return xr.Dataset(terms, on_rows(chosen, rows, chosen).coords), rows, chosen


def by_row(value: Any, rows: Rows, held: xr.Dataset, what: str) -> tuple[Array, str]:
    """One value for each row, and a name for them. ``value`` may name a coordinate or data."""
    if isinstance(value, str):
        named = {dim: rows.grid[dim] for dim in rows.grid.dims} | dict(rows.grid.coords)
        named = dict(held.data_vars) | named
        if value not in named:
            raise ValueError(f"{what}={value!r} is not among {listed(named, 20)}. Pass its values.")
        value = named[value]
    name = str(getattr(value, "name", None) or what)
    if isinstance(value, pd.Series):
        value = xr.DataArray(
            value.to_numpy(), {"_row": value.index.to_flat_index().to_numpy()}, name=name
        )
    elif not isinstance(value, xr.DataArray):
        value = xr.DataArray(np.asarray(value), name=name)
    # Rows whose outcome is missing were left out, but a covariate still has them.
    if value.ndim == 1 == rows.grid.ndim and value.size > rows.grid.size:
        value = value.rename({value.dims[0]: rows.grid.dims[0]})
        value = value.assign_coords({value.dims[0]: value.get_index(value.dims[0])})
    elif (
        value.ndim == 1
        and value.dims[0] not in rows.grid.dims
        and rows.grid.shape[:1] == value.shape
    ):
        rows_along = rows.grid.get_index(rows.grid.dims[0])
        if set(rows_along) != set(value.get_index(value.dims[0])):
            value = xr.DataArray(
                value.values, {rows.grid.dims[0]: rows_along.to_flat_index().to_numpy()}
            )
        value = value.rename({value.dims[0]: rows.grid.dims[0]})
    try:
        where = rows.locate(value, value.dims)
    except ValueError as error:
        raise ValueError(f"`{what}` needs one value for each observation. {error}") from None
    return np.broadcast_to(value.values[tuple(where[dim] for dim in value.dims)], rows.count), name


def of_scored(values: xr.DataArray, rows: Rows, event_ndim: int = 0) -> Array:
    """Undo ``rows.label``."""
    flat = values.values.reshape(-1, *values.shape[values.ndim - event_ndim :])
    return flat if len(flat) == rows.count else flat[rows.cells]


def stacked(tables: Sequence[ArrayLike], panels: Sequence[str]) -> xr.DataArray:
    """Each panel's (column, step) table, padded with NaN, as (column, panel, step)."""
    arrays = [np.asarray(each, dtype=float) for each in tables]
    found = np.full((len(arrays[0]), len(arrays), max(each.shape[1] for each in arrays)), np.nan)
    for k, each in enumerate(arrays):
        found[:, k, : each.shape[1]] = each
    return xr.DataArray(found, {"panel": list(panels)}, ["column", "panel", "step"])


def row_label(rows: Rows, position: int, labeller: "BaseLabeller") -> str:
    cell = np.unravel_index(rows.cells[position], rows.grid.shape)
    at = dict(zip(rows.grid.dims, map(int, cell), strict=True))
    labels = {dim: rows.grid.get_index(dim)[k] for dim, k in at.items()}
    return shortened(labeller.sel_to_str(labels, at), 60)
