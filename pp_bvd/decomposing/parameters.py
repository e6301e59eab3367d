"""Bias and variance of the parameters themselves."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from pp_bvd.arguments import listed, warn
from pp_bvd.arrays import Array
from pp_bvd.integrate.tabulate import wrapped
from pp_bvd.io.traces import TraceLike, group, read_if_it_has
from pp_bvd.labels.draws import Draws
from pp_bvd.labels.parameters import CIRCULAR, parameter_names, unwrapped
from pp_bvd.labels.tables import true_values
from pp_bvd.sources.record import REFITS_GROUP, Record


def decompose_parameters(
    refits: TraceLike, truth: Mapping[str, object] | None = None
) -> pd.DataFrame:
    """Each parameter's mean, bias, variance and mean squared error over refits.

    The estimate from a data set is its mode, or its posterior mean.

    Parameters
    ----------
    refits : DataTree or path
        The result of `refit`.
    truth : dict, optional
        True values of some variables. It counts only for simulated or supplied data sets:
        resamples are centred on the fit at hand, so they say nothing about bias.

    Returns
    -------
    pandas.DataFrame
        A row for each parameter, named as ArviZ's summary names it. ``bias`` has a sign, and
        ``mse = bias**2 + variance``. Both are NaN where they cannot be known.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pp_bvd as bvd
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mu", 0, 0.5), 1, observed=np.zeros(4))
    >>> refits = bvd.refit(model, 4000, simulate_from={"mu": 2.0}, random_seed=1)
    >>> bvd.decompose_parameters(refits, truth={"mu": 2.0}).round(1)
        mean  bias  variance  mse
    mu   1.0  -1.0       0.1  1.1
    """
    tree = read_if_it_has(REFITS_GROUP, refits)
    posterior = group(tree, "posterior")
    record = Record.of(tree, Draws.of(posterior, ("chain", "draw")))
    if record is None:
        raise ValueError("This trace holds no refits. Make them with `refit(model)`.")
    if truth is not None and not isinstance(truth, Mapping):
        raise TypeError("`truth` must be a dict of true parameter values.")
    if truth is None and record.truth is not None:
        truth = {
            str(k): x.squeeze(("chain", "draw"), drop=True)
            for k, x in record.truth.items()
            if k in posterior
        }
    if truth and record.in_bag is not None:
        warn(
            "Resampled refits cannot show bias, so `truth` was not used. Refit with "
            "`simulate_from=truth`."
        )
        truth = None
    if truth and (unknown := truth.keys() - posterior.data_vars.keys()):
        raise ValueError(
            f"The truth names {listed(unknown)}, but the refits have {listed(posterior.data_vars)}."
        )
    estimates = estimates_of(posterior, record.nested).transpose("refit", ...)
    point = estimates.isel(refit=0)
    tables = [
        pd.DataFrame(errors_of(x, true_values(point[name], (truth or {}).get(str(name), np.nan))))
        for name, x in estimates.data_vars.items()
    ]
    return pd.concat(tables).set_axis(parameter_names(point))


def estimates_of(posterior: xr.Dataset, nested: bool) -> xr.Dataset:
    """One estimate for each data set, along the dimension ``refit``."""
    if nested:
        estimates = (
            unwrapped(posterior, ["draw"]).mean("draw", keep_attrs=True).rename(chain="refit")
        )
    else:
        estimates = posterior.isel(chain=0, drop=True).rename(draw="refit")
    return unwrapped(estimates, ["refit"])


def errors_of(estimates: xr.DataArray, truth: Array) -> dict[str, Array]:
    """For each entry of a variable whose first dimension is ``refit``."""
    values = estimates.values.reshape(len(estimates), -1)
    errors = values - truth.ravel()
    if estimates.attrs.get(CIRCULAR):
        errors += wrapped(errors.mean(0)) - errors.mean(0)
    return {
        "mean": values.mean(0),
        "bias": errors.mean(0),
        "variance": values.var(0),
        "mse": np.square(errors).mean(0),
    }
