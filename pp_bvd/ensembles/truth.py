"""The distribution that made the data, as an ensemble of one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pp_bvd.ensembles import from_bambi
from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.from_model import find_observed, labelled, read_distribution
from pp_bvd.ensembles.labels import Draws
from pp_bvd.ensembles.model_data import as_in_model, row_axes, with_rows_aligned
from pp_bvd.ensembles.sources import is_bambi, load_ensemble
from pp_bvd.ensembles.tables import true_values
from pp_bvd.ensembles.traces import listed
from pp_bvd.expressions import hoist
from pp_bvd.graphs import models
from pp_bvd.graphs.distributions import Distribution
from pp_bvd.graphs.lowering import ShapeMismatchError
from pp_bvd.pooling.likelihood import Likelihood


def as_one_draw(values: Mapping[str, Any], model: Any) -> xr.Dataset:
    """Known parameter values, as a posterior of one draw."""
    graph = from_bambi.built(model).backend.model if is_bambi(model) else model
    known = {var.name: var for var in (*graph.free_RVs, *graph.deterministics)}
    if unknown := values.keys() - known.keys():
        free = listed((rv.name for rv in graph.free_RVs), 30)
        raise ValueError(f"The truth names {listed(unknown)}, but the free variables are {free}.")
    arrays = {}
    for name, value in values.items():
        like = labelled(graph, name, np.zeros(models.shape_of(graph, known[name])))
        array = like.copy(data=true_values(like, value).astype(known[name].dtype))
        arrays[name] = array.expand_dims(("chain", "draw"))
    return xr.Dataset(arrays, attrs={"modeling_interface": "bambi"} if is_bambi(model) else {})


def true_distribution(truth: Any, model: Any, var_name: str, new_data: Any = None) -> Distribution:
    """``truth`` gives the free variables of ``model``, or is a model that has none."""
    if isinstance(truth, Mapping):
        if model is None:
            raise ValueError("A truth given as parameter values needs `model=`.")
        posterior = as_one_draw(truth, model)
        if is_bambi(model):
            model = from_bambi.built(model)
            posterior, model = from_bambi.as_in_graph(posterior, model), model.backend.model
        _, rv = find_observed(model, var_name)
        if lacking := models.free_behind(model, rv, posterior.data_vars):
            raise ValueError(f"The truth needs a value for {listed(lacking)} as well.")
    else:
        if not hasattr(truth, "free_RVs"):
            raise TypeError(
                "`truth` must be a dict of the free variables' values, or a PyMC model with "
                f"nothing free, not {type(truth).__name__}."
            )
        model, posterior = truth, xr.Dataset(coords={"chain": [0], "draw": [0]})
        outcomes = models.outcome_names(model) or {rv.name: rv for rv in model.free_RVs}
        rv = outcomes.get(var_name, next(iter(outcomes.values())) if len(outcomes) == 1 else None)
        if rv is None:
            raise ValueError(f"The true model has no outcome {var_name!r}: {listed(outcomes)}.")
        if free := models.free_behind(model, rv, ()):
            raise ValueError(
                f"A true model has nothing free, but this has {listed(free)}. Use `pm.do`."
            )
    shared = models.data_variables(model)
    given = {} if new_data is None else dict(new_data.items())
    shapes = {name: var.get_value(borrow=True).shape for name, var in shared.items()}
    tables = {
        name: as_in_model(model, name, value, len(shapes[name]), [rv.name])
        for name, value in given.items()
        if name in shared
    }
    if tables:
        shapes[rv.name] = models.shape_of(model, rv)
        tables = with_rows_aligned(tables, row_axes(model, rv.name, tables, shapes))[0]
    data = {shared[name]: table.numbers() for name, table in tables.items()}
    return read_distribution(posterior, model, rv, Draws.of(posterior, ("chain", "draw")), data)


def true_likelihood(
    truth: Any, model: Any, ensemble: Ensemble, new_data: Any, seed: Any
) -> Likelihood:
    """The truth on the ensemble's rows."""
    likelihood = _on_rows(truth, model, ensemble, new_data, seed)
    return replace(likelihood, params=hoist(likelihood.params, 1))


def _on_rows(truth: Any, model: Any, ensemble: Ensemble, new_data: Any, seed: Any) -> Likelihood:
    if (
        isinstance(truth, Mapping)
        and model is not None
        and (new_data is not None or ensemble.rows.count < ensemble.rows.grid.size)
    ):
        true_distribution(truth, model, ensemble.var_name)
        tree = xr.DataTree.from_dict({"posterior": as_one_draw(truth, model)})
        one = load_ensemble(tree, ensemble.var_name, model, new_data=new_data, seed=seed)
        if one.likelihood and one.rows.count == ensemble.rows.count:
            return one.likelihood
    distribution = true_distribution(truth, model, ensemble.var_name, new_data)
    shape = (*ensemble.rows.grid.shape, *ensemble.event_shape)
    # Like an array, a truth with fewer dimensions is the same along the leading ones.
    lead = len(shape) - distribution.rv.ndim
    try:
        if lead < 0 or distribution.event_ndim != len(ensemble.event_shape):
            raise ShapeMismatchError(
                f"it has {distribution.rv.ndim} dimension(s), of which {distribution.event_ndim} "
                f"within an observation, not {len(shape)} and {len(ensemble.event_shape)}"
            )
        return distribution.likelihood(shape[lead:], ensemble.rows.index[lead:], seed)
    except ShapeMismatchError as error:
        raise ValueError(f"The truth does not fit the rows being scored: {error}.") from None
