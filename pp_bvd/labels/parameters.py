"""Variables as lists of numbers."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

# The attribute that marks a variable as an angle.
CIRCULAR = "circular"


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
