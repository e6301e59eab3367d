"""Every public function at three sizes, and at ten times the draws or refits."""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import matplotlib
import pymc as pm
from glms import regression
from timing import header, row, seconds

import pp_bvd as bvd
from pp_bvd.command import main as command

QUIET = {"progressbar": False}


def _drawn(plot, *arguments):
    import matplotlib.pyplot as plt

    plot(*arguments, backend="matplotlib").viz["figure"].item().savefig(io.BytesIO())
    plt.close("all")


def _command(path):
    with contextlib.redirect_stdout(io.StringIO()):
        assert command([str(path)]) == 0


def calls(n_rows, n_draws, n_refits, folder):
    model, trace, x = regression("Normal", n_rows, n_draws)
    robust, heavy, _ = regression("StudentT", n_rows, n_draws, log_likelihood=False)
    trace.to_netcdf(path := Path(folder) / f"{n_rows}_{n_draws}.nc")
    mu = trace.posterior["beta"].values.reshape(n_draws, -1) @ x.T
    y = trace.observed_data["y"].values
    result, pool = (call(trace, model=model, **QUIET) for call in (bvd.decompose, bvd.log_pool))
    refits = bvd.refit(model, n_refits, **QUIET)
    truth = {"beta": 0.1, "scale": 1.0}
    priors = {"own": {}, "lasso": {"beta": pm.Laplace.dist(0, 0.1)}}
    scored = partial(bvd.decompose, trace, model=model, **QUIET)
    return {
        "`decompose`, Normal": scored,
        "`decompose`, Student-t": partial(bvd.decompose, heavy, model=robust, **QUIET),
        "`decompose`, trace alone": partial(bvd.decompose, trace, **QUIET),
        "`decompose`, leave-one-out": partial(scored, evaluate="loo"),
        "`decompose`, with a truth": partial(scored, truth=truth),
        "`from_predictions` and `decompose`": lambda: bvd.decompose(
            bvd.from_predictions(y, "Normal", mu=mu, sigma=1), **QUIET
        ),
        "`log_pool` and a quantile, Student-t": lambda: bvd.log_pool(
            heavy, model=robust, **QUIET
        ).quantile(0.9),
        "`compare`, two posteriors": partial(bvd.compare, {"a": trace, "b": trace}, model, **QUIET),
        "`refit`": partial(bvd.refit, model, n_refits, **QUIET),
        "`decompose`, out of bag": partial(bvd.decompose, refits, model=model, **QUIET),
        "`compare_priors`, two": partial(bvd.compare_priors, model, priors, n_refits, **QUIET),
        "`shrinkage_path`, five strengths": partial(
            bvd.shrinkage_path, model, "beta", [0, 1, 10, 100, 1000], n_refits, **QUIET
        ),
        "`plot_decomposition`, by group": partial(
            _drawn, bvd.plot_decomposition, result, x[:, 1].round(1)
        ),
        "`plot_pointwise`": partial(_drawn, bvd.plot_pointwise, result),
        "`plot_pool`": partial(_drawn, bvd.plot_pool, pool),
        "`pp-bvd FILE`, after imports": partial(_command, path),
    }


def main():
    matplotlib.use("agg")
    sizes = [(50, 1000, 100), (5000, 1000, 100), (50_000, 1000, 100), (5000, 10_000, 1000)]
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for size in sizes:
            for name, call in calls(*size, folder).items():
                times.setdefault(name, []).append(
                    seconds(call, 1 if size[0] * size[1] > 1e7 else 2)
                )
    header(
        "Seconds, 1,000 draws or 100 refits",
        "50 rows",
        "5,000 rows",
        "50,000 rows",
        "5,000 rows, ten times the members",
    )
    for name, each in times.items():
        row(name, *each)
