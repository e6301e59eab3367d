"""Tables inside a tree."""

import json

import pandas as pd
import xarray as xr


def as_dataset(frame: pd.DataFrame, dim: str) -> xr.Dataset:
    """A variable for each column. Zarr does not keep their order, so an attribute does."""
    columns = {
        name: (dim, column.to_numpy(str if column.dtype == "str" else None))
        for name, column in frame.items()
    }
    return xr.Dataset(columns, attrs={"columns": json.dumps(list(frame))})


def as_frame(dataset: xr.Dataset) -> pd.DataFrame:
    names = json.loads(dataset.attrs["columns"])
    return pd.DataFrame({name: dataset[name].values.tolist() for name in names})
