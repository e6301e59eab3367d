"""Refits of models with many parameters, and of a Gaussian process beside ``pm.sample``."""

import time
from functools import partial

import numpy as np
import pymc as pm
from timing import header, in_fresh_process, peak_megabytes, row, seconds

import pp_bvd as bvd

refit = partial(bvd.refit, random_seed=0, progressbar=False)


def _measured(model):
    start = time.process_time()
    return [seconds(partial(refit, model)), time.process_time() - start, peak_megabytes()]


def groups(count):
    rng, group = np.random.default_rng(0), np.arange(5 * count) // 5
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("u", shape=count)[group]
        y = rng.normal(rng.normal(size=count)[group])
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return _measured(model)


def coefficients(count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, count))
    with pm.Model() as model:
        mean = pm.Normal("a") + x @ pm.Normal("b", shape=count)
        pm.Normal("y", mean, 1, observed=rng.normal(x.mean(1) * count**0.5))
    return _measured(model)


def gaussian_process():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    with pm.Model() as model:
        kernel = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma("ell", 5, 5))
        f = pm.gp.HSGP(m=[30], c=1.5, cov_func=kernel).prior("f", X=x[:, None])
        y = rng.normal(np.sin(x) + 0.3 * np.cos(3 * x), 0.3)
        pm.Normal("y", pm.Normal("a") + f, pm.HalfNormal("sigma"), observed=y)
    return model


def main():
    header("200 MAP refits", "Seconds", "Seconds of CPU", "Peak memory of the process, MB")
    for name, count in (
        ("groups", 400),
        ("groups", 4000),
        ("coefficients", 500),
        ("coefficients", 5000),
    ):
        row(f"{count:,} {name}", *in_fresh_process("large_refits", name, count))
    header("HSGP, with a warm cache", "`pm.sample`, s", "72 NUTS refits, s", "Times as long")
    model = gaussian_process()
    sample = partial(pm.sample, model=model, random_seed=0, progressbar=False)
    theirs, ours = seconds(sample, 2), seconds(partial(refit, model), 2)
    row("200 rows", theirs, ours, ours / theirs)
