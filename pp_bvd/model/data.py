"""Values that users give for a model's variables, put in the model's order."""

from collections.abc import Collection, Mapping

import pandas as pd

from pp_bvd.labels.tables import Table
from pp_bvd.model.view import ModelView

type Shapes = Mapping[str, tuple[int, ...]]


def in_model_order(
    view: ModelView, key: str, value: object, ndim: int, outcomes: Collection[str]
) -> Table:
    """With its axes, and labels other than those of the outcomes' rows, in the model's order."""
    table, dims = Table.of(key, value), view.dims(key)
    if table.values.shape[1:] == (1,) and ndim == 1:
        table = table.axes(0)
    if table.values.ndim != ndim:
        raise ValueError(f"{key!r} needs {ndim} dimension(s), but has shape {table.values.shape}.")
    table, row_dims = table.ordered_as(dims), [_row_dim(view, name) for name in outcomes]
    for axis, dim in enumerate(dims):
        labels, own = view.graph.coords.get(dim), table.labels[axis]
        if dim not in row_dims and own is not None and own.isin(labels or ()).any():
            table = table.at(axis, labels, dim)
    return table


def _row_dim(view: ModelView, name: str) -> str | None:
    return next(iter(view.dims(name)), None)


def row_axes(view: ModelView, name: str, keys: Collection[str], shapes: Shapes) -> dict[str, int]:
    """Each array's axis that follows the outcome's rows, by its name or else by its length."""
    row_dim, axes = _row_dim(view, name), {}
    for key in keys:
        dims = view.dims(key)
        if row_dim and dims and all(dims):
            follows = [dim == row_dim for dim in dims]
        else:
            follows = [(n,) == shapes[name][:1] for n in shapes[key]]
        if any(follows):
            axes[key] = follows.index(True)
    return axes


def with_rows_aligned(
    tables: Mapping[str, Table], axes: Mapping[str, int]
) -> tuple[dict[str, Table], int | None, pd.Index | None]:
    """The tables with their rows in one order, and those rows' number and labels."""
    counts = {key: tables[key].values.shape[axis] for key, axis in axes.items()}
    count = next(iter(counts.values()), None)
    if 1 in counts.values() and len(set(counts.values())) > 1:
        raise ValueError(f"One array does not fit the others: their numbers of rows are {counts}.")
    alike = {key: axis for key, axis in axes.items() if counts[key] == count}
    every = (tables[key].labels[axis] for key, axis in alike.items())
    labels = next((each for each in every if each is not None), None)
    aligned = {key: tables[key].at(axis, labels) for key, axis in alike.items()}
    return {**tables, **aligned}, count, labels
