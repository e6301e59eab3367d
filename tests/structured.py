"""Simulated series and grouped rows, each with its fit's diagnosis and its true bias in nats."""

import numpy as np
import pandas as pd
import posteriors as fits
from scipy import signal

import pp_bvd as bvd


def _diagnosed(design, y, rng, covariates, scale=10.0):
    beta, sigma = fits.normal_draws(design, y, rng, scale, count=600)
    tree = fits.trace_from(
        {"mu": beta @ design.T, "sigma": sigma},
        observed_data={"y": y},
        dims={"mu": ["row"], "y": ["row"]},
    )
    params = {"mu": "mu", "sigma": "sigma"}
    return bvd.diagnose(
        tree, family="Normal", params=params, covariates=covariates, progressbar=False
    )


def _series(rng, n, *lags):
    return signal.lfilter([1], np.r_[1, -np.array(lags)], rng.normal(size=n + 100))[100:]


def trend(rng, rho=0.6, bend=0.0, n=250):
    """A line through autoregressive errors, with the rows shuffled."""
    order, t = rng.permutation(n), np.linspace(-1, 1, n)
    y = t + bend * t**2 + _series(rng, n, rho)
    dates = pd.date_range("2020", periods=n, freq="W")[order]
    found = _diagnosed(fits.with_intercept(t[order]), y[order], rng, {"week": dates.to_numpy()})
    return found, -n / 2 * np.log(1 - rho**2)


def one_lag(rng, second=-0.4, n=300):
    """An AR(1) regression on an AR(2) series. Only the lagged outcome shows the order."""
    y = _series(rng, n + 1, 0.7, second)
    found = _diagnosed(fits.with_intercept(y[:-1]), y[1:], rng, {"last": y[:-1]})
    return found, -n / 2 * np.log(1 - second**2)


def smooth(rng, n=200, width=4):
    """A sound Gaussian process, which leans on each row's neighbours."""
    t = np.arange(n)
    basis = np.exp(-np.square((t[:, None] - t[::width]) / width))
    y = basis @ rng.normal(0, 2, basis.shape[1]) + rng.normal(size=n)
    return _diagnosed(basis, y, rng, {"t": t}, 2.0), 0


def sorted_table(rng, n=300):
    """Sound, but sorted by outcome within each of a few groups."""
    site, y = np.arange(n) // 100, np.sort(rng.normal(size=(3, n // 3))).ravel()
    return _diagnosed(np.ones((n, 1)), y, rng, {"site": site, "x": rng.normal(size=n)}), 0


def slopes(rng, spread=0.7, modelled=False, n_sites=15, each=20):
    """A panel, with an intercept for each site and one slope for all, unless ``modelled``."""
    site, x = np.repeat(np.arange(n_sites), each), rng.normal(size=n_sites * each)
    own, marks = rng.normal(0, spread, n_sites), np.eye(n_sites)[site]
    y = rng.normal(size=n_sites)[site] + own[site] * x + rng.normal(size=len(x))
    design = np.column_stack([marks, marks * x[:, None] if modelled else x])
    covariates = {"site": pd.Categorical(site), "x": x, "visit": np.arange(len(x)) % each}
    bias = 0 if modelled else len(x) / 2 * np.log1p(own.var())
    return _diagnosed(design, y, rng, covariates, 1.0), bias


def noise(rng, kind, n=300):
    errors = {
        "clusters": np.where(rng.random(n) < 0.35, 4.5, 0) + rng.normal(size=n),
        "skewed": rng.gamma(2, size=n),
        "heavy": rng.standard_t(3, n),
        "flat": rng.uniform(size=n),
    }
    x = rng.normal(size=n)
    return _diagnosed(fits.with_intercept(x), x + errors[kind], rng, {"x": x}), np.nan


def panel(rng, rho=0.7, modelled=True, n_subjects=30, each=12):
    """Short series in a shuffled table, with an intercept for each subject if ``modelled``."""
    subject, week = np.divmod(rng.permutation(n_subjects * each), each)
    errors = np.array([_series(rng, each, rho) for _ in range(n_subjects)])
    y = rng.normal(size=n_subjects)[subject] + errors[subject, week]
    design = np.column_stack([np.eye(n_subjects)[subject] if modelled else week**0, week])
    return _diagnosed(design, y, rng, {"subject": subject, "week": week}, 1.0), np.nan
