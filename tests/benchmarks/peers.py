"""What users run today to refit a model, and the models that the benchmarks refit."""

import logging

import numpy as np
import pymc as pm
from mlxtend.evaluate import bias_variance_decomp
from sklearn import datasets
from timing import seconds

NOISE = 55.0


def problem(name, prior=pm.Normal, learn_noise=False):
    """A model and its data. On diabetes, strength times NOISE squared is scikit-learn's alpha."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x = (x - x.mean(0)) / x.std(0)
    with pm.Model() as model:
        mean = pm.Flat("a") + pm.Data("x", x) @ prior("beta", 0, 1, shape=x.shape[1])
        if name == "diabetes":
            sigma = pm.HalfNormal("sigma", 100) if learn_noise else NOISE
            pm.Normal("y", mean, sigma, observed=pm.Data("target", y))
        else:
            pm.Bernoulli("y", logit_p=mean, observed=pm.Data("target", y))
    return model, x, y


def loop(model, x, y, fit, count):
    """Seconds for each refit of a `set_data` loop, after one that fills the compile cache."""
    logging.getLogger("pymc").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)

    def refit():
        rows = rng.integers(len(y), size=len(y))
        pm.set_data({"x": x[rows], "target": y[rows]}, model=model)
        fit(model=model, progressbar=False)

    refit()
    each = seconds(lambda: [refit() for _ in range(count)]) / count
    pm.set_data({"x": x, "target": y}, model=model)
    return each


def mlxtend(estimator, x, y, count):
    loss = "0-1_loss" if hasattr(estimator, "predict_proba") else "mse"
    return seconds(lambda: bias_variance_decomp(estimator, x, y, x, y, loss, count, 0))
