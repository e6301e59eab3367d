"""Which members there are, and where each one is in another group of the trace."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.io.traces import group
from pp_bvd.labels.alignment import in_order, shared_positions

type SampleDims = str | Sequence[Hashable] | None


def _usual_dims() -> list[Hashable]:
    from arviz_base import rcParams

    return list(rcParams["data.sample_dims"])


def with_draws_alike(tree: xr.DataTree) -> xr.DataTree:
    """Select or stack the draws of each group as the user did those of the other."""
    names = [name for name in ("posterior", "log_likelihood") if name in tree.children]
    groups = {name: group(tree, name) for name in names}
    given = dict(groups)
    for name, other in zip(names, reversed(names), strict=True):
        ours, theirs = groups[name], given[other]
        for dim in _usual_dims():
            if dim in ours.dims and dim in theirs.coords and not theirs[dim].ndim:
                found = theirs[dim].item() in ours.get_index(dim)
                ours = ours.sel({dim: theirs[dim].item()}) if found else ours
        for dim in set(theirs.dims) - set(ours.dims):
            levels = theirs.get_index(dim).names
            if len(levels) > 1 and set(levels) <= set(ours.dims):
                ours = ours.stack({dim: levels})
        if all(dim in ours.coords and not ours[dim].ndim for dim in _usual_dims()):
            ours = ours if "sample" in ours.coords else ours.expand_dims(_usual_dims()[-1])
        groups[name] = ours
    if changed := {name: each for name, each in groups.items() if each is not given[name]}:
        return xr.DataTree.from_dict({name: group(tree, name) for name in tree.children} | changed)
    return tree


@dataclass(frozen=True)
class Draws:
    """The members, laid out along the sample dimensions."""

    labels: dict[Hashable, pd.Index]

    @classmethod
    def of(cls, dataset: xr.Dataset, sample_dims: SampleDims) -> Self:
        if sample_dims is None:
            sample_dims = [dim for dim in _usual_dims() if dim in dataset.dims] or ["sample"]
        dims = [sample_dims] if isinstance(sample_dims, str) else list(sample_dims)
        if not set(dims) <= set(dataset.dims):
            raise ValueError(
                f"The draws have dimensions {listed(dataset.dims)}, not {listed(dims)}. "
                "Say which ones index the members, with `sample_dims`."
            )
        draws = cls({dim: dataset.get_index(dim) for dim in dims})
        if not draws.count:
            raise ValueError("The trace has no draws.")
        return draws

    @property
    def dims(self) -> list[Hashable]:
        return list(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(each) for each in self.labels.values())

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def _positions(self, array: xr.DataArray) -> dict[Hashable, Array]:
        if not set(self.dims) <= set(array.dims):
            raise ValueError(
                f"{array.name!r} has dimensions {listed(array.dims)}, but the draws lie along "
                f"{listed(self.dims)}. Select or stack the same draws in every group."
            )
        return {
            dim: shared_positions(labels, array.get_index(dim), array.name)
            for dim, labels in self.labels.items()
        }

    def shared_with(self, array: xr.DataArray) -> Draws:
        found = self._positions(array)
        shared = Draws({dim: labels[found[dim] >= 0] for dim, labels in self.labels.items()})
        if not shared.count:
            raise ValueError(
                f"The posterior and the log-likelihood of {array.name!r} share no draw."
            )
        return shared

    def align(self, array: xr.DataArray) -> xr.DataArray:
        """The array at these draws, in their order."""
        moved = {
            dim: where
            for dim, where in self._positions(array).items()
            if not in_order(where, array.sizes[dim])
        }
        if any((where < 0).any() for where in moved.values()):
            raise ValueError(f"{array.name!r} lacks some of the posterior's draws.")
        return array.isel(moved) if moved else array
