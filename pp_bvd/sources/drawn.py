"""A model's distribution, with a trace's draws as its inputs."""

from collections.abc import Hashable, Mapping
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph.basic import Variable

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array, Index, Seed
from pp_bvd.arrays.readers import Derived, Reader
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.graphs.rewriting import is_float
from pp_bvd.labels.alignment import counting, in_order, subset_positions
from pp_bvd.labels.draws import Draws
from pp_bvd.model.distribution import Scope
from pp_bvd.model.variables import dim_length, stored_stand_ins
from pp_bvd.model.view import ModelView
from pp_bvd.sources.stored import loaded, own_dims, read

MODEL_ADVICE = (
    "Either this is not the model that made the trace, or its data changed since sampling. "
    "Restore them, and pass other rows as `new_data`."
)


class DrawnDistribution:
    """``data`` replaces some of the model's ``pm.Data``."""

    def __init__(
        self,
        view: ModelView,
        rv: Variable,
        posterior: xr.Dataset,
        draws: Draws,
        data: Mapping[Variable, Array] | None = None,
    ) -> None:
        stand_ins = stored_stand_ins(view.graph, posterior.data_vars, data or {})
        self.inputs = {
            var: Drawn(view, var, posterior, draws) for var in view.inputs_of(rv, stand_ins)
        }
        example = {var: each.member(0) for var, each in self.inputs.items()}
        self.distribution, self.n_members = view.distribution(rv, example, data), draws.count

    def likelihood(self, scope: Scope, seed: Seed) -> Likelihood:
        return self.distribution.likelihood(scope, self.inputs, self.n_members, seed)


class Drawn:
    """The draws of one variable, in the model's order. It is an `Input` of a graph."""

    def __init__(self, view: ModelView, var: Variable, posterior: xr.Dataset, draws: Draws) -> None:
        if var.name not in posterior:
            raise ValueError(
                f"The likelihood needs {var.name!r}, which is not among the trace's draws "
                f"({listed(posterior.data_vars)}). Is this the model that made the trace?"
            )
        array, self._order = _as_in_model(posterior[var.name], view, draws, var)
        self._array, self._draws = draws.align(array), draws
        self._dtype = "float64" if is_float(var) else var.dtype

    def whole(self) -> Array:
        return self.rows(())(slice(None))[..., 0, 0, :]

    def rows(self, index: Index) -> Reader:
        order, where = self._order, {}
        for dim, at in zip(own_dims(self._array, self._draws), index, strict=False):
            if at is not None:
                where[dim] = order[dim][at] if dim in order else at
        kept = {dim: at for dim, at in order.items() if dim not in where}
        floats = self._dtype == "float64"
        reader = read(self._array.isel(kept) if kept else self._array, self._draws, where, floats)
        if floats or self._array.dtype == self._dtype:
            return reader
        return Derived(
            partial(np.asarray, dtype=self._dtype), (reader,), reader.shape, reader.varies
        )

    def member(self, member: int, rows: Array | None = None) -> Array:
        at = dict(zip(self._draws.dims, np.unravel_index(member, self._draws.shape), strict=True))
        return np.asarray(
            loaded(self._array.variable.isel(at).isel(self._order)).values, self._dtype
        )


def _as_in_model(
    array: xr.DataArray, view: ModelView, draws: Draws, var: Variable
) -> tuple[xr.DataArray, dict[Hashable, Array]]:
    """The array with the model's order of dims, and where the model's labels are along them."""
    dims = own_dims(array, draws)
    named = [dim for dim in view.dims(var.name) if dim]
    if len(dims) < var.ndim and set(var.type.shape[: var.ndim - len(dims)]) <= {1, None}:
        array = array.expand_dims([f"{var.name}_unit_{k}" for k in range(var.ndim - len(dims))])
    elif set(named) == set(dims) and named != dims:
        array = array.transpose(..., *named)
    dims = own_dims(array, draws)
    shape = tuple(array.sizes[dim] for dim in dims)
    if len(shape) != var.ndim or any(
        n not in (None, m) for n, m in zip(var.type.shape, shape, strict=True)
    ):
        raise ValueError(
            f"{var.name!r} has shape {shape} in the trace and {var.type.shape} in the model. "
            f"{MODEL_ADVICE}"
        )
    order = {}
    for dim, own in zip(dims, named if len(named) == len(dims) else dims, strict=True):
        labels = view.graph.coords.get(own) if own in named else None
        length = dim_length(view.graph, own) if own in named else array.sizes[dim]
        if length != array.sizes[dim] and (labels is None or own != dim):
            raise ValueError(
                f"{var.name!r} has shape {shape} in the trace, but {own!r} has length {length} "
                f"in the model. {MODEL_ADVICE}"
            )
        wanted = pd.Index(counting(length) if labels is None else labels, tupleize_cols=False)
        at = subset_positions(wanted, array.get_index(dim), var.name, dim)
        if (at < 0).any():
            raise ValueError(
                f"{var.name!r} has no draws for {dim} = {listed(wanted[at < 0])}. {MODEL_ADVICE}"
            )
        if not in_order(at, array.sizes[dim]):
            order[dim] = at
    return array, order
