"""Variables as lists of numbers."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arrays import Array
from pp_bvd.labels.draws import Draws

# The attribute that marks a variable as an angle.
CIRCULAR = "circular"
_CHUNK_CELLS = 2**22


def unwrapped(dataset: xr.Dataset, dims: Sequence[Hashable]) -> xr.Dataset:
    """With each angle within half a turn of its mean direction over ``dims``."""
    angles = {}
    for name, x in dataset.data_vars.items():
        if x.attrs.get(CIRCULAR):
            centre = np.arctan2(
                *(xr.apply_ufunc(f, x, dask="allowed").mean(dims) for f in (np.sin, np.cos))
            )
            angles[name] = x.copy(
                data=(centre + (x - centre + np.pi) % (2 * np.pi) - np.pi).transpose(*x.dims).values
            )
    return dataset.assign(angles) if angles else dataset


def parameter_names(point: xr.Dataset) -> list[str]:
    """``beta[age]`` and the like, for each entry of each variable in turn."""
    names = []
    for name, array in point.data_vars.items():
        if not array.ndim:
            names.append(str(name))
            continue
        cells = pd.MultiIndex.from_product([array.get_index(dim).astype(str) for dim in array.dims])
        names += [f"{name}[{', '.join(cell)}]" for cell in cells]
    return names


def entries_of(
    array: xr.DataArray, draws: Draws, is_angle: bool = False
) -> Iterator[tuple[list[str], Array]]:
    """Names, and their draws as (entries, draws). A lazy variable is never read whole."""
    array = draws.align(array).transpose(..., *draws.dims)
    lead = array.dims[0] if array.ndim > len(draws.dims) else None
    length = array.sizes[lead] if lead else 1
    if lead and lead not in array.indexes:
        array = array.assign_coords({lead: np.arange(length)})
    step = max(1, _CHUNK_CELLS * length // array.size)
    for start in range(0, length, step):
        part = array.isel({lead: slice(start, start + step)} if lead else {}).compute()
        held = (part.assign_attrs({CIRCULAR: 1}) if is_angle else part).to_dataset()
        values = unwrapped(held, draws.dims)[array.name].values.reshape(-1, draws.count)
        yield parameter_names(held.isel(dict.fromkeys(draws.dims, 0))), values.astype(float)
