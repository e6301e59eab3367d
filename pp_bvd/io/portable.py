"""Labels that NetCDF and Zarr cannot hold, written as ones they can and read back as they were."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_KEY = "pp_bvd_labels"


def storable(dataset: xr.Dataset) -> xr.Dataset:
    """The data set with plain labels, and an attribute that says what they were."""
    record: dict[str, dict[str, Any]] = {"levels": {}, "zones": {}, "periods": {}}
    found: dict[Any, tuple[Any, pd.Index]] = {}
    for dim in list(dataset.dims):
        index = dataset.indexes.get(dim)
        if isinstance(index, pd.MultiIndex):
            record["levels"][str(dim)] = list(index.names)
            found |= {name: (dim, index.get_level_values(name)) for name in index.names}
            dataset = dataset.drop_vars([dim, *index.names])
    for name, coord in dataset.coords.items():
        if coord.ndim == 1 and not (
            isinstance(coord.dtype, np.dtype) and coord.dtype.kind in "biufU"
        ):
            found[name] = coord.dims, coord.to_index()
    for name, (dims, given) in found.items():
        # Inferring the type again unwraps categories, and dates that are held as objects.
        labels = pd.Index(given.tolist(), tupleize_cols=False)
        if isinstance(labels, pd.PeriodIndex):
            record["periods"][str(name)], labels = labels.freqstr, labels.to_timestamp()
        elif isinstance(labels, pd.DatetimeIndex) and labels.tz:
            record["zones"][str(name)], labels = str(labels.tz), labels.tz_convert(None)
        values = labels.to_numpy()
        plain = [str(each) for each in values] if values.dtype == object else values
        dataset = dataset.assign_coords({name: (dims, plain)})
    return dataset.assign_attrs({_KEY: json.dumps(record)} if any(record.values()) else {})


def restored(dataset: xr.Dataset) -> xr.Dataset:
    """Undo ``storable``. Tuples, intervals and other objects stay text."""
    if _KEY not in dataset.attrs:
        return dataset
    record = json.loads(dataset.attrs[_KEY])

    def labels(name: Any) -> pd.Index:
        index = pd.Index(dataset[name].values, name=name)
        if zone := record["zones"].get(name):
            return pd.DatetimeIndex(index, tz="UTC").tz_convert(zone)
        period = record["periods"].get(name)
        return pd.DatetimeIndex(index).to_period(period) if period else index

    for dim, names in record["levels"].items():
        if dim in dataset.dims:
            index = pd.MultiIndex.from_arrays([labels(name) for name in names])
            coords = xr.Coordinates.from_pandas_multiindex(index, dim)
            dataset = dataset.drop_vars(names).assign_coords(coords)
    levels = {name for names in record["levels"].values() for name in names}
    for name in {*record["zones"], *record["periods"]} - levels:
        if name in dataset.coords and dataset[name].ndim:
            dataset = dataset.assign_coords({name: (dataset[name].dims, labels(name))})
    dataset = dataset.copy()
    dataset.attrs = {key: value for key, value in dataset.attrs.items() if key != _KEY}
    return dataset
