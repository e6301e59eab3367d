"""The simulation study of `diagnose`, and its time beside `az.loo`.

Run a part as: PYTHONPATH=tests python tests/benchmarks/diagnosis.py [STUDY ...] [--fits N]
"""

import argparse
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import posteriors as fits
import structured
from scipy import special, stats

import pp_bvd as bvd

FLAWS = {"square": ("mean", "x1"), "growing": ("spread", "x2"), "heavy": ("shape", None)}


def flaws(rng, count):
    for flaw, expected in FLAWS.items():
        right, more, found, true = 0, 0, 0.0, 0.0
        for _ in range(count):
            x, y, bias = fits.flawed(flaw, rng)
            misfit = fits.of_normal(x, y, rng).misfit
            if len(misfit) and tuple(misfit.iloc[0, :2]) == expected:
                right, found = right + 1, found + misfit["gain"][0]
            true, more = true + bias, more + (len(misfit) > 1)
        yield flaw, {"first": right / count, "share": found / true, "a second": more / count}


def structures(rng, count):
    """Each case names the patterns that may come first, if it is not sound."""
    cases = {
        "autoregressive errors": (structured.trend, "follows"),
        "a missing second lag": (structured.one_lag, "follows"),
        "a bend in time, white noise": (partial(structured.trend, rho=0, bend=2), "bends"),
        "varying slopes": (structured.slopes, "varies"),
        "a short panel": (structured.panel, "follows drifts"),
        "a shorter panel": (partial(structured.panel, n_subjects=60, each=6), "follows drifts"),
        "missing intercepts": (partial(structured.panel, rho=0, modelled=False), "differs"),
        "two clusters": (partial(structured.noise, kind="clusters"), "clustered"),
        "skewed": (partial(structured.noise, kind="skewed"), "skewed"),
        "heavy": (partial(structured.noise, kind="heavy"), "heavy"),
        "flat": (partial(structured.noise, kind="flat"), "light"),
        "sound trend": (partial(structured.trend, rho=0), None),
        "sound AR(1)": (partial(structured.one_lag, second=0), None),
        "sound Gaussian process": (structured.smooth, None),
        "sound rough process": (partial(structured.smooth, width=2), None),
        "sound sorted table": (structured.sorted_table, None),
        "sound panel": (partial(structured.panel, rho=0), None),
        "sound common slope": (partial(structured.slopes, spread=0), None),
        "sound varying slopes": (partial(structured.slopes, modelled=True), None),
    }
    for name, (simulate, pattern) in cases.items():
        results, biases = zip(*(simulate(rng) for _ in range(count)), strict=True)
        found = [each.details for each in results]
        yield (
            name,
            {
                "right": np.mean(
                    [next(iter(x["pattern"]), "none") in (pattern or "none") for x in found]
                ),
                "a second": np.mean([len(x) > 1 for x in found]),
                "gain": np.mean([x["gain"][:1].sum() for x in found]),
                "true bias": np.mean(biases),
            },
        )


def sound(rng, count):
    def normal(x):
        return fits.of_normal(x, x @ [1, -0.5, 0.3, 0] + rng.normal(size=len(x)), rng)

    def poisson(x):
        return fits.of_glm("Poisson", x, rng.poisson(np.exp(0.5 + x @ [0.8, -0.4, 0, 0])), rng)

    def rare(x):
        chances = special.expit(-3.5 + x @ [1, -0.5, 0, 0])
        return fits.of_glm("Bernoulli", x, rng.binomial(1, chances), rng)

    def hierarchy(x):
        group = np.repeat(np.arange(80), rng.integers(2, 5, 80))
        y = rng.normal(size=80)[group] + rng.normal(size=len(group))
        draws = fits.grouped_draws(group, y, rng)
        params = {"mu": draws["effect"][:, group], "sigma": draws["sigma"]}
        covariates = np.column_stack([x[: len(y), :2], x[group, 2], group])
        return fits.diagnosed("Normal", y, covariates, params)

    for fit in (normal, poisson, rare, hierarchy):
        results = [fit(rng.normal(size=(400, 4))) for _ in range(count)]
        yield (
            fit.__name__,
            {
                "misfit": np.mean([len(each.misfit) > 0 for each in results]),
                "any finding": np.mean([each.findings[0].code != "sound" for each in results]),
                "missing": np.mean(["form_bias" in each.missing for each in results]),
            },
        )


def priors(rng, count):
    """The noise is known, so the true bias and variance are those of a ridge regression."""
    x, beta = rng.normal(size=(150, 15)), rng.normal(0, 0.25, 15)
    design, truth = fits.with_intercept(x), np.r_[0, beta]
    for name, scale in {"weak": 10, "fitting": 0.25, "tight": 0.04}.items():
        precision = np.diag(np.r_[10, np.full(15, scale)] ** -2.0)
        bias, _ = parts = fits.ridge_loss(design, precision, truth, 1)
        gains = [sum(parts) - sum(fits.ridge_loss(design, precision, truth, c)) for c in (2, 4)]
        outcomes = x @ beta + rng.normal(size=(count, len(x)))
        results = [fits.of_normal(x, y, rng, scale, sigma=1.0) for y in outcomes]
        forecasts = np.mean([each.more_data([2, 4]) for each in results], 0)
        yield (
            name,
            {
                "true bias": bias,
                "prior_bias": np.mean([each.prior_bias for each in results]),
                "its sd": np.std([each.prior_bias for each in results]),
                "its se": np.mean([each.se["prior_bias"] for each in results]),
                "finding": np.mean([each.findings[0].code == "prior" for each in results]),
                "misfit": np.mean([len(each.misfit) > 0 for each in results]),
                "true 2x": gains[0],
                "2x": forecasts[0],
                "true 4x": gains[1],
                "4x": forecasts[1],
            },
        )


def tight(rng, count):
    """The truth is the divergence of the fits' average from what made the data."""
    x, beta = rng.normal(size=(300, 5)), np.array([0.8, -0.6, 0.4, 0, 0])
    design, scales, eta = fits.with_intercept(x), np.r_[5, np.full(5, 0.04)], 0.5 + x @ beta
    for family in ("Normal", "Poisson", "Bernoulli"):
        results, means, sigmas = [], [], []
        for _ in range(count):
            if family == "Normal":
                y = rng.normal(eta)
                draws, sigma = fits.normal_draws(design, y, rng, scales)
                params = {"mu": draws @ design.T, "sigma": sigma}
                sigmas.append(sigma.mean())
            else:
                counts = family == "Poisson"
                y = rng.poisson(np.exp(eta)) if counts else rng.binomial(1, special.expit(eta))
                draws = fits.glm_draws(family, design, y, rng, scales)
                own = draws @ design.T
                params = {"mu": np.exp(own)} if counts else {"logit_p": own}
            results.append(fits.diagnosed(family, y, x, params))
            means.append(design @ draws.mean(0))
        fitted = np.mean(means, 0)
        if family == "Normal":
            sd = np.mean(sigmas)
            bias = np.log(sd) + (1 + (fitted - eta) ** 2) / (2 * sd**2) - 0.5
        elif family == "Poisson":
            bias = special.kl_div(np.exp(eta), np.exp(fitted))
        else:
            bias = sum(special.rel_entr(*special.expit([k * eta, k * fitted])) for k in (1, -1))
        yield (
            family,
            {
                "true bias": bias.sum(),
                "prior_bias": np.mean([each.prior_bias for each in results]),
                "misfit": np.mean([len(each.misfit) > 0 for each in results]),
            },
        )


def formulas(rng, count):
    """The largest relative errors against the hat matrix's blocks and the sandwich."""
    errors = []
    for _ in range(min(count, 5)):
        x = rng.normal(size=(3000, 4))
        y = 0.04 * x[:, 0] + np.exp(0.4 * x[:, 1]) * rng.normal(size=len(x))
        result = bvd.diagnose(*fits.regression(x, y, rng, 0.03, 4000), progressbar=False)
        design, precision = fits.with_intercept(x), np.diag(np.r_[10, np.full(4, 0.03)] ** -2.0)
        blocks, sandwich = fits.hat_and_sandwich(design, y, precision)
        edf = result.terms["effective_parameters"][["a", "b"]] / [blocks[0], blocks[1:].sum()]
        errors.append(
            [abs(edf - 1).max(), abs(result.parameters["refit_sd"][:5] / sandwich - 1).max()]
        )
    yield "regression", dict(zip(["hat blocks", "sandwich"], np.max(errors, 0), strict=True))


def timing(rng, count):
    """In seconds of CPU, at 4,000 draws and 10 covariates."""
    import arviz

    for n in (100, 2500, 10_000):
        x = rng.normal(size=(n, 10))
        y = x.sum(1) + 0.2 * x[:, 0] ** 2 + rng.normal(size=n)
        tree, model = fits.regression(x, y, rng, count=4000)
        start = time.process_time()
        bvd.diagnose(tree, model, progressbar=False)
        ours = time.process_time() - start
        tracemalloc.start()
        bvd.diagnose(tree, model, progressbar=False)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        a, b, sigma = (tree["posterior"][name].values for name in ("a", "b", "sigma"))
        logs = stats.norm.logpdf(y, a[..., None] + b @ x.T, sigma[..., None])
        tree["log_likelihood"] = fits.trace_of({"y": logs})["posterior"].to_dataset()
        start = time.process_time()
        arviz.loo(tree)
        if n > 100:  # The first round pays for the imports.
            yield (
                f"{n:,} rows",
                {"diagnose": ours, "az.loo": time.process_time() - start, "MiB": peak},
            )


STUDIES = {
    each.__name__: each for each in (flaws, structures, sound, priors, tight, formulas, timing)
}


def main(names=(), count=100):
    warnings.filterwarnings("ignore", "Pareto k")
    for name in names or STUDIES:
        table = pd.DataFrame(dict(STUDIES[name](np.random.default_rng(2024), count))).T
        print(f"{name}\n{table.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="*", help=", ".join(STUDIES))
    parser.add_argument("--fits", type=int, default=100)
    options = parser.parse_args()
    main(options.study, options.fits)
