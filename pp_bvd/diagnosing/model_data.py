"""What a model knows of its rows, under names that its author would recognise."""

from collections.abc import Iterator

import numpy as np
import pymc as pm
import xarray as xr
from pymc.distributions.truncated import TruncatedRV
from pytensor import scalar as ps
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.subtensor import AdvancedSubtensor

from pp_bvd.arrays import Array
from pp_bvd.diagnosing.covariates import Column, columns_of_array
from pp_bvd.graphs.rewriting import is_dense, made_by
from pp_bvd.model import bambi_models
from pp_bvd.model.rows import indices
from pp_bvd.model.structure import parameters_of, parents
from pp_bvd.model.variables import target_variables
from pp_bvd.model.view import ModelView, Outcome
from pp_bvd.sources.ensemble import Ensemble


def model_columns(view: ModelView, ensemble: Ensemble) -> Iterator[Column]:
    """The best names come first."""
    outcome, lines = view.outcome(ensemble.var_name), ensemble.rows.index[0]
    by_index = indices(view, outcome)
    if view.bambi:
        frame = view.bambi.data[bambi_models.fitted_rows(view.bambi)]
        response = view.bambi.response_term.term.var_names
        for name, column in frame.items():
            if name not in response:
                are_labels = name in by_index or column.dtype.name == "category"
                yield str(name), column.to_numpy()[lines], are_labels
        return
    # A dim's name, which comes last, has the labels that the user knows.
    for name, labels in reversed(by_index.items()):
        yield name, labels[lines], True
    hidden = _outcomes_and_bounds(view, outcome)
    for name, var in view.data.items():
        if var not in hidden and isinstance(values := var.get_value(borrow=True), np.ndarray):
            array = view.labelled(name, values)
            yield from columns_of_array(array, ensemble)
            yield from _of_groups(array, by_index, lines)
    yield from _unnamed(view, outcome, ensemble)


def _outcomes_and_bounds(view: ModelView, outcome: Outcome) -> set[Variable]:
    """Bounds for censoring are often set from the outcomes."""
    graph, rv = view.graph, outcome.distribution
    hidden = {var for each in graph.observed_RVs for var in target_variables(graph, each)}
    if isinstance(rv.owner.op, pm.Censored.rv_type | TruncatedRV):
        hidden |= set(ancestors(rv.owner.inputs[-2:]))
    return hidden - set(ancestors(parameters_of(rv, graph), blockers=graph.basic_RVs))


def _of_groups(array: xr.DataArray, by_index: dict[str, Array], lines: Array) -> Iterator[Column]:
    """Data with a value for each group, such as a county's uranium."""
    if array.ndim != 1:
        return
    index, labels = array.get_index(array.dims[0]), by_index.get(str(array.dims[0]))
    # Without dims, the one index that counts just so many groups is the one.
    codes = [x for x in by_index.values() if x.dtype.kind in "iu" and x.max() + 1 == len(index)]
    if labels is not None and index.is_unique:
        yield str(array.name), array.values[index.get_indexer(labels[lines])], False
    elif len(codes) == 1 and len(index) != len(codes[0]):
        yield str(array.name), array.values[codes[0][lines]], False


def _unnamed(view: ModelView, outcome: Outcome, ensemble: Ensemble) -> Iterator[Column]:
    """Plain NumPy arrays have no names, so each is called after the coefficient that it meets."""
    graph, grid = view.graph, ensemble.rows.grid
    named = {*graph.free_RVs, *graph.deterministics}
    roots = parameters_of(outcome.distribution, graph)
    taken: list[str] = []
    for node in toposort(roots, blockers=graph.basic_RVs):
        partners = sorted(parents(node.inputs, named), key=lambda var: (-var.ndim, var.name))
        fixed = [x for x in node.inputs if not parents([x], graph.basic_RVs)] if partners else []
        for var in ancestors(fixed):
            if not (isinstance(var, Constant) and is_dense(var) and var.ndim):
                continue
            values, partner = np.asarray(var.data), partners[0].name
            is_index = isinstance(node.op, AdvancedSubtensor)
            name = f"the {'index' if is_index else 'data'} of {partner}"
            name = var.name or ("the offset" if made_by(node.outputs[0], ps.Add | ps.Sub) else name)
            taken.append(name)
            name += f" ({taken.count(name)})" * (taken.count(name) > 1)
            if values.shape == grid.shape:
                yield name, values.ravel()[ensemble.rows.cells], is_index
                continue
            array = xr.DataArray(values, name=name).squeeze()
            labels = graph.coords.get(next(iter(view.dims(partner)), None), None) or ()
            if array.ndim == 2 and len(labels) == array.shape[1]:
                array = array.assign_coords({array.dims[1]: list(labels)})
            for column, entries, _ in columns_of_array(array, ensemble):
                yield column, entries, is_index


def has_ordered_classes(view: ModelView, var_name: str) -> bool:
    """PyMC writes an ordered probit, and Bambi its ordinal families, as a plain Categorical."""
    if view.bambi:
        return "threshold" in bambi_models.parts(view.bambi)
    behind = ancestors(view.outcome(var_name).rv.owner.inputs, blockers=view.graph.basic_RVs)
    return any(made_by(var, ps.Erf | ps.Erfc | ps.Erfcx) for var in behind)
