"""A PyMC model's members on rows that it was not fitted to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.graphs.rewriting import ShapeMismatchError, is_float
from pp_bvd.io.traces import group
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.tables import Table
from pp_bvd.model.data import Shapes, in_model_order, row_axes, with_rows_aligned
from pp_bvd.model.distribution import Distribution, Scope
from pp_bvd.model.structure import parameters_of, parents
from pp_bvd.model.variables import (
    arrays_of_length,
    data_names,
    evaluate,
    is_index,
    observed_values,
    shape_of,
    target_variables,
)
from pp_bvd.model.view import ModelView, Outcome
from pp_bvd.sources.drawn import DrawnDistribution
from pp_bvd.sources.ensemble import Distributions, Ensemble
from pp_bvd.sources.observations import line_up
from pp_bvd.sources.request import NewData, Request


def _tables(view: ModelView, name: str, new_data: NewData, shapes: Shapes) -> dict[str, Table]:
    if not isinstance(new_data, Mapping | pd.DataFrame):
        raise TypeError(
            f"`new_data` must be a dict of values for `pm.Data`, not {type(new_data).__name__}."
        )
    unknown = [key for key in new_data if key not in shapes]
    # A frame may well have columns that the model does not use; in a dict that is a slip.
    if unknown and (isinstance(new_data, dict) or len(unknown) == len(list(new_data))):
        raise ValueError(
            f"The model has no `pm.Data` named {listed(unknown)}; it has "
            f"{listed(view.data) or 'none'}. Wrap what should change in "
            "`pm.Data`."
        )
    tables = {
        key: in_model_order(view, key, new_data[key], len(shapes[key]), [name])
        for key in filter(shapes.__contains__, new_data)
    }
    if not tables:
        raise ValueError("`new_data` is empty. Give new values for the model's `pm.Data`.")
    return tables


def _as_data(var: Variable, table: Table) -> Array:
    """Training values that happen to be whole do not make the new ones so."""
    values = table.numbers()
    exact = var.dtype.startswith("float") or (values % 1 != 0).any()
    return values.astype(float if exact else bool if var.dtype == "bool" else int)


def _new_outcomes(model: pm.Model, rv: Variable, data: Mapping[Variable, Array]) -> Array | None:
    sources = target_variables(model, rv)
    if not sources or not all(var in data for var in sources):
        return None
    # A cast to counts would turn a missing outcome into a number.
    raw, values = data[sources[0]], observed_values(model, rv, data).astype(float)
    return np.where(np.isnan(raw), np.nan, values) if raw.shape == values.shape else values


def _shape(distribution: Distribution, old: tuple[int, ...], count: int | None) -> tuple[int, ...]:
    """The shape that the outcomes would have, of which ``count`` is the number of rows."""
    wanted = old if count is None else (count, *old[1:])
    spanned = distribution.row_shape(wanted[len(old) - distribution.event_ndim :])
    if spanned and count is not None and spanned[0] not in (1, count):
        raise ShapeMismatchError(f"its parameters have shape {spanned}")
    rows = (n if n > 1 else m for n, m in zip(spanned, wanted, strict=False))
    return (*rows, *wanted[len(spanned) :])


def on_new_rows(tree: xr.DataTree, view: ModelView, draws: Draws, request: Request) -> Ensemble:
    outcome, model = view.outcome(request.var_name), view.graph
    name, rv, variables, old = outcome.name, outcome.rv, view.data, outcome.values.shape
    assert request.new_data is not None
    if rv.name != name:
        raise ValueError(
            f"{name!r} has missing values, which tie the model to its own rows. For `new_data`, "
            "pass the same model built on the complete rows."
        )
    shapes = {key: var.get_value(borrow=True).shape for key, var in variables.items()} | {name: old}
    tables = _tables(view, name, request.new_data, shapes)
    used = {name, *data_names(model, rv)}
    along = row_axes(view, name, [key for key in tables if key in used], shapes)
    tables, count, labels = with_rows_aligned(tables, along)
    data = {var: _as_data(var, tables[key]) for key, var in variables.items() if key in tables}
    values = tables[name].numbers() if name in tables else _new_outcomes(model, rv, data)
    _refuse_fractional_indices(rv, data)
    try:
        # A series' steps follow from the outcomes before them.
        steps = None if values is None or request.joint else outcome.steps
        if steps and values is not None and not target_variables(model, rv):
            data[model.rvs_to_values[rv]] = values
        scored = steps.rv if steps else outcome.distribution
        drawn = DrawnDistribution(view, scored, group(tree, "posterior"), draws, data)
        distribution = drawn.distribution
        shape = _shape(distribution, old, count) if values is None else values.shape
        targets = view.labelled(
            name, np.resize(outcome.values, shape) if values is None else values
        )
        if shape and along:
            rows = pd.RangeIndex(shape[0])
            if labels is not None and len(labels) == shape[0]:
                rows = labels.to_flat_index().rename(None)
            targets = targets.assign_coords({targets.dims[0]: (targets.dims[0], rows)})
        observations = line_up(
            name,
            targets,
            distribution.event_ndim,
            draws,
            None,
            given=steps.given(shape) if steps else None,
        )
        likelihood = drawn.likelihood(
            Scope(targets.values, observations.rows.index, request.with_mean), request.seed
        )
    except ShapeMismatchError as error:
        cause = _cause(model, rv, old, data, error)
        raise ValueError(f"`new_data` does not fit {name!r}: {error}. {cause}") from None
    moved = {variables[key]: axis for key, axis in along.items() if key in variables}
    if shape == old:
        _refuse_values_by_row(view, outcome, drawn, data, moved)
    observations = replace(observations, targets=None) if values is None else observations
    return observations.predicted_by(Distributions(likelihood))


def _refuse_values_by_row(
    view: ModelView,
    outcome: Outcome,
    drawn: DrawnDistribution,
    data: Mapping[Variable, Array],
    axes: Mapping[Variable, int],
) -> None:
    """A latent process holds a value for each training row, whatever the new rows are.

    It shows when the new rows are shuffled, and their predictions do not move along with them.
    """
    sources, n_rows = target_variables(view.graph, outcome.rv), outcome.n_rows
    changed = [x for x in axes if x not in sources and not np.array_equal(data[x], x.get_value())]
    suspects = [var.name for var, each in drawn.inputs.items() if n_rows in each.member(0).shape]
    if not changed or not suspects or not outcome.values.ndim or n_rows < 2:
        return
    values = {var: each.member(0) for var, each in drawn.inputs.items()}
    order = np.roll(np.arange(n_rows), 1)

    def predictions(rows: Array) -> Iterator[Array]:
        given = values | {x: a.take(rows, axes[x]) if x in axes else a for x, a in data.items()}
        given |= {rv: observed_values(view.graph, rv, given) for rv in view.graph.observed_RVs}
        for var in parameters_of(outcome.distribution, view.graph):
            if (found := evaluate(var, given)).shape[:1] == (n_rows,):
                yield found

    pairs = zip(predictions(np.arange(n_rows)), predictions(order), strict=True)
    if not all(np.allclose(before[order], after, equal_nan=True) for before, after in pairs):
        raise ValueError(_latent(suspects))


def _refuse_fractional_indices(rv: Variable, data: Mapping[Variable, Array]) -> None:
    fractional = [var for var, x in data.items() if not is_float(var) and x.dtype.kind == "f"]
    if broken := [var.name for var in fractional if is_index(var, [rv])]:
        raise ValueError(f"{listed(broken)} is an index, so it needs whole numbers.")


def _cause(
    model: pm.Model,
    rv: Variable,
    old: tuple[int, ...],
    data: Mapping[Variable, Array],
    error: Exception,
) -> str:
    if isinstance(error.__cause__, IndexError):
        return "The draws hold no effect for a group that the model was not fitted to."
    stale = arrays_of_length(model, rv, old[0], data) if old else []
    cause = f"These still have the {old[0]} training rows: {'; '.join(stale)}. " if stale else ""
    advice = "Make each array that follows the rows a `pm.Data`, and give all new values."
    by_row = [
        x.name for x in parents(rv.owner.inputs, model.free_RVs) if old[:1] == shape_of(x)[:1] != ()
    ]
    return f"{cause}{advice}" + (
        f" Or else {_latent(sorted(by_row))}" if by_row and not stale else ""
    )


def _latent(names: Sequence[str]) -> str:
    return (
        f"{listed(names)} holds one value for each training row, which says nothing of new rows. "
        "Predict their parameters first (`gp.conditional`, or `sample_posterior_predictive` for "
        "BART) and pass those as `family` and `params`, or use `pm.gp.HSGP`."
    )
