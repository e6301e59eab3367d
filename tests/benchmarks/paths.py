"""``shrinkage_path`` on the diabetes data, end to end, beside today's loops."""

from functools import partial

import numpy as np
import pymc as pm
from peers import NOISE, loop, mlxtend, problem
from sklearn.linear_model import Lasso, Ridge
from timing import header, in_fresh_process, row, seconds

import pp_bvd as bvd

N = 200
STRENGTHS = {"ridge": np.geomspace(1e-4, 10, 20), "lasso": np.geomspace(0.005, 7, 20)}
PRIORS = {"ridge": pm.Normal, "lasso": pm.Laplace}


def first(name):
    model = problem("diabetes", PRIORS[name])[0]
    path = partial(bvd.shrinkage_path, model, "beta", STRENGTHS[name], N, progressbar=False)
    return [seconds(path), seconds(path)]


def main():
    header(
        "20 strengths x 200 refits",
        "First call, s",
        "Again, s",
        "`find_MAP` loop, s",
        "Times faster",
        "mlxtend, s",
        "Times faster",
    )
    for name, prior in PRIORS.items():
        model, x, y = problem("diabetes", prior)
        ours, again = np.min([in_fresh_process("paths", "first", name) for _ in range(3)], 0)
        alphas = STRENGTHS[name] * NOISE**2
        estimators = map(Ridge, alphas) if name == "ridge" else map(Lasso, alphas / len(y))
        looped = sum(mlxtend(each, x, y, N) for each in estimators)
        by_hand = 20 * N * loop(model, x, y, pm.find_MAP, 20)
        row(name, ours, again, by_hand, by_hand / ours, looped, looped / ours)
