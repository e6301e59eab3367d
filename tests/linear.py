"""Regressions to refit, and the resamples behind a seed."""

import numpy as np
import pymc as pm

from pp_bvd.model.view import ModelView
from pp_bvd.refitting.options import Options
from pp_bvd.refitting.problem import Problem
from pp_bvd.refitting.runs import Job


def data(n_rows=60, n_predictors=4, seed=0, beta=None):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, n_predictors))
    beta = np.resize([1.0, -0.5, 0, 0], n_predictors) if beta is None else beta
    return x, 0.5 + x @ beta + rng.normal(size=n_rows)


def linear(x, y, prior=pm.Normal, scale=1.0, sigma=1.0):
    """With a flat intercept. A ``sigma`` of None is learned."""
    with pm.Model() as model:
        spread = () if prior is pm.Flat else (0, np.float64(scale))
        mean = pm.Flat("a") + pm.Data("x", x) @ prior("beta", *spread, shape=x.shape[1])
        pm.Normal("y", mean, sigma or pm.HalfNormal("sigma", 5), observed=pm.Data("target", y))
    return model


def logistic(x, y, prior=pm.Normal, scale=1.0):
    with pm.Model() as model:
        spread = () if prior is pm.Flat else (0, np.float64(scale))
        logit = pm.Flat("a") + x @ prior("beta", *spread, shape=x.shape[1])
        pm.Bernoulli("y", logit_p=logit, observed=y)
    return model


def grouped(centred=False, n_groups=12, each=6, seed=0):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(n_groups), each)
    y = rng.normal(0, 0.8, n_groups)[group] + rng.normal(size=len(group))
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        if centred:
            effect = pm.Normal("effect", 0, tau, shape=n_groups)
        else:
            effect = pm.Deterministic("effect", tau * pm.Normal("z", shape=n_groups))
        pm.Normal("y", effect[group], 1, observed=y)
    return model, group, y


def counts_of(model, n, seed, **options):
    """How often each refit saw each row, as (refits, rows)."""
    job = Job([Problem(ModelView(model))], Options(n=n, random_seed=seed, **options))
    datasets = job.run(lambda run: run.design)
    (weights,) = datasets.take(np.arange(n)).values()
    return weights.T.astype(int)


def in_bag(refits):
    record = refits["refits"]
    return np.unpackbits(record["in_bag"].values, 1, int(np.sum(record.attrs["n_rows"]))) > 0
