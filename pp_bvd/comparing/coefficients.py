"""What each prior did to each coefficient."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.decomposing.parameters import errors_of, parameter_names
from pp_bvd.labels.alignment import is_counting
from pp_bvd.labels.tables import true_values

_INTERVAL = (0.05, 0.95)


@dataclass(frozen=True)
class Coefficients:
    """One candidate's full-data fit, its refits along ``refit``, and its priors' centres."""

    estimate: xr.Dataset
    refits: xr.Dataset
    centres: Mapping[str, Array]
    auxiliary: Collection[str]

    @property
    def names(self) -> list[str]:
        """The variables that may be coefficients."""
        return [str(name) for name in self.estimate.data_vars if name not in self.auxiliary]


def coefficient_table(
    fits: Mapping[Any, Coefficients], variables: list[str], truth: Mapping[str, Any]
) -> tuple[pd.DataFrame, pd.Series, list[str]]:
    """A row for each candidate and parameter, each candidate's shrinkage, and of which variables.

    The least penalised candidate comes first in ``fits``.
    """
    tables = {name: _own_rows(each, truth) for name, each in fits.items()}
    variables = variables or _likely_coefficients(fits)
    reference, overall = next(iter(tables.values())), {}
    for name, table in tables.items():
        centre = table.pop("centre")
        whole = reference["estimate"].reindex(table.index) - centre
        table.insert(2, "shrinkage", 1 - (table["estimate"] - centre) / whole.where(whole != 0))
        # A coefficient that a smaller model lacks has been shrunk all the way.
        focus = reference.index[reference["variable"].isin(variables)]
        pulled = centre.reindex(focus, fill_value=0)
        left = (table["estimate"] - centre).reindex(focus, fill_value=0)
        size = np.linalg.norm(reference["estimate"][focus] - pulled)
        overall[name] = 1 - np.linalg.norm(left) / size if size else np.nan
        if _has_other_names(fits[name], next(iter(fits.values())), variables):
            overall[name] = np.nan
    return pd.concat(tables), pd.Series(overall), variables


def _own_rows(fit: Coefficients, truth: Mapping[str, Any]) -> pd.DataFrame:
    columns: dict[str, list[Any]] = {}
    for name, estimate in fit.estimate.data_vars.items():
        values = fit.refits[name].values.reshape(-1, estimate.size)
        low, high = np.quantile(values, _INTERVAL, axis=0)
        found = {
            "variable": np.full(estimate.size, name),
            "estimate": estimate.values.ravel(),
            "centre": np.broadcast_to(fit.centres.get(str(name), 0), estimate.shape).ravel(),
            "mean": values.mean(0),
            "sd": values.std(0),
            "low": low,
            "high": high,
            "zero_share": (values == 0).mean(0),
        }
        if truth:
            found["truth"] = _truth_if_it_fits(estimate, truth.get(str(name), np.nan))
            found |= errors_of(values, found["truth"])
        for key, column in found.items():
            columns.setdefault(key, []).append(column)
    joined_columns = {key: np.concatenate(parts) for key, parts in columns.items()}
    return pd.DataFrame(joined_columns, parameter_names(fit.estimate))


def _truth_if_it_fits(estimate: xr.DataArray, value: Any) -> Array:
    """Another model may give the same name to a variable of another shape."""
    try:
        return true_values(estimate, value).ravel()
    except ValueError:
        return np.full(estimate.size, np.nan)


def _likely_coefficients(fits: Mapping[Any, Coefficients]) -> list[str]:
    """Among whole models: the reference's variables that others have too, vectors if any."""
    reference, *others = fits.values()
    vectors = [name for name in reference.names if reference.estimate[name].ndim]
    names = vectors or reference.names
    return [name for name in names if any(name in each.names for each in others)] or names


def _has_other_names(fit: Coefficients, reference: Coefficients, variables: list[str]) -> bool:
    """A model that lacks a variable but has one of its own may only have renamed it."""
    lacks = any(name not in fit.estimate or name not in reference.estimate for name in variables)
    return lacks and any(name not in reference.estimate for name in fit.names)


def caveats(fits: Mapping[Any, Coefficients], variables: list[str]) -> Iterator[str]:
    reference = next(iter(fits.values()))
    if renamed := [k for k, fit in fits.items() if _has_other_names(fit, reference, variables)]:
        yield (
            f"No shrinkage is given for {listed(renamed)}. Give the coefficients one name in all "
            "models, with `pm.Deterministic` if need be."
        )
    for name in variables:
        arrays = [fit.estimate[name] for fit in fits.values() if name in fit.estimate]
        counted = any(is_counting(x.get_index(dim)) for x in arrays for dim in x.dims)
        if counted and len({x.shape for x in arrays}) > 1:
            yield f"The entries of {name!r} are matched by position. Coords would name them."


def joined(estimates: Mapping[Any, xr.Dataset]) -> xr.Dataset:
    """Along ``prior``, with NaN for what a candidate lacks."""
    dims: dict[Any, Any] = {}
    parts = []
    for label, dataset in estimates.items():
        clashes = {
            name: f"{name} ({label})"
            for name, array in dataset.data_vars.items()
            if dims.setdefault(name, array.dims) != array.dims
        }
        parts.append(dataset.rename(clashes))
    index = pd.Index(list(estimates), name="prior", tupleize_cols=False)
    labels = xr.DataArray(np.asarray(index), dims="prior", name="prior")
    return xr.concat(parts, labels, data_vars="all", join="outer").drop_attrs()
