"""Bring what other samplers and older releases write into one form."""

import numpy as np
import xarray as xr

from pp_bvd.io.traces import group
from pp_bvd.labels.draws import with_draws_alike
from pp_bvd.sources.stored import loaded


def in_standard_form(tree: xr.DataTree) -> tuple[xr.DataTree, list[str]]:
    """The trace, and what its reader should know of the change."""
    statistics = group(tree, "sample_stats")
    if "log_likelihood" in statistics and "log_likelihood" not in tree.children:
        tree = tree.copy()
        tree["log_likelihood"] = statistics[["log_likelihood"]]
    tree = with_draws_alike(tree)
    padding = _padding(group(tree, "posterior"))
    if padding is None:
        return tree, []
    kept = padding.stack(sample=padding.dims)
    kept = kept[~kept.values]

    def without_padding(dataset: xr.Dataset) -> xr.Dataset:
        if not set(padding.dims) <= set(dataset.dims):
            return dataset
        stacked = dataset.stack(sample=padding.dims)
        return stacked.isel(sample=stacked.get_index("sample").isin(kept.get_index("sample")))

    groups = {name: without_padding(group(tree, name)) for name in tree.children}
    note = (
        f"Left out, because they only pad a shorter chain with NaN: {int(padding.sum()):,} draws."
    )
    return xr.DataTree.from_dict(groups), [note]


def _padding(posterior: xr.Dataset) -> xr.DataArray | None:
    """The draws at the end of a chain that are NaN in every variable, if there are any."""
    dims = ("chain", "draw")
    padding = None
    for array in posterior.data_vars.values():
        if set(dims) <= set(array.dims) and array.dtype.kind == "f" and array.size:
            corner = {dim: 0 for dim in array.dims if dim not in dims}
            # Few chains end in NaN, so their last draws are read first.
            if not np.isnan(loaded(array.variable.isel(corner | {"draw": -1})).values).any():
                return None
            missing = loaded(array.isel(corner, drop=True)).isnull().transpose(*dims)
            padding = missing if padding is None else padding & missing
    if padding is None:
        return None
    trailing = np.logical_and.accumulate(padding.values[:, ::-1], 1)[:, ::-1]
    return padding.copy(data=trailing) if trailing.any() and not trailing.all() else None
