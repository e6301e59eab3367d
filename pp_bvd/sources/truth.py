"""The distribution that made the data, as an ensemble of one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable

from pp_bvd.arguments import listed
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.graphs.rewriting import ShapeMismatchError
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.tables import true_values
from pp_bvd.model import bambi_models
from pp_bvd.model.data import in_model_order, row_axes, with_rows_aligned
from pp_bvd.model.distribution import Scope
from pp_bvd.model.kinds import UserModel
from pp_bvd.model.variables import free_behind, shape_of
from pp_bvd.model.view import ModelView
from pp_bvd.sources.drawn import DrawnDistribution
from pp_bvd.sources.ensemble import Distributions, Ensemble
from pp_bvd.sources.load import load_ensemble
from pp_bvd.sources.request import NewData, Request, Truth


def as_one_draw(values: Mapping[str, object], view: ModelView) -> xr.Dataset:
    """Known parameter values, as a posterior of one draw."""
    graph = view.graph
    known = {var.name: var for var in (*graph.free_RVs, *graph.deterministics)}
    if unknown := values.keys() - known.keys():
        free = listed((rv.name for rv in graph.free_RVs), 30)
        raise ValueError(f"The truth names {listed(unknown)}, but the free variables are {free}.")
    arrays = {}
    for name, value in values.items():
        like = view.labelled(name, np.zeros(shape_of(known[name])))
        array = like.copy(data=true_values(like, value).astype(known[name].dtype))
        arrays[name] = array.expand_dims(("chain", "draw"))
    return xr.Dataset(arrays, attrs={"modeling_interface": "bambi"} if view.bambi else {})


def true_distribution(
    truth: Truth, view: ModelView | None, var_name: str, new_data: NewData | None = None
) -> DrawnDistribution:
    if isinstance(truth, Mapping):
        if view is None:
            raise ValueError("A truth given as parameter values needs `model=`.")
        posterior = as_one_draw(truth, view)
        posterior = (
            bambi_models.shift_intercepts(posterior, view.bambi, +1) if view.bambi else posterior
        )
        rv = view.outcome(var_name).distribution
        if lacking := free_behind(view.graph, rv, posterior.data_vars):
            raise ValueError(f"The truth needs a value for {listed(lacking)} as well.")
    else:
        view, rv = _true_model(truth, var_name)
        posterior = xr.Dataset(coords={"chain": [0], "draw": [0]})
    given = {} if new_data is None else dict(new_data.items())
    shapes = {name: var.get_value(borrow=True).shape for name, var in view.data.items()}
    tables = {
        name: in_model_order(view, name, value, len(shapes[name]), [rv.name])
        for name, value in given.items()
        if name in view.data
    }
    if tables:
        shapes[rv.name] = shape_of(rv)
        tables = with_rows_aligned(tables, row_axes(view, rv.name, tables, shapes))[0]
    data = {view.data[name]: table.numbers() for name, table in tables.items()}
    return DrawnDistribution(view, rv, posterior, Draws.of(posterior, ("chain", "draw")), data)


def _true_model(truth: UserModel, var_name: str) -> tuple[ModelView, Variable]:
    if not hasattr(truth, "free_RVs"):
        raise TypeError(
            "`truth` must be a dict of the free variables' values, or a PyMC model with "
            f"nothing free, not {type(truth).__name__}."
        )
    view = ModelView(truth)
    outcomes = {rv.name: rv for rv in truth.free_RVs}
    if truth.observed_RVs:
        outcomes = {name: each.distribution for name, each in view.outcomes.items()}
    rv = outcomes.get(var_name, next(iter(outcomes.values())) if len(outcomes) == 1 else None)
    if rv is None:
        raise ValueError(f"The true model has no outcome {var_name!r}: {listed(outcomes)}.")
    if free := free_behind(truth, rv, ()):
        raise ValueError(
            f"A true model has nothing free, but this has {listed(free)}. Use `pm.do`."
        )
    return view, rv


def true_likelihood(truth: Truth, ensemble: Ensemble, request: Request) -> Likelihood:
    """The truth on the ensemble's rows."""
    view, rows, name = request.view, ensemble.rows, ensemble.var_name
    other_rows = request.new_data is not None or rows.count < rows.grid.size
    if isinstance(truth, Mapping) and view is not None and other_rows:
        true_distribution(truth, view, name)
        tree = xr.DataTree.from_dict({"posterior": as_one_draw(truth, view)})
        one = load_ensemble(tree, replace(request, var_name=name, sample_dims=("chain", "draw")))
        if isinstance(one.predictions, Distributions) and one.rows.count == rows.count:
            return one.predictions.likelihood
    shape = (*rows.grid.shape, *ensemble.event_shape)
    outcomes = np.zeros((rows.grid.size, *ensemble.event_shape))
    if ensemble.targets is not None:
        outcomes[rows.cells] = ensemble.outcomes()
    try:
        drawn = true_distribution(truth, view, name, request.new_data)
        distribution = drawn.distribution
        # Like an array, a truth with fewer dimensions is the same along the leading ones.
        lead = len(shape) - distribution.rv.ndim
        if lead < 0 or distribution.event_ndim != len(ensemble.event_shape):
            raise ShapeMismatchError(
                f"it has {distribution.rv.ndim} dimension(s), of which {distribution.event_ndim} "
                f"within an observation, not {len(shape)} and {len(ensemble.event_shape)}"
            )
        return drawn.likelihood(
            Scope(outcomes.reshape(shape)[(0,) * lead], rows.index[lead:]), request.seed
        )
    except ShapeMismatchError as error:
        raise ValueError(f"The truth does not fit the rows being scored: {error}.") from None


def stored_truth(ensemble: Ensemble) -> dict[str, xr.DataArray] | None:
    """The values that refits were simulated from, if they were given as values."""
    stored = ensemble.record.truth if ensemble.record else None
    if stored is None:
        return None
    return {str(name): x.isel(chain=0, draw=0, drop=True) for name, x in stored.data_vars.items()}
