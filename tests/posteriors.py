"""Posteriors without a sampler, and simulated fits whose true bias is known."""

import numpy as np
import pymc as pm
from helpers import trace_of
from scipy import optimize, special, stats

import pp_bvd as bvd


def chains(draws):
    return draws.reshape(2, -1, *draws.shape[1:])


def normal_draws(x, y, rng, scale=10.0, sigma=None, count=1000):
    """Exact draws of the coefficients, and of sigma under a flat prior on its log unless given."""
    scale = np.broadcast_to(scale, x.shape[1])
    values, axes = np.linalg.eigh((x * scale).T @ (x * scale))
    fitted = axes.T @ (x * scale).T @ y
    if sigma is None:
        grid = y.std() * np.geomspace(0.02, 3, 6000)[:, None] + 1e-9
        logs = -len(y) * np.log(grid[:, 0]) - np.log1p(values / grid**2).sum(1) / 2
        logs -= (y @ y - (fitted**2 / (values + grid**2)).sum(1)) / (2 * grid[:, 0] ** 2)
        sigma = rng.choice(grid[:, 0], count, p=special.softmax(logs))
    sigma = np.broadcast_to(sigma, count)[:, None]
    noise = rng.normal(size=(count, len(values))) * sigma / np.sqrt(values + sigma**2)
    return (fitted / (values + sigma**2) + noise) @ axes.T * scale, sigma[:, 0]


def resampled(logp, start, rng, count=1000):
    """A Student's t at the mode, corrected by importance resampling. ``logp`` takes (draws, k)."""
    mode = optimize.minimize(lambda t: -logp(t[None])[0], start).x
    steps, k = 1e-3 * np.eye(len(mode)), len(mode)

    def at(a, b):
        return logp((mode + a * steps[:, None] + b * steps).reshape(-1, k)).reshape(k, k)

    hessian = (at(1, -1) + at(-1, 1) - at(1, 1) - at(-1, -1)) / 4e-6
    proposal = stats.multivariate_t(mode, np.linalg.inv(hessian), 20)
    draws = proposal.rvs(5 * count, random_state=rng).reshape(-1, k)
    weights = special.softmax(np.nan_to_num(logp(draws), nan=-np.inf) - proposal.logpdf(draws))
    return draws[rng.choice(len(draws), count, p=weights)]


def glm_draws(family, x, y, rng, scale=5.0, offset=0.0, count=1000):
    def logp(beta):
        eta = beta @ x.T + offset
        partition = np.exp(eta) if family == "Poisson" else np.logaddexp(0, eta)
        return (y * eta - partition).sum(1) - np.square(beta / scale).sum(1) / 2

    return resampled(logp, np.zeros(x.shape[1]), rng, count)


def grouped_draws(group, y, rng, count=1000):
    """A Gibbs sampler for varying intercepts, with all draws as chains of their own."""
    sizes, sums = np.bincount(group), np.bincount(group, y)
    mu, tau, sigma = np.zeros((count, 1)), np.ones((count, 1)), np.ones((count, 1))
    for _ in range(60):
        precision = sizes / sigma**2 + 1 / tau**2
        effect = (sums / sigma**2 + mu / tau**2) / precision
        effect += rng.normal(size=effect.shape) / np.sqrt(precision)
        mu = rng.normal(effect.mean(1, keepdims=True), tau / np.sqrt(len(sizes)))
        between = np.square(effect - mu).sum(1, keepdims=True)
        within = y @ y + (sizes * effect**2 - 2 * sums * effect).sum(1, keepdims=True)
        tau = np.sqrt(between / rng.chisquare(len(sizes) - 1, (count, 1)))
        sigma = np.sqrt(within / rng.chisquare(len(y) - 1, (count, 1)))
    return {"mu": mu[:, 0], "tau": tau[:, 0], "sigma": sigma[:, 0], "effect": effect}


def trace_from(draws, **kwargs):
    return trace_of({name: chains(each) for name, each in draws.items()}, **kwargs)


def with_intercept(x):
    return np.column_stack([np.ones(len(x)), x])


def diagnosed(family, y, x, params, **options):
    """From draws of the family's parameters, which needs no model. The first varies by row."""
    tree = trace_from(params, observed_data={"y": y}, dims={k: ["row"] for k in ("y", *params)[:2]})
    named = {f"x{k}": column for k, column in enumerate(x.T)}
    keywords = {name: name for name in params}
    return bvd.diagnose(
        tree, family=family, params=keywords, covariates=named, progressbar=False, **options
    )


def of_normal(x, y, rng, scale=10.0, sigma=None, count=1000, **options):
    design = with_intercept(x)
    scales = np.r_[10, np.broadcast_to(scale, x.shape[1])]
    beta, sigmas = normal_draws(design, y, rng, scales, sigma, count)
    return diagnosed("Normal", y, x, {"mu": beta @ design.T, "sigma": sigmas}, **options)


def of_glm(family, x, y, rng, scale=5.0, **options):
    design = with_intercept(x)
    scales = np.r_[5, np.broadcast_to(scale, x.shape[1])]
    eta = glm_draws(family, design, y, rng, scales) @ design.T
    params = {"mu": np.exp(eta)} if family == "Poisson" else {"logit_p": eta}
    return diagnosed(family, y, x, params, **options)


def regression(x, y, rng, scale=10.0, count=1000):
    """A PyMC model with labelled data, and its trace."""
    coords = {"feature": [f"x{k}" for k in range(x.shape[1])], "row": np.arange(len(y))}
    with pm.Model(coords=coords) as model:
        slopes = pm.Normal("b", 0, scale, dims="feature")
        mean = pm.Normal("a", 0, 10) + pm.Data("x", x, dims=("row", "feature")) @ slopes
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y, dims="row")
    scales = np.r_[10, np.full(x.shape[1], scale)]
    beta, sigma = normal_draws(with_intercept(x), y, rng, scales, count=count)
    draws = {"a": beta[:, 0], "b": beta[:, 1:], "sigma": sigma}
    return trace_from(draws, dims={"b": ["feature"]}, coords=coords), model


def flawed(flaw, rng, n=400, size=1.0):
    """Covariates, outcomes, and the true bias of the best Normal regression, in nats."""
    x = rng.normal(size=(n, 4))
    mean, sd, noise = 1 + x @ [1, -0.5, 0.3, 0], np.ones(n), rng.normal(size=n)
    if flaw == "square":
        mean = mean + 0.5 * size * x[:, 1] ** 2
    elif flaw == "growing":
        sd = np.exp(0.5 * size * x[:, 2])
    elif flaw == "heavy":
        noise = rng.standard_t(3, n)
        # The variance of such noise is too erratic to serve, so the rows at hand are scored.
        gap = stats.t.logpdf(noise, 3) - stats.norm.logpdf(noise, 0, noise.std())
        return x, mean + noise, gap.sum()
    design = with_intercept(x)
    missed = mean - design @ np.linalg.lstsq(design, mean)[0]
    return x, mean + sd * noise, np.log(np.mean(missed**2 + sd**2) / sd**2).sum() / 2


def ridge_loss(design, precision, truth, factor):
    """The bias and the variance on these rows, of a fit to ``factor`` copies with unit noise."""
    gram = design.T @ design
    inverse = np.linalg.inv(factor * gram + precision)
    missed = inverse @ precision @ truth
    return missed @ gram @ missed / 2, factor * np.trace(inverse @ gram @ inverse @ gram) / 2


def hat_and_sandwich(design, y, precision, clusters=None):
    """Each coefficient's effective parameters, and White's standard error, for a ridge fit."""
    gram, variance = design.T @ design, y.var()
    for _ in range(50):
        inverse = np.linalg.inv(gram + variance * precision)
        residuals = y - design @ inverse @ design.T @ y
        variance = residuals @ residuals / (len(y) - np.trace(inverse @ gram))
    scores = design * residuals[:, None]
    scores -= scores.mean(0)
    if clusters is not None:
        scores = np.stack([np.bincount(clusters, each) for each in scores.T], 1)
    return np.diag(inverse @ gram), np.sqrt(np.diag(inverse @ scores.T @ scores @ inverse))
