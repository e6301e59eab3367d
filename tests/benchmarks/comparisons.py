"""Leave-one-out and comparisons, beside ArviZ on the same input."""

import numpy as np
import pymc as pm
from any_trace import radon_like
from arviz_stats import compare, loo
from glms import regression
from timing import header, in_fresh_process, row, seconds

import pp_bvd as bvd

N_ROWS, N_DRAWS = 10_000, 4000
HYPERPRIORS = {"tight": 0.02, "fitting": 0.3, "wide": 5.0}


def our_priors():
    model = radon_like()
    priors = {name: {"tau": pm.HalfNormal.dist(scale)} for name, scale in HYPERPRIORS.items()}
    return [seconds(lambda: bvd.compare_priors(model, priors, random_seed=0, progressbar=False))]


def priors_by_hand():
    """With the same sampler, and as many draws."""
    models = {name: radon_like(scale) for name, scale in HYPERPRIORS.items()}

    def fit(model):
        with model:
            trace = pm.sample(chains=2, nuts_sampler="nutpie", random_seed=0, progressbar=False)
            pm.compute_log_likelihood(trace, progressbar=False)
        return trace if hasattr(trace, "children") else trace.to_datatree()

    return [seconds(lambda: compare({name: fit(model) for name, model in models.items()}))]


def main():
    header("Task", "Ours, s", "By hand, s", "Times faster")
    model, trace, _ = regression("Normal", N_ROWS, N_DRAWS)
    # The same outcomes and model, with the draws in another order.
    traces = {"a": trace, "b": trace.isel(draw=slice(None, None, -1), missing_dims="ignore")}
    size = f"{N_DRAWS:,} draws x {N_ROWS:,} rows"
    one, two = seconds(lambda: loo(trace)), seconds(lambda: compare(traces))
    for source, given in (("with the model", model), ("the trace alone", None)):
        ours = seconds(
            lambda m=given: bvd.decompose(trace, model=m, evaluate="loo", progressbar=False), 2
        )
        row(f'`evaluate="loo"`, {size}, {source}', ours, one, one / ours)
        ours = seconds(lambda m=given: bvd.compare(traces, m, progressbar=False), 2)
        row(f"`compare`, two of {size}, {source}", ours, two, two / ours)
    # Each runs twice, so that both find Numba's cache on disk warm.
    ours, theirs = (
        np.min([in_fresh_process("comparisons", name) for _ in range(2)])
        for name in ("our_priors", "priors_by_hand")
    )
    row("`compare_priors`, three hyperpriors, 919 rows in 85 groups", ours, theirs, theirs / ours)
