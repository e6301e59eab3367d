"""A model, read once."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from pymc.distributions.distribution import PartialObservedRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pp_bvd.arguments import choose_outcome
from pp_bvd.arrays import Array
from pp_bvd.graphs.batched import CompileKwargs
from pp_bvd.graphs.rewriting import is_dense, made_by
from pp_bvd.labels.alignment import counting
from pp_bvd.model import bambi_models, structure
from pp_bvd.model.distribution import Distribution
from pp_bvd.model.kinds import UserModel, check_model, is_bambi
from pp_bvd.model.series import Steps, steps_of
from pp_bvd.model.variables import data_variables, evaluate, observed_values, values_with_gaps


@dataclass(frozen=True, eq=False)
class Outcome:
    """An observed variable, under the name that the user gave it."""

    name: str
    rv: Variable
    values: Array
    # The whole variable, with NaN where it is missing. PyMC keeps only the rest in ``values``.
    gaps: Array | None
    # For a series whose density factorises, each step given those before it.
    steps: Steps | None = None

    @property
    def whole(self) -> Array:
        return self.values if self.gaps is None else self.gaps

    @property
    def n_rows(self) -> int:
        return len(self.whole) if self.whole.ndim else 1

    @property
    def kept(self) -> Array:
        """A mask that takes ``values`` out of the whole variable."""
        event = tuple(range(self.whole.ndim - self.values.ndim + 1, self.whole.ndim))
        return np.asarray(~np.isnan(self.whole).any(event))

    @property
    def is_masked(self) -> bool:
        """Whether PyMC kept the whole distribution, and masks its draws and not its parameters."""
        return made_by(self.rv, PartialObservedRV)

    @property
    def is_scaled(self) -> bool:
        """Whether ``total_size`` multiplies its log density, which then is no density."""
        return made_by(self.rv, MinibatchRandomVariable)

    @property
    def distribution(self) -> Variable:
        return self.rv.owner.inputs[0] if self.is_masked or self.is_scaled else self.rv


class ModelView:
    """``graph`` is the PyMC model, also where ``bambi`` is the Bambi model that made it."""

    def __init__(self, model: UserModel, compile_kwargs: CompileKwargs = None) -> None:
        check_model(model)
        self.bambi = bambi_models.built(model) if is_bambi(model) else None
        self.graph: pm.Model = self.bambi.backend.model if self.bambi else model
        self.compile_kwargs = compile_kwargs
        self.data = data_variables(self.graph)
        self._distributions: dict[Hashable, Distribution] = {}

    @cached_property
    def outcomes(self) -> dict[str, Outcome]:
        graph, found = self.graph, {}
        if not graph.observed_RVs:
            raise ValueError(
                "The model has no observed variable. A `pm.Potential` is not a distribution of the "
                "outcome, and has no rows: write it as a `pm.CustomDist` with `observed=`."
            )
        for rv in graph.observed_RVs:
            values, gaps = np.array(observed_values(graph, rv, {})), values_with_gaps(graph, rv)
            name = rv.name if gaps is None else rv.name.removesuffix("_observed")
            found[name] = Outcome(name, rv, values, gaps, steps_of(rv, graph.rvs_to_values[rv]))
            _refuse_repeated_rows(found[name])
        return found

    def outcome(self, var_name: str | None) -> Outcome:
        names = (name for name, each in self.outcomes.items() if each.rv.name == var_name)
        return self.outcomes[choose_outcome(next(names, var_name), self.outcomes, "The model")]

    def dims(self, name: str) -> tuple[str | None, ...]:
        return tuple(self.graph.named_vars_to_dims.get(name) or ())

    def dims_and_coords(
        self, name: str, shape: tuple[int, ...]
    ) -> tuple[list[str], dict[str, ArrayLike]]:
        """Those that a trace would give a variable."""
        named = (*self.dims(name), *[None] * len(shape))
        dims = [named[axis] or f"{name}_dim_{axis}" for axis in range(len(shape))]
        coords: dict[str, ArrayLike] = {}
        for dim, length in zip(dims, shape, strict=True):
            labels = self.graph.coords.get(dim)
            known = labels is not None and len(labels) == length
            coords[dim] = (
                pd.Index(labels, tupleize_cols=False) if known else np.asarray(counting(length))
            )
        return dims, coords

    def labelled(self, name: str, values: Array) -> xr.DataArray:
        dims, coords = self.dims_and_coords(name, values.shape)
        return xr.DataArray(values, coords, dims, name=name)

    @cached_property
    def angles(self) -> list[str]:
        return structure.angles(self.graph)

    def inputs_of(self, rv: Variable, stand_ins: Collection[Variable] = ()) -> list[Variable]:
        """The free variables, or Deterministics that stand in for them, that ``rv`` reads."""
        drawn = {*self.graph.free_RVs, *stand_ins} - {rv}
        others = {each for each in self.graph.observed_RVs if each is not rv}
        behind = ancestors(rv.owner.inputs, blockers=drawn | others)
        return [var for var in behind if var in drawn]

    def distribution(
        self,
        rv: Variable,
        example: Mapping[Variable, Array],
        data: Mapping[Variable, Array] | None = None,
    ) -> Distribution:
        """``example`` has one member's value of each input, and ``data`` replaces ``pm.Data``."""
        key = (rv, *((var, x.shape) for var, x in example.items()))
        if not data and key in self._distributions:
            return self._distributions[key]
        data, others = data or {}, set(self.graph.observed_RVs) - {rv}
        fixed = {
            var: observed_values(self.graph, var, data) if var in others else data[var]
            for var in ancestors(rv.owner.inputs, blockers={*example, *others})
            if var in others or var in data
        }
        found = Distribution(rv, example, fixed, self.compile_kwargs)
        return found if data else self._distributions.setdefault(key, found)


def _refuse_repeated_rows(outcome: Outcome) -> None:
    """On all of its rows, a minibatch model has the scale one. Another scale repeats each row."""
    totals = outcome.rv.owner.inputs[1:] if outcome.is_scaled else ()
    for total, length in zip(totals, outcome.values.shape, strict=False):
        if is_dense(total) and evaluate(total) != length:
            raise ValueError(
                f"{outcome.name!r} has a `total_size` of {evaluate(total):,} but {length:,} rows, "
                "so its log density is scaled, and no longer integrates to one. Pass a model that "
                "has all rows."
            )
