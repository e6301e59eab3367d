"""Every public function at three sizes, and at ten times the draws or refits."""

import contextlib
import io
import tempfile
from functools import cache, partial
from pathlib import Path

import matplotlib
import pymc as pm
from glms import regression
from timing import header, in_fresh_process, row, seconds

import pp_bvd as bvd
from pp_bvd.command import main as command

QUIET = {"progressbar": False}
# Rows, draws and refits.
SIZES = [(50, 1000, 100), (5000, 1000, 100), (50_000, 1000, 100), (5000, 10_000, 1000)]


def _drawn(plot, *arguments):
    import matplotlib.pyplot as plt

    plot(*arguments, backend="matplotlib").viz["figure"].item().savefig(io.BytesIO())
    plt.close("all")


def _command(path):
    with contextlib.redirect_stdout(io.StringIO()):
        assert command([str(path)]) == 0


def calls(n_rows, n_draws, n_refits, folder):
    """For each name: a function, and what makes the arguments that are not part of its time."""
    model, trace, x = regression("Normal", n_rows, n_draws)
    robust, heavy, _ = regression("StudentT", n_rows, n_draws, log_likelihood=False)
    trace.to_netcdf(path := Path(folder) / f"{n_rows}_{n_draws}.nc")
    mu = trace.posterior["beta"].values.reshape(n_draws, -1) @ x.T
    y = trace.observed_data["y"].values
    priors = {"own": {}, "lasso": {"beta": pm.Laplace.dist(0, 0.1)}}
    scored = partial(bvd.decompose, model=model, **QUIET)
    result, pool = partial(scored, trace), partial(bvd.log_pool, trace, model=model, **QUIET)
    refits = partial(bvd.refit, model, n_refits, **QUIET)
    strengths = [0, 1, 10, 100, 1000]
    shrunk = partial(bvd.shrinkage_path, model, "beta", strengths, n_refits, **QUIET)
    compared = partial(bvd.compare_priors, model, priors, n_refits, **QUIET)
    diagnosed = partial(bvd.diagnose, trace, model, **QUIET)
    once = {call: cache(call) for call in (result, pool, refits, shrunk, compared, diagnosed)}
    groups = x[:, 1].round(1)
    return {
        "`decompose`, Normal": (result,),
        "`decompose`, Student-t": (partial(bvd.decompose, heavy, model=robust, **QUIET),),
        "`decompose`, trace alone": (partial(bvd.decompose, trace, **QUIET),),
        "`decompose`, leave-one-out": (partial(result, evaluate="loo"),),
        "`decompose`, with a truth": (partial(result, truth={"beta": 0.1, "scale": 1.0}),),
        "`from_predictions` and `decompose`": (
            lambda: bvd.decompose(bvd.from_predictions(y, "Normal", mu=mu, sigma=1), **QUIET),
        ),
        "`log_pool` and a quantile, Student-t": (
            lambda: bvd.log_pool(heavy, model=robust, **QUIET).quantile(0.9),
        ),
        "`compare`, two posteriors": (
            partial(bvd.compare, {"a": trace, "b": trace}, model, **QUIET),
        ),
        "`diagnose`": (diagnosed,),
        "`refit`": (refits,),
        "`decompose`, out of bag": (scored, once[refits]),
        "`decompose_parameters`": (bvd.decompose_parameters, once[refits]),
        "`compare_priors`, two": (compared,),
        "`shrinkage_path`, five strengths": (shrunk,),
        "`plot_decomposition`, by group": (
            partial(_drawn, bvd.plot_decomposition),
            once[result],
            lambda: groups,
        ),
        "`plot_pointwise`": (partial(_drawn, bvd.plot_pointwise), once[result]),
        "`plot_diagnosis`": (partial(_drawn, bvd.plot_diagnosis), once[diagnosed]),
        "`plot_instability`": (
            partial(_drawn, partial(bvd.plot_instability, model=model)),
            once[refits],
        ),
        "`plot_pool`": (partial(_drawn, bvd.plot_pool), once[pool]),
        "`plot_compare`": (partial(_drawn, bvd.plot_compare), once[compared]),
        "`plot_tradeoff`": (partial(_drawn, bvd.plot_tradeoff), once[shrunk]),
        "`plot_shrinkage`": (partial(_drawn, bvd.plot_shrinkage), once[shrunk]),
        "`pp-bvd FILE`, after imports": (partial(_command, path),),
    }


def _timed(entry, repeats):
    call, *makers = entry
    return seconds(partial(call, *(make() for make in makers)), repeats)


def first(name):
    matplotlib.use("agg")
    with tempfile.TemporaryDirectory() as folder:
        return [_timed(calls(*SIZES[0], folder)[name], 1)]


def main():
    matplotlib.use("agg")
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            for name, entry in calls(*size, folder).items():
                times.setdefault(name, []).append(_timed(entry, 2))
    header(
        "Seconds, 1,000 draws or 100 refits",
        "50 rows, first call",
        "50 rows",
        "5,000 rows",
        "50,000 rows",
        "5,000 rows, ten times the members",
    )
    for name, each in times.items():
        row(name, *in_fresh_process("scaling", "first", name), *each)
