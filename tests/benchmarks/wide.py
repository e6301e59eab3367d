"""The integrator on 200 rows and 4,000 draws, from a tight posterior to one as wide as a prior."""

from functools import partial

import numpy as np
import pymc as pm
from arviz_base import from_dict
from timing import header, row, seconds

import pp_bvd as bvd

SPREADS, X = (0.03, 0.3, 1.0, 2.0), np.linspace(-1.5, 1.5, 200)
# Each takes a predictor and a scale. At a spread of one, the members' scales differ 400-fold.
FAMILIES = {
    "StudentT, mainly its centre": lambda e, s: pm.StudentT.dist(5, mu=4 * e, sigma=s**0.2),
    "StudentT": lambda e, s: pm.StudentT.dist(6 * s, mu=e, sigma=s),
    "Weibull": lambda e, s: pm.Weibull.dist(2 * s, pm.math.exp(e)),
    "Gumbel": pm.Gumbel.dist,
}


def main():
    header("Family", "Variance of a row", "Seconds", "Times the tightest")
    noise = np.random.default_rng(0).normal(size=(3, 1, 4000)).clip(-3, 3)
    for name, dist in FAMILIES.items():
        with pm.Model() as model:
            outcome = dist(pm.Flat("a") + pm.Flat("b") * X, pm.Flat("s"))
            model.register_rv(outcome, "y", observed=np.full(len(X), 0.6))
        times = []
        for spread in SPREADS:
            a, b, log_s = noise * spread
            trace = from_dict({"posterior": {"a": a, "b": b / 2 + 0.3, "s": np.exp(log_s)}})
            call = partial(bvd.decompose, trace, model=model, progressbar=False)
            variance = call().variance / len(X)
            times.append(seconds(call))
            row(name, variance, times[-1], times[-1] / times[0])
