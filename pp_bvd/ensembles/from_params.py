"""Members from a family's name and its parameters."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.labels import Draws, Rows, positions
from pp_bvd.ensembles.observations import find_outcome, line_up, under_original_name
from pp_bvd.ensembles.stored import own_dims, read_by_row, rounding
from pp_bvd.ensembles.tables import Table
from pp_bvd.ensembles.traces import group, listed
from pp_bvd.expressions import Expr
from pp_bvd.pooling.closed_forms import FAMILIES, Named
from pp_bvd.pooling.likelihood import Likelihood

_ADVICE = "Check `family` and `params` against the model that made the trace."
_ALIASES = {"gaussian": "normal", "t": "studentt", "negbinomial": "negativebinomial"}


def family_key(family: Any) -> str | None:
    """The family's name without case or separators. A function that builds one has none."""
    if not isinstance(family, str | type):
        return None
    name = family if isinstance(family, str) else family.__name__
    key = "".join(filter(str.isalnum, name)).lower()
    return _ALIASES.get(key, key)


class Recipe:
    """How to make a likelihood of a family's keywords. Closed forms never import PyMC."""

    def __init__(self, family: Any) -> None:
        key = family_key(family)
        self.named: Named | None = next((f for n, f in FAMILIES.items() if n.lower() == key), None)
        self.event_ndim: int | None = None
        self.core_ndims: Mapping[str, int] | None = None
        self.name, self._make = "custom family", family
        if self.named:
            self.name = self.named.name
            self.event_ndim, self.core_ndims = self.named.event_ndim, self.named.core_ndims
        elif key:
            from pp_bvd.graphs import named

            cls = named.find_class(key)
            self.name, self._make = cls.__name__, cls.dist
            self.event_ndim, self.core_ndims = named.core_ndims(cls)
        elif not callable(family):
            raise TypeError(f"`family` must be a name such as 'Normal', not {family!r}.")

    def core_ndim(self, keyword: str) -> int | None:
        return None if self.core_ndims is None else self.core_ndims.get(keyword, 0)

    def likelihood(self, given: dict[str, Expr], ensemble: Ensemble, seed: Any) -> Likelihood:
        if self.named:
            if not any(set(given) == set(each) for each in self.named.signatures):
                options = " or ".join(", ".join(each) for each in self.named.signatures)
                raise ValueError(f"{self.name} takes {options}; got {', '.join(given) or 'none'}.")
            return Likelihood(self.named, self.named.parametrize(given))
        from pp_bvd.graphs import named

        count = ensemble.rows.count
        distribution = named.build(self._make, given, count, ensemble.draws.count)
        if self.core_ndims is not None:
            distribution.name = self.name
        return distribution.likelihood((count, *ensemble.event_shape), (np.arange(count),), seed)


def from_params(
    tree: xr.DataTree,
    var_name: str | None,
    draws: Draws,
    family: Any,
    params: Mapping[str, Any],
    seed: Any,
) -> Ensemble:
    recipe = Recipe(family)
    name, targets, log_likelihood = find_outcome(tree, var_name)
    if targets is None:
        raise ValueError(
            f"The trace has no `observed_data` for {name!r}. Add it, or pass `model=`."
        )
    event_ndim = recipe.event_ndim
    if event_ndim is None:
        kept = targets.ndim if log_likelihood is None else len(own_dims(log_likelihood, draws))
        event_ndim = targets.ndim - kept
    ensemble = line_up(name, targets, event_ndim, draws, log_likelihood, _ADVICE)
    ensemble = under_original_name(ensemble, group(tree, "posterior"))
    given, digits = {}, ensemble.rounding
    for keyword, value in params.items():
        core_ndim = recipe.core_ndim(keyword)
        array = _as_array(keyword, value, tree, draws, ensemble.rows, core_ndim or 0)
        # The classes or components of a vector follow the outcome's order.
        for dim in set(array.dims) & set(targets.dims[targets.ndim - event_ndim :]):
            at = positions(targets.get_index(dim), array.get_index(dim), repr(dim))
            if (at < 0).any():
                absent = listed(targets.get_index(dim)[at < 0])
                raise ValueError(f"{keyword!r} has no value for {dim} = {absent}.")
            if not np.array_equal(at, np.arange(array.sizes[dim])):
                array = array.isel({dim: at})
        if 0 < len(lacking := set(draws.dims) - set(array.dims)) < len(draws.dims):
            array = array.expand_dims({dim: draws.labels[dim].to_numpy() for dim in lacking})
        given[keyword] = read_by_row(array, ensemble.draws, ensemble.rows, core_ndim)
        if ensemble.stored is not None and set(draws.dims) & set(array.dims):
            digits = max(digits, rounding(array))
    likelihood = recipe.likelihood(given, ensemble, seed)
    if likelihood.family.discrete and (targets.values % 1 > 0).any():
        raise ValueError(f"{recipe.name} needs outcomes that are whole numbers, unlike {name!r}.")
    return replace(ensemble, likelihood=likelihood, rounding=digits)


def _row_dims(table: Table, rows: Rows, core_ndim: int) -> dict[int, Hashable]:
    """The axes of a pandas object that have labels of the rows, and those rows' dimensions."""
    found: dict[int, Hashable] = {}
    for axis, labels in enumerate(table.labels[: table.values.ndim - core_ndim]):
        # Mere counting says nothing, and may as well count the members.
        if labels is None or labels.equals(pd.RangeIndex(len(labels))):
            continue
        for dim in rows.grid.dims:
            if dim not in found.values() and labels.isin(rows.grid.get_index(dim)).any():
                found.setdefault(axis, dim)
    return found


def _as_array(
    keyword: str, value: Any, tree: xr.DataTree, draws: Draws, rows: Rows, core_ndim: int
) -> xr.DataArray:
    if isinstance(value, str):
        groups = [group(tree, name) for name in ("posterior", "constant_data", "observed_data")]
        for dataset in groups:
            if value in dataset:
                return dataset[value]
        names = [name for dataset in groups for name in dataset.data_vars]
        raise ValueError(f"{keyword}={value!r} is not in the trace, which has {listed(names, 30)}.")
    if callable(value):
        try:
            value = value(group(tree, "posterior"))
        except (KeyError, AttributeError) as error:
            raise ValueError(
                f"The function for {keyword!r} failed on the posterior Dataset: {error}"
            ) from error
    if isinstance(value, xr.DataArray):
        return value.rename(keyword)
    table = Table.of(keyword, value)
    values = table.numbers().astype(float, copy=False)
    named = _row_dims(table, rows, core_ndim)
    labels = {dim: table.labels[axis].to_numpy() for axis, dim in named.items()}
    if named:
        # What is left of a frame's axes holds the members, or is its one column.
        rest = [axis for axis in range(values.ndim - core_ndim) if axis not in named]
        values = np.moveaxis(values, rest, range(len(rest)))
    lead = len(draws.shape)
    # An array that has just the shape of the rows is the same for all members.
    by_row = values.shape[: values.ndim - core_ndim] == rows.grid.shape
    if not by_row and values.ndim > core_ndim and values.shape[:lead] != draws.shape:
        flat = len(values) == draws.count and values.ndim - core_ndim <= rows.grid.ndim + 1
        values = values.reshape(*draws.shape, *values.shape[1:]) if flat else values
    varies = not by_row and values.ndim >= lead + core_ndim and values.shape[:lead] == draws.shape
    coords = {dim: each.to_numpy() for dim, each in draws.labels.items()} if varies else {}
    own = [f"{keyword}_dim_{axis}" for axis in range(values.ndim - len(coords))]
    end = len(own) - core_ndim
    dims = [*coords, *own[: end - len(labels)], *labels, *own[end:]] if labels else [*coords, *own]
    return xr.DataArray(values, coords | labels, dims, keyword)
