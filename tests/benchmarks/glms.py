"""Regressions of many families, with draws as wide as their posteriors would be."""

import numpy as np
import pymc as pm
from arviz_base import from_dict
from scipy import special, stats

N_PREDICTORS = 5


def _censored(y, eta, s):
    weibull = stats.weibull_min(2 * s, scale=np.exp(eta))
    return np.where(y >= 3, weibull.logsf(3), weibull.logpdf(y))


def _zero_inflated(y, eta, s):
    return np.log(0.3 * (y == 0) + 0.7 * stats.nbinom.pmf(y, 3 * s, 3 * s / (3 * s + np.exp(eta))))


# For each family: PyMC's keywords, and SciPy's distribution, from a predictor and a scale near one.
GLMS = {
    "Normal": (lambda m, e, s: {"mu": e, "sigma": s}, lambda e, s: stats.norm(e, s)),
    "Bernoulli": (lambda m, e, s: {"logit_p": e}, lambda e, s: stats.bernoulli(special.expit(e))),
    "Poisson": (lambda m, e, s: {"mu": m.exp(e)}, lambda e, s: stats.poisson(np.exp(e))),
    "Gamma": (
        lambda m, e, s: {"alpha": 3 * s, "beta": 3 * s / m.exp(e)},
        lambda e, s: stats.gamma(3 * s, scale=np.exp(e) / (3 * s)),
    ),
    "StudentT": (
        lambda m, e, s: {"nu": 5 * s**4, "mu": e, "sigma": s},
        lambda e, s: stats.t(5 * s**4, e, s),
    ),
    "NegativeBinomial": (
        lambda m, e, s: {"mu": 4 * m.exp(e), "alpha": 2 * s},
        lambda e, s: stats.nbinom(2 * s, 2 * s / (2 * s + 4 * np.exp(e))),
    ),
    "LogNormal": (
        lambda m, e, s: {"mu": e, "sigma": s},
        lambda e, s: stats.lognorm(s, scale=np.exp(e)),
    ),
    "Binomial": (
        lambda m, e, s: {"n": 20, "logit_p": e},
        lambda e, s: stats.binom(20, special.expit(e)),
    ),
    "Beta": (
        lambda m, e, s: {"alpha": 9 * s * m.exp(e), "beta": 9 * s},
        lambda e, s: stats.beta(9 * s * np.exp(e), 9 * s),
    ),
    "Weibull": (
        lambda m, e, s: {"alpha": 2 * s, "beta": m.exp(e)},
        lambda e, s: stats.weibull_min(2 * s, scale=np.exp(e)),
    ),
    "Laplace": (lambda m, e, s: {"mu": e, "b": s}, lambda e, s: stats.laplace(e, s)),
    "SkewNormal": (
        lambda m, e, s: {"mu": e, "sigma": s, "alpha": 2.0},
        lambda e, s: stats.skewnorm(2, e, s),
    ),
}
WRAPPED = {
    "Censored Weibull": (
        lambda e, s, y: pm.Censored(
            "y", pm.Weibull.dist(2 * s, pm.math.exp(e)), None, 3.0, observed=y
        ),
        lambda rng, e: np.minimum(rng.weibull(2, len(e)) * np.exp(e), 3),
        _censored,
    ),
    "ZeroInflatedNegativeBinomial": (
        lambda e, s, y: pm.ZeroInflatedNegativeBinomial(
            "y", 0.7, pm.math.exp(e), 3 * s, observed=y
        ),
        lambda rng, e: rng.negative_binomial(3, 3 / (3 + np.exp(e))) * (rng.random(len(e)) < 0.7),
        _zero_inflated,
    ),
}


def regression(family, n_rows, n_draws=4000, log_likelihood=True, seed=0):
    """A model, its trace, and the design matrix."""
    rng = np.random.default_rng(seed)
    x = np.c_[np.ones(n_rows), rng.normal(size=(n_rows, N_PREDICTORS - 1))]
    truth = np.array([0.6, 0.3, -0.3, 0.2, 0.1])
    beta = truth + rng.normal(size=(4, n_draws // 4, N_PREDICTORS)) / np.sqrt(n_rows)
    scale = np.exp(rng.normal(size=(4, n_draws // 4)) / np.sqrt(n_rows))
    with pm.Model() as model:
        eta, s = x @ pm.Normal("beta", shape=N_PREDICTORS), pm.HalfNormal("scale")
        if family in GLMS:
            keywords, frozen = GLMS[family]
            y = frozen(x @ truth, 1.0).rvs(random_state=rng)
            getattr(pm, family)("y", **keywords(pm.math, eta, s), observed=y)

            def logp(y, e, s):
                return (frozen(e, s).logpmf if y.dtype.kind == "i" else frozen(e, s).logpdf)(y)
        else:
            observe, simulate, logp = WRAPPED[family]
            y = simulate(rng, x @ truth)
            observe(eta, s, y)
    groups = {"posterior": {"beta": beta, "scale": scale}, "observed_data": {"y": y}}
    if log_likelihood:
        chains = [logp(y, b @ x.T, s[:, None]) for b, s in zip(beta, scale, strict=True)]
        groups["log_likelihood"] = {"y": np.array(chains)}
    return model, from_dict(groups), x


def with_stored_parameters(family, trace, x):
    """The trace with each row's parameters in its posterior, and the ``params`` that name them."""
    trace = trace.copy()
    posterior = trace["posterior"].to_dataset()
    eta = (("chain", "draw", "y_dim_0"), posterior["beta"].values @ x.T)
    stored = GLMS[family][0](np, posterior.assign(eta=eta)["eta"], posterior["scale"])
    arrays = {
        key: value.transpose("chain", "draw", ...)
        for key, value in stored.items()
        if np.ndim(value)
    }
    trace["posterior"] = posterior.assign(
        {key: value.copy(data=np.ascontiguousarray(value)) for key, value in arrays.items()}
    )
    return trace, stored | {key: key for key in arrays}
