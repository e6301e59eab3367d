"""``refit`` and then ``decompose``, graph building included, beside today's loops."""

from functools import partial

import pymc as pm
from glms import regression
from peers import NOISE, loop, mlxtend, problem
from sklearn.linear_model import LogisticRegression, Ridge
from timing import header, in_fresh_process, peak_megabytes, row, seconds

import pp_bvd as bvd

N = 1000


def job(model, n=N, **options):
    refits = bvd.refit(model, n, random_seed=0, progressbar=False, **options)
    return bvd.decompose(refits, model=model, progressbar=False)


def first(name):
    return [seconds(partial(job, problem(name)[0]))]


def large(n_rows):
    model, _, _ = regression("Normal", n_rows, 4, log_likelihood=False)
    return [seconds(partial(job, model)), peak_megabytes()]


def main():
    header(
        "1,000 MAP refits",
        "First call, s",
        "Again, s",
        "`find_MAP` loop, s",
        "Times faster",
        "mlxtend, s",
        "Times faster",
    )
    for name, estimator in (("diabetes", Ridge(NOISE**2)), ("breast_cancer", LogisticRegression())):
        model, x, y = problem(name)
        ours = min(in_fresh_process("refits", "first", name)[0] for _ in range(3))
        theirs = (
            N * loop(model, x, y, pm.find_MAP, 20),
            min(mlxtend(estimator, x, y, N) for _ in range(3)),
        )
        again = seconds(partial(job, model), 3)
        row(name, ours, again, theirs[0], theirs[0] / ours, theirs[1], theirs[1] / ours)
    header(
        "One more NUTS refit, 2 x (500 + 500)",
        "`refit`, s",
        "`set_data` and `pm.sample`, s",
        "Times faster",
    )
    settings = {"draws": 500, "tune": 500, "chains": 2}
    for name in ("diabetes", "breast_cancer"):
        model, x, y = problem(name, learn_noise=True)
        call = partial(bvd.refit, model, fit="nuts", sample_kwargs=settings, progressbar=False)
        call(2)
        ours = (seconds(partial(call, 102)) - seconds(partial(call, 2))) / 100
        theirs = loop(
            model, x, y, partial(pm.sample, compute_convergence_checks=False, **settings), 3
        )
        row(name, ours, theirs, theirs / ours)
    header("1,000 MAP refits of 5 coefficients", "Seconds", "Peak memory of the process, MB")
    for n_rows in (10_000, 100_000):
        row(f"{n_rows:,} rows", *in_fresh_process("refits", "large", n_rows))
