"""Traces made without a sampler, and brute-force answers."""

from itertools import pairwise

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import from_dict
from scipy import integrate


def trace_of(posterior, dims=None, coords=None, **groups):
    """A DataTree of arrays whose first two axes are chain and draw."""
    return from_dict({"posterior": posterior, **groups}, dims=dims, coords=coords)


def with_log_likelihood(tree, model):
    """The trace with PyMC's own log-likelihood, and the data that a fit would record."""
    trace = tree.copy()
    mode = {"mode": pm.pytensorf.pytensor.compile.mode.Mode("py", "stabilize")}
    logs = pm.compute_log_likelihood(
        trace, model=model, extend_inferencedata=False, progressbar=False, compile_kwargs=mode
    )
    logs = logs.to_dataset() if isinstance(logs, xr.DataTree) else logs
    tree = tree.copy()
    tree["log_likelihood"] = logs
    observed = {}
    for rv in model.observed_RVs:
        values, dims = model.rvs_to_values[rv].eval(), logs[rv.name].dims[2:]
        extra = [f"{rv.name}_part_{k}" for k in range(values.ndim - len(dims))]
        observed[rv.name] = xr.DataArray(values, {d: logs[d] for d in dims}, [*dims, *extra])
    tree["observed_data"] = xr.Dataset(observed)
    return tree


def integrated_variance(logpdf, edges, weights=None):
    """-log Z by SciPy's quadrature. ``logpdf(y)`` gives one value for each member."""
    pieces = [
        integrate.quad(
            lambda y: np.exp(np.average(logpdf(y), weights=weights)),
            a,
            b,
            epsabs=1e-13,
            epsrel=1e-12,
            limit=500,
        )[0]
        for a, b in pairwise(edges)
    ]
    return -np.log(sum(pieces))


def summed_variance(logpmf, stop, start=0, weights=None):
    """-log Z by a plain sum. ``logpmf(y)`` takes a column of counts."""
    logs = logpmf(np.arange(start, stop)[:, None])
    return -np.log(np.exp(np.average(logs, axis=1, weights=weights)).sum())


def normal_variance(mu, sigma):
    """Heskes' second example, for members along the first axis."""
    mu, sigma = np.broadcast_arrays(mu, sigma)
    pooled = 1 / np.mean(sigma**-2.0, 0)
    mean = pooled * np.mean(mu / sigma**2, 0)
    return 0.5 * np.mean((mu - mean) ** 2 / sigma**2 + np.log(sigma**2 / pooled), 0)


def regression(n_rows=40, n_draws=300, seed=0):
    """A Normal regression, made-up draws for it, and each draw's means and scale."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 2))
    y = 1 + x @ [0.5, -1] + rng.normal(size=n_rows)
    coords = {"row": [f"r{k}" for k in range(n_rows)], "feature": ["u", "v"]}
    with pm.Model(coords=coords) as model:
        design, target = pm.Data("x", x, dims=("row", "feature")), pm.Data("target", y, dims="row")
        mean = pm.Normal("a") + design @ pm.Normal("b", dims="feature")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=target, dims="row")
    draws = {
        "a": rng.normal(1, 0.15, (2, n_draws)),
        "b": rng.normal([0.5, -1], 0.15, (2, n_draws, 2)),
        "sigma": rng.lognormal(0, 0.1, (2, n_draws)),
    }
    mu = (draws["a"][..., None] + draws["b"] @ x.T).reshape(-1, n_rows)
    return model, trace_of(draws, {"b": ["feature"]}, coords), mu, draws["sigma"].reshape(-1, 1)
