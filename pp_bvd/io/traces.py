"""Open a trace, whichever way the user holds it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import xarray as xr

from pp_bvd.io.portable import restored

_GROUPS = ("posterior", "log_likelihood", "bias_variance", "prior_comparison", "diagnosis")


# A Dataset is a posterior alone.
type TraceLike = xr.DataTree | xr.Dataset | str | os.PathLike[str]


def as_tree(data: TraceLike) -> xr.DataTree:
    """A DataTree that shares its arrays with ``data``. A file is opened lazily."""
    if isinstance(data, str | os.PathLike):
        return _open(data)
    if isinstance(data, xr.DataTree):
        # A single group, such as `trace.posterior`, is a set of draws.
        return data if data.children else as_tree(data.to_dataset())
    if isinstance(data, xr.Dataset):
        return xr.DataTree.from_dict({"posterior": data})
    raise TypeError(
        f"Expected a trace (a DataTree) or its path, not {type(data).__name__}. "
        "Arrays of predictions go through `from_predictions`, and the result of `pm.fit` "
        "through its `.sample()`."
    )


@contextmanager
def opened(data: TraceLike) -> Iterator[xr.DataTree]:
    """`as_tree`, and a file is closed afterwards, so that it can be written again.

    xarray opens it anew if a lazy array is read later.
    """
    tree = as_tree(data)
    with tree if isinstance(data, str | os.PathLike) else nullcontext():
        yield tree


def read_if_it_has(name: str, data: TraceLike) -> xr.DataTree:
    """`as_tree`, for a small result. A file that has the group ``name`` is read at once."""
    with opened(data) as tree:
        is_file = isinstance(data, str | os.PathLike)
        return tree.compute() if is_file and name in tree.children else tree


def _open(name: str | os.PathLike[str]) -> xr.DataTree:
    path = Path(name).expanduser()
    if not path.exists():
        from arviz_base import load_arviz_data
        from arviz_base.datasets import LOCAL_DATASETS, REMOTE_DATASETS

        if str(name) in LOCAL_DATASETS | REMOTE_DATASETS:
            return as_tree(load_arviz_data(str(name)))
        raise FileNotFoundError(
            f"{name} does not exist, and is not a trace that ArviZ bundles "
            f"({', '.join(LOCAL_DATASETS)})."
        )
    engine = "zarr" if path.is_dir() else "h5netcdf"
    try:
        tree = xr.open_datatree(path, engine=engine, cache=False)
    except (OSError, ValueError, KeyError) as error:
        kind = "Zarr store" if path.is_dir() else "NetCDF-4 file"
        advice = "Save the trace again, with `to_netcdf` or `to_zarr`."
        if path.suffix.lower() == ".csv":
            advice = (
                "If CmdStan wrote it, convert all its chains and add the outcomes: "
                f"arviz_base.from_cmdstanpy(cmdstanpy.from_csv({str(path.parent)!r}), "
                'log_likelihood="log_lik", observed_data={"y": y}).to_netcdf("trace.nc").'
            )
        raise ValueError(f"{name} is truncated or is not a {kind} ({error}). {advice}") from error
    if not any(each in tree.children for each in _GROUPS):
        tree.close()
        raise ValueError(f"{name} is not a trace: it has no `posterior` or `log_likelihood` group.")
    return tree


def group(tree: xr.DataTree, name: str) -> xr.Dataset:
    """A group's data set, which is empty if the group is absent."""
    return restored(tree[name].to_dataset()) if name in tree.children else xr.Dataset()


def check_version(found: int | str | None, supported: int, what: str) -> None:
    if found is None or not 1 <= int(found) <= supported:
        raise ValueError(
            f"{what} has format version {found}, and this pp_bvd reads up to {supported}. "
            "Upgrade pp_bvd."
        )
