"""Members from a family's name and its parameters."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays.readers import Reader
from pp_bvd.families import FAMILIES, Named
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.io.traces import group
from pp_bvd.labels.alignment import in_order, positions
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.rows import Rows
from pp_bvd.labels.tables import Table
from pp_bvd.sources.ensemble import Distributions, Ensemble, Observations
from pp_bvd.sources.observations import find_outcome, line_up, under_original_name
from pp_bvd.sources.request import FamilySpec, Request
from pp_bvd.sources.stored import own_dims, read_by_row, rounding

_ADVICE = "Check `family` and `params` against the model that made the trace."
_ALIASES = {"gaussian": "normal", "t": "studentt", "negbinomial": "negativebinomial"}


def family_key(family: FamilySpec | None) -> str | None:
    """The family's name without case or separators. A function that builds one has none."""
    if not isinstance(family, str | type):
        return None
    name = family if isinstance(family, str) else family.__name__
    key = "".join(filter(str.isalnum, name)).lower()
    return _ALIASES.get(key, key)


class Recipe:
    """How to make a likelihood of a family's keywords. Closed forms never import PyMC."""

    def __init__(self, family: FamilySpec | None) -> None:
        key = family_key(family)
        self.named: Named | None = next((f for n, f in FAMILIES.items() if n.lower() == key), None)
        self.event_ndim: int | None = None
        self.core_ndims: Mapping[str, int] | None = None
        self.name, self._make = "custom family", family
        if self.named:
            self.name = self.named.name
            self.event_ndim, self.core_ndims = self.named.event_ndim, self.named.core_ndims
        elif key:
            from pp_bvd.model import named

            cls = named.find_class(key)
            self.name, self._make = cls.__name__, cls.dist
            self.event_ndim, self.core_ndims = named.core_ndims(cls)
        elif not callable(family):
            raise TypeError(f"`family` must be a name such as 'Normal', not {family!r}.")

    def core_ndim(self, keyword: str) -> int | None:
        return None if self.core_ndims is None else self.core_ndims.get(keyword, 0)

    def likelihood(
        self, given: Mapping[str, Reader], observations: Observations, request: Request
    ) -> Likelihood:
        if self.named:
            if not any(set(given) == set(each) for each in self.named.signatures):
                options = " or ".join(", ".join(each) for each in self.named.signatures)
                raise ValueError(f"{self.name} takes {options}; got {', '.join(given) or 'none'}.")
            return Likelihood.of_keywords(self.named, given)
        from pp_bvd.model.distribution import Scope
        from pp_bvd.model.named import likelihood_of

        scope = Scope(
            observations.outcomes(), (np.arange(observations.rows.count),), request.with_mean
        )
        count = observations.draws.count
        assert callable(self._make)
        return likelihood_of(self._make, given, scope, count, request.seed, request.compile_kwargs)


def from_params(tree: xr.DataTree, draws: Draws, request: Request) -> Ensemble:
    recipe = Recipe(request.family)
    name, targets, log_likelihood = find_outcome(tree, request.var_name)
    if targets is None:
        raise ValueError(
            f"The trace has no `observed_data` for {name!r}. Add it, or pass `model=`."
        )
    event_ndim = recipe.event_ndim
    if event_ndim is None:
        kept = targets.ndim if log_likelihood is None else len(own_dims(log_likelihood, draws))
        event_ndim = targets.ndim - kept
    observations = line_up(name, targets, event_ndim, draws, log_likelihood, _ADVICE)
    observations = under_original_name(observations, group(tree, "posterior"))
    given, digits = {}, observations.rounding
    for keyword, value in (request.params or {}).items():
        core_ndim = recipe.core_ndim(keyword)
        array = _as_array(keyword, value, tree, draws, observations.rows, core_ndim or 0)
        # The classes or components of a vector follow the outcome's order.
        for dim in set(array.dims) & set(targets.dims[targets.ndim - event_ndim :]):
            at = positions(targets.get_index(dim), array.get_index(dim), keyword, dim)
            array = array if in_order(at, array.sizes[dim]) else array.isel({dim: at})
        if 0 < len(lacking := set(draws.dims) - set(array.dims)) < len(draws.dims):
            array = array.expand_dims({dim: draws.labels[dim].to_numpy() for dim in lacking})
        given[keyword] = read_by_row(array, observations.draws, observations.rows, core_ndim)
        if observations.stored is not None and set(draws.dims) & set(array.dims):
            digits = max(digits, rounding(array))
    likelihood = recipe.likelihood(given, observations, request)
    if likelihood.family.discrete and (targets.values % 1 > 0).any():
        raise ValueError(f"{recipe.name} needs outcomes that are whole numbers, unlike {name!r}.")
    return replace(observations, rounding=digits).predicted_by(Distributions(likelihood, _ADVICE))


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
    keyword: str, value: object, tree: xr.DataTree, draws: Draws, rows: Rows, core_ndim: int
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
    labels = {dim: np.asarray(table.labels[axis]) for axis, dim in named.items()}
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
