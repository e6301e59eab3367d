"""The integrator on 200 rows and 4,000 draws, from a tight posterior to one as wide as a prior."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
from timing import header, row, seconds

import pp_bvd as bvd

sys.path.append(str(Path(__file__).parents[1]))
from families.catalogue import CATALOGUE
from families.dense_grid import Entry, members

SPREADS, X = (0.03, 0.3, 1.0, 2.0), np.linspace(-1.5, 1.5, 200)
# In the catalogue's families the scale spreads as widely as the predictor: 400-fold at 1.0.
FAMILIES = {
    "StudentT, mainly its centre": Entry(
        lambda e, s: pm.StudentT.dist(5, mu=4 * e, sigma=s**0.2), reference=None
    ),
    **{name: CATALOGUE[name] for name in ("StudentT", "Weibull", "Gumbel", "CensoredWeibull")},
}


def main():
    header("Family", "Variance of a row", "Seconds", "Times the tightest")
    for name, entry in FAMILIES.items():
        model, times = entry.model(X), []
        for spread in SPREADS:
            trace = members(4000, spread, X)[0]
            call = partial(bvd.decompose, trace, model=model, progressbar=False)
            variance = call().variance / len(X)
            times.append(seconds(call))
            row(name, variance, times[-1], times[-1] / times[0])
