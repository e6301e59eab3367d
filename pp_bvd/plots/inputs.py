"""Take plots' arguments as users hold them, and line them up with the rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.decomposing.decomposition import Decomposition
from pp_bvd.io.traces import as_tree, group
from pp_bvd.labels.rows import Rows


def as_decomposition(result: Any) -> tuple[Decomposition, xr.Dataset]:
    """The result, and the data that its trace holds, if a trace was given."""
    if isinstance(result, Decomposition):
        return result, xr.Dataset()
    return Decomposition.from_trace(result), group(as_tree(result), "constant_data")


def selected(rows: Rows, coords: Mapping[str, Any] | None) -> Array:
    """The positions of the rows that ``coords`` picks."""
    if not coords:
        return np.arange(rows.count)
    numbered = rows.label(np.arange(rows.count))
    try:
        found = numbered.sel(coords).values.ravel()
    except (KeyError, ValueError):
        raise ValueError(
            f"coords={dict(coords)!r} is not among the rows, along {listed(numbered.dims)}."
        ) from None
    if not np.isfinite(found).any():
        raise ValueError(f"coords={dict(coords)!r} selects no observation.")
    return found[np.isfinite(found)].astype(int)


def scored_rows(result: Decomposition) -> Rows:
    variance = result.pointwise["variance"]
    return Rows.of(variance).keep(variance.notnull().values.ravel())


def flat(result: Decomposition, term: str, rows: Rows) -> Array:
    return np.asarray(result.pointwise[term].values.ravel()[rows.cells])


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


def row_label(rows: Rows, position: int, labeller: Any) -> str:
    from arviz_base.labels import BaseLabeller

    cell = np.unravel_index(rows.cells[position], rows.grid.shape)
    at = dict(zip(rows.grid.dims, map(int, cell), strict=True))
    labels = {dim: rows.grid.get_index(dim)[k] for dim, k in at.items()}
    return str((labeller or BaseLabeller()).sel_to_str(labels, at))


def thinned(x: Array, y: Array, cells: int = 250) -> Array:
    """Points that together look like all of them: one for each cell of a fine grid."""
    usable = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(usable) <= 5000:
        return usable
    column, line = (
        ((v - v.min()) / (np.ptp(v) or 1) * cells).astype(int) for v in (x[usable], y[usable])
    )
    return usable[np.unique(column * (cells + 1) + line, return_index=True)[1]]


def binned(x: Array, columns: Array, most: int = 20) -> Array:
    """The means of ``columns`` within bins of ``x`` that hold equally many rows."""
    usable = np.isfinite(columns).all(1)
    x, bins = x[usable], int(np.clip(usable.sum() // 15, 2, most))
    key = x if len(np.unique(x)) <= most else pd.qcut(x, bins, False, duplicates="drop")
    return np.asarray(pd.DataFrame(columns[usable]).groupby(key).mean())


def dot_style(count: int) -> dict[str, float]:
    """Smaller and fainter, the more there are."""
    crowd = float(np.clip(np.log10(max(count, 1)) - 1, 0, 3))
    return {"diameter": 6.5 - 1.4 * crowd, "alpha": 0.9 - 0.17 * crowd, "width": 0}
