"""The trace alone against ``az.loo``, and the memory that large inputs need."""

import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from arviz_base import from_dict
from scipy import stats
from timing import header, in_fresh_process, peak_megabytes, row, seconds

import pp_bvd as bvd

N_DRAWS, LARGE_ROWS, FILE_ROWS = 4000, 100_000, 50_000


def radon_like(hyperprior=1.0, n_rows=919, n_groups=85, seed=0):
    """Varying intercepts, of the size of the radon example."""
    import pymc as pm

    rng = np.random.default_rng(seed)
    group = rng.choice(n_groups, n_rows, p=rng.dirichlet(np.ones(n_groups)))
    floor = rng.random(n_rows) < 0.17
    y = rng.normal(rng.normal(1.5, 0.3, n_groups)[group] - 0.7 * floor, 0.73)
    with pm.Model() as model:
        level, tau = pm.Normal("level", 0, 5), pm.HalfNormal("tau", hyperprior)
        effect = pm.Normal("effect", level, tau, shape=n_groups)
        mean = effect[group] + pm.Normal("slope", 0, 5) * floor
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return model


def varying_intercepts(seed=0):
    """The model and its fit, which stores no mean."""
    import pymc as pm

    with radon_like(seed=seed) as model:
        trace = pm.sample(chains=4, nuts_sampler="nutpie", random_seed=seed, progressbar=False)
        pm.compute_log_likelihood(trace, progressbar=False)
    return model, trace


def write_large_file(path):
    """A stored mean and its log-likelihood, written a slab at a time."""
    import h5netcdf

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, FILE_ROWS))
    slope, sigma = rng.normal(0, 0.01, (4, 1000)), rng.lognormal(0, 0.01, (4, 1000))
    small = from_dict({"posterior": {"slope": slope, "sigma": sigma}, "observed_data": {"y": y}})
    small["log_likelihood"] = xr.Dataset(coords=small["posterior"].to_dataset().coords)
    small.to_netcdf(path, engine="h5netcdf")
    with h5netcdf.File(path, "a") as file:
        arrays = []
        for group, name in (("posterior", "mu"), ("log_likelihood", "y")):
            file[group].dimensions["y_dim_0"] = FILE_ROWS
            arrays.append(file[group].create_variable(name, ("chain", "draw", "y_dim_0"), float))
        for chain, first in np.ndindex(4, 10):
            at = chain, slice(100 * first, 100 * (first + 1))
            mu = slope[at][:, None] * x
            arrays[0][at], arrays[1][at] = mu, stats.norm.logpdf(y, mu, sigma[at][:, None])


def memory_of_a_file(path):
    bvd.decompose(path, progressbar=False)
    return [peak_megabytes()]


def memory_from_a_model():
    from glms import regression

    model, trace, _ = regression("Normal", LARGE_ROWS, N_DRAWS, log_likelihood=False)
    before = peak_megabytes(reset=True)
    bvd.decompose(trace, model=model, progressbar=False)
    return [peak_megabytes() - before]


def main():
    from arviz_stats import loo

    model, trace = varying_intercepts()
    tree = trace if isinstance(trace, xr.DataTree) else trace.to_datatree()
    alone, known = (bvd.decompose(trace, model=m).pointwise["variance"] for m in (None, model))
    ours, theirs = seconds(lambda: bvd.decompose(trace), 3), seconds(lambda: loo(tree), 3)
    header("The trace alone", "decompose, s", "az.loo, s", "ratio", "largest gap to model=")
    gap = float(abs(alone / known - 1).max())
    row("919 rows, 85 groups, 4,000 draws", ours, theirs, ours / theirs, gap)
    header("Memory", "MB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.nc")
        write_large_file(path)
        name = f"A NetCDF file of {path.stat().st_size / 1e9:.1f} GB, the whole process"
        row(name, *in_fresh_process("any_trace", "memory_of_a_file", str(path)))
    name = f"A model of {N_DRAWS:,} draws x {LARGE_ROWS:,} rows, beyond its inputs"
    row(name, *in_fresh_process("any_trace", "memory_from_a_model"))


if __name__ == "__main__":
    main()
