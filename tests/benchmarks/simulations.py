"""Comparisons whose truth is known, because data sets can be drawn at will.

Every fit here is made by NumPy or scikit-learn, so the truth owes nothing to ``pp_bvd``.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from arviz_base import from_dict
from scipy import special, stats

import pp_bvd as bvd
from pp_bvd.comparing.entries import Entry
from pp_bvd.comparing.table import ranked
from pp_bvd.held_out.exact import Refitter
from pp_bvd.sources.request import Request
from pp_bvd.workers import Workers

PARTS = ["loss", "from_bias_and_noise", "from_variance"]
_DRAWS, _DRAWS_FOR_TRUTH, _FITS_FOR_TRUTH, _TEST_ROWS = 2000, 400, 200, 1000


@dataclass(frozen=True)
class Linear:
    """A Normal regression whose slopes have the prior scale ``tau``. Scales that are None are
    learned, under HalfNormal(2) priors. On a fine grid of them, all else is conjugate."""

    tau: float | None
    sigma: float | None = 1.0
    # It uses only the first so many predictors.
    width: int | None = None
    family = "Normal"

    def _on_grid(self, x, y):
        grids = [
            np.geomspace(least, 4, 45) if given is None else [float(given)]
            for given, least in ((self.tau, 0.02), (self.sigma, 0.4))
        ]
        tau, sigma = (each.reshape(-1, 1) for each in np.meshgrid(*grids))
        squares, axes = np.linalg.eigh(x.T @ x)
        precision, pull = squares / sigma**2 + tau**-2, y @ x @ axes / sigma**2
        logp = (pull**2 / precision - np.log(precision * tau**2)).sum(1, keepdims=True) / 2
        logp -= len(y) * np.log(sigma) + y @ y / (2 * sigma**2)
        logp += np.log(tau * sigma) - (tau**2 + sigma**2) / 8
        return special.softmax(logp[:, 0]), sigma, axes, pull / precision, precision

    def fit(self, x, y, count, rng):
        chances, sigma, axes, mean, precision = self._on_grid(x[:, : self.width], y)
        at = rng.choice(len(chances), count, p=chances)
        beta = rng.normal(mean[at], precision[at] ** -0.5) @ axes.T
        return {"beta": beta, "sigma": sigma[at, 0]}

    def left_out(self, x, y, rng):
        """Each row's exact loss under the fit to the others."""
        x = x[:, : self.width]
        chances, sigma, axes, mean, precision = self._on_grid(x, y)
        kept = 1 - (1 / precision) @ (x @ axes).T ** 2 / sigma**2
        logp = stats.norm.logpdf((y - mean @ (x @ axes).T) / kept, 0, sigma / kept**0.5)
        return special.logsumexp(-logp, 0, chances[:, None])

    def predict(self, fit, x):
        return {"mu": fit["beta"] @ x[:, : self.width].T, "sigma": fit["sigma"][:, None]}

    def logp(self, fit, x, y):
        mu, sigma = self.predict(fit, x).values()
        return -((y - mu) ** 2) / (2 * sigma**2) - np.log(sigma * np.sqrt(2 * np.pi))

    def natural(self, fit, x):
        """The natural parameters of the draws' logarithmic pool."""
        precision = fit["sigma"] ** -2
        pull = x[:, : self.width] @ (precision @ fit["beta"]) / len(precision)
        return np.array(np.broadcast_arrays(pull, precision.mean()))

    def log_normaliser(self, natural):
        return (natural[0] ** 2 / natural[1] - np.log(natural[1])) / 2


@dataclass(frozen=True)
class Glm:
    """A logistic or Poisson regression, by importance sampling from a t around the mode."""

    family: str
    tau: float
    width: int | None = None

    def log_normaliser(self, natural):
        rate = np.exp(natural[0])
        return rate if self.family == "Poisson" else np.log1p(rate)

    def _mode(self, x, y, start=0.0):
        """By Newton's method, with the curvature there."""
        beta = np.zeros(x.shape[1]) + start
        for _ in range(100):
            mean = (np.exp if self.family == "Poisson" else special.expit)(x @ beta)
            spread = mean if self.family == "Poisson" else mean * (1 - mean)
            curvature = (x.T * spread) @ x + np.eye(len(beta)) / self.tau**2
            step = np.linalg.solve(curvature, (y - mean) @ x - beta / self.tau**2)
            beta += step / max(1, abs(step).max())
            if abs(step).max() < 1e-3:
                break
        return beta, curvature

    def _proposed(self, x, y, steps, start=0.0):
        """Draws, and their log weights up to a constant that only ``steps`` sets."""
        beta, curvature = self._mode(x, y, start)
        root = np.linalg.inv(np.linalg.cholesky(curvature))
        draws = beta + steps @ root
        logp = self.logp({"beta": draws}, x, y).sum(1) - (draws**2).sum(1) / (2 * self.tau**2)
        proposal = -(10 + len(beta)) / 2 * np.log1p((steps**2).sum(1) / 10)
        return draws, logp - proposal + np.log(root.diagonal()).sum()

    def _steps(self, x, count, rng):
        return rng.normal(size=(count, x.shape[1])) / np.sqrt(rng.chisquare(10, (count, 1)) / 10)

    def fit(self, x, y, count, rng):
        x = x[:, : self.width]
        draws, logs = self._proposed(x, y, self._steps(x, 4 * count, rng))
        return {"beta": rng.choice(draws, count, p=special.softmax(logs))}

    def left_out(self, x, y, rng):
        """As a ratio of marginal likelihoods, with a refit for each row."""
        x = x[:, : self.width]
        steps = self._steps(x, 50, rng)
        steps, start = np.r_[steps, -steps], self._mode(x, y)[0]
        *without, whole = (
            np.logaddexp.reduce(self._proposed(x[kept], y[kept], steps, start)[1])
            for kept in np.arange(len(y)) != np.arange(len(y) + 1)[:, None]
        )
        return without - whole

    def predict(self, fit, x):
        eta = fit["beta"] @ x[:, : self.width].T
        return {"mu": np.exp(eta)} if self.family == "Poisson" else {"logit_p": eta}

    def logp(self, fit, x, y):
        eta = fit["beta"] @ x[:, : self.width].T
        return y * eta - self.log_normaliser([eta]) - special.gammaln(y + 1)

    def natural(self, fit, x):
        return (x[:, : self.width] @ fit["beta"].mean(0))[None]


class Mode(Linear):
    """The mode under a Laplace prior of scale ``tau``, or with no prior and a learned noise."""

    def fit(self, x, y, count, rng):
        from sklearn.linear_model import lasso_path

        x = x[:, : self.width]
        if self.tau is None:
            beta = np.linalg.lstsq(x, y)[0]
        else:
            beta = lasso_path(x, y, alphas=[1 / (self.tau * len(y))], tol=1e-8)[1][:, 0]
        sigma = self.sigma or np.sqrt(np.mean((y - x @ beta) ** 2))
        return {"beta": beta[None], "sigma": np.array([sigma])}

    def left_out(self, x, y, rng):
        return np.ravel(
            [
                -self.logp(self.fit(x[~own], y[~own], 1, rng), x[own], y[own])
                for own in np.eye(len(y), dtype=bool)
            ]
        )

    def model(self, x, y):
        import pymc as pm

        x = x[:, : self.width]
        with pm.Model() as model:
            if self.tau is None:
                beta = pm.Flat("beta", shape=x.shape[1])
            else:
                beta = pm.Laplace("beta", 0, self.tau, shape=x.shape[1])
            pm.Normal("y", x @ beta, self.sigma or pm.HalfFlat("sigma"), observed=y)
        return model


def entry_of(candidate, fit, x, y):
    """A posterior on some rows, as `compare` reads it from two chains."""
    draws = {name: np.array(np.split(each, 2)) for name, each in candidate.predict(fit, x).items()}
    draws = {name: each[..., 0] if name == "sigma" else each for name, each in draws.items()}
    dims = {name: ["row"] for name in [*draws, "y"] if name != "sigma"}
    tree = from_dict({"posterior": draws, "observed_data": {"y": y}}, dims=dims)
    request = Request(family=candidate.family, params={name: name for name in draws})
    return Entry.of(tree, request, [None])


def held_out(candidate, x, y, rng):
    """What `compare` does with a posterior and its model, with exact draws in place of NUTS."""

    class ExactRefitter(Refitter):
        def sample(self, left_out):
            for k, (ensemble,) in enumerate(left_out):
                own = ensemble.rows.cells
                fit = candidate.fit(np.delete(x, own, 0), np.delete(y, own), _DRAWS, rng)
                yield k, entry_of(candidate, fit, x[own], y[own]).ensembles

    entry, workers = entry_of(candidate, candidate.fit(x, y, _DRAWS, rng), x, y), Workers()
    return entry.posterior(None, ExactRefitter(None, workers)).left_out(workers)[0]


@dataclass(frozen=True)
class Setting:
    """Data sets share their predictors, and differ in their outcomes. Two candidates fit each."""

    n_rows: int
    predictors: Callable
    outcomes: Callable
    candidates: tuple

    def compared(self, x, y, rng):
        named = dict(enumerate(self.candidates))
        if isinstance(named[0], Mode):
            models = {name: each.model(x, y) for name, each in named.items()}
            found = bvd.compare_priors(models, n=10, fit="map", random_seed=0, progressbar=False)
            return found.table
        return ranked({name: held_out(each, x, y, rng) for name, each in named.items()})

    def true_losses(self, x, y, rng):
        """Of each candidate's fit to one data set, on many new rows."""
        rows = self.predictors(_TEST_ROWS, rng)
        outcomes = self.outcomes(rows, rng)
        for each in self.candidates:
            logp = each.logp(each.fit(x, y, _DRAWS_FOR_TRUTH, rng), rows, outcomes)
            top = logp.max(0)
            yield -self.n_rows * np.mean(top + np.log(np.exp(logp - top).mean(0)))

    def true_variance(self, candidate, x, rng, redrawn=False):
        """Over data sets that share the candidate's predictors, unless those are ``redrawn``.

        Predictors that a candidate lacks are noise to it, so they are always drawn anew.
        """
        rows, pools = self.predictors(_TEST_ROWS, rng) if redrawn else x, []
        for _ in range(_FITS_FOR_TRUTH):
            own = self.predictors(self.n_rows, rng)
            if not redrawn:
                own[:, : candidate.width] = x[:, : candidate.width]
            fit = candidate.fit(own, self.outcomes(own, rng), _DRAWS_FOR_TRUTH, rng)
            pools.append(candidate.natural(fit, rows))
        # In an exponential family, Heskes' variance is the log normaliser's Jensen gap.
        pools = np.stack(pools, 1)
        gaps = candidate.log_normaliser(pools).mean(0) - candidate.log_normaliser(pools.mean(1))
        return self.n_rows * gaps.mean()

    def trial(self, x, rng):
        """On one data set. Differences are the second candidate's less the first's."""
        y = self.outcomes(x, rng)
        table, true = self.compared(x, y, rng), np.array([*self.true_losses(x, y, rng)])
        exact = [each.left_out(x, y, rng).sum() for each in self.candidates]
        return {
            **{part: table[part][1] - table[part][0] for part in PARTS},
            **{f"{part}_dse": table[f"{part}_dse"].max() for part in PARTS},
            **{f"variance_{k}": table["from_variance"][k] for k in range(2)},
            "exact": exact[1] - exact[0],
            "regret": true[table.index[0]] - true.min(),
            "exact_regret": true[np.argmin(exact)] - true.min(),
        }

    def run(self, count, seed):
        rng = np.random.default_rng(seed)
        x = self.predictors(self.n_rows, rng)
        trials = pd.DataFrame([self.trial(x, rng) for _ in range(count)])
        truths = [
            [self.true_variance(each, x, rng, redrawn) for each in self.candidates]
            for redrawn in (False, True)
        ]
        return Outcome(trials, *np.array(truths))


@dataclass(frozen=True)
class Outcome:
    trials: pd.DataFrame
    true_variances: np.ndarray
    # Were the predictors drawn anew too, and the fits scored on new rows.
    redrawn_variances: np.ndarray

    @property
    def variances(self):
        return self.trials[["variance_0", "variance_1"]].mean().values

    @property
    def true_differences(self):
        """Exact leave-one-out is unbiased for the loss of the fit to all rows but one."""
        loss, variance = self.trials["exact"].mean(), np.diff(self.true_variances)[0]
        return pd.Series([loss, loss - variance, variance], PARTS)

    @property
    def bias(self):
        """Of the difference in loss, and the simulation error of the true difference."""
        exact = self.trials["exact"]
        return (self.trials["loss"] - exact).mean(), stats.sem(exact)

    @property
    def extra_regret(self):
        """Over that of exact leave-one-out, with its simulation error."""
        extra = self.trials["regret"] - self.trials["exact_regret"]
        return extra.mean(), stats.sem(extra)

    @property
    def coverage(self):
        errors = self.trials[[f"{part}_dse" for part in PARTS]].values
        return (abs(self.trials[PARTS] - self.true_differences) <= 2 * errors).mean()


def normal(mean, rng):
    return rng.normal(mean)


def heavy(mean, rng):
    return mean + rng.standard_t(5, len(mean))


def uneven(mean, rng):
    return rng.normal(mean, 0.5 + 0.6 * abs(mean))


def binary(mean, rng):
    return rng.binomial(1, special.expit(mean))


def overdispersed(mean, rng):
    return rng.poisson(np.exp(mean) * rng.gamma(2, 1 / 2, len(mean)))


def regression(n_rows, slopes, *candidates, noise=normal, intercept=None):
    beta = slopes if intercept is None else np.r_[intercept, slopes]

    def predictors(count, rng):
        x = rng.normal(size=(count, len(slopes)))
        return x if intercept is None else np.c_[np.ones(count), x]

    return Setting(n_rows, predictors, lambda x, rng: noise(x @ beta, rng), candidates)


def grouped(n_groups, each, spread, *candidates):
    effects = spread * stats.norm.ppf(np.arange(0.5, n_groups) / n_groups)

    def predictors(count, rng):
        return np.eye(n_groups)[np.arange(count) % n_groups]

    return Setting(n_groups * each, predictors, lambda x, rng: normal(x @ effects, rng), candidates)


def even(count, size):
    return size * np.resize([1.0, -1.0], count)


def fading(count, size):
    return size / np.arange(1, count + 1)


LEARNED = Linear(None, None)
# The jackknife's errors in `pp_bvd.held_out` were chosen on these.
CALIBRATION = {
    "Weak and fitting prior, 2 rows a coefficient": regression(
        40, even(20, 0.3), Linear(3), Linear(0.3)
    ),
    "Weak and strong prior, 10 rows a coefficient": regression(
        100, even(10, 0.3), Linear(3), Linear(0.1)
    ),
    "Learned noise, 20 or 4 predictors, 60 rows": regression(
        60, np.r_[even(4, 0.5), even(16, 0.25)], Linear(1, None), Linear(1, None, 4)
    ),
    "Lasso modes, 4 rows a coefficient": regression(
        60, np.r_[even(3, 1), np.zeros(12)], Mode(2), Mode(0.12)
    ),
    "Logistic, 15 rows a coefficient": regression(
        120, fading(8, 1), Glm("Bernoulli", 2.5), Glm("Bernoulli", 0.25), noise=binary
    ),
    "Partial and no pooling, 3 rows a group": grouped(30, 3, 0.7, LEARNED, Linear(3, None)),
    "Poisson on overdispersed counts": regression(
        120,
        fading(4, 0.4),
        Glm("Poisson", 2),
        Glm("Poisson", 2, 2),
        noise=overdispersed,
        intercept=1.5,
    ),
}
CHECKS = {
    "Fitting and strong prior, 5 rows a coefficient": regression(
        75, fading(15, 0.8), Linear(0.3), Linear(0.08)
    ),
    "Weak and strong prior, 50 rows a coefficient": regression(
        250, fading(5, 0.5), Linear(10), Linear(0.06)
    ),
    "Learned noise, weak and learned prior": regression(
        80, fading(16, 0.6), Linear(2, None), LEARNED
    ),
    "Learned noise, modes, 12 or 3 predictors": regression(
        72, np.r_[even(3, 0.6), even(9, 0.25)], Mode(None, None), Mode(None, None, 3)
    ),
    "Lasso modes, 10 rows a coefficient": regression(100, fading(10, 0.7), Mode(0.5), Mode(0.05)),
    "Logistic, 6 or 3 predictors": regression(
        150, even(6, 0.45), Glm("Bernoulli", 1), Glm("Bernoulli", 1, 3), noise=binary
    ),
    "Partial and tight pooling, 5 rows a group": grouped(25, 5, 0.8, LEARNED, Linear(0.25, None)),
    "Partial and no pooling, 10 rows a group": grouped(20, 10, 0.4, LEARNED, Linear(3, None)),
    "Normal on heavy tails": regression(
        120, fading(8, 0.6), Linear(2, None), Linear(0.12, None), noise=heavy
    ),
    "Normal on uneven noise": regression(
        150, fading(6, 0.8), Linear(2, None), Linear(2, None, 2), noise=uneven
    ),
}
