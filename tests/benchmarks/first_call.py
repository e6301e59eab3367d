"""The first call in a process, on a small model, with an empty compile cache."""

import os
import tempfile

from timing import header, in_fresh_process, row, seconds


def first(family, peer):
    import pymc as pm
    from glms import regression

    import pp_bvd as bvd

    model, trace, _ = regression(family, 50, log_likelihood=False)
    if not peer:
        return [seconds(lambda: bvd.decompose(trace, model=model))]
    return [seconds(lambda: pm.compute_log_likelihood(trace, model=model, progressbar=False))]


def main():
    header("First call, 50 rows", "`pm.compute_log_likelihood`, s", "`decompose`, s")
    for family in ("Normal", "Bernoulli", "StudentT"):
        times = []
        for peer in (True, False):
            with tempfile.TemporaryDirectory() as cache:
                env = os.environ | {
                    "PYTENSOR_FLAGS": f"base_compiledir={cache}",
                    "NUMBA_CACHE_DIR": cache,
                }
                times += in_fresh_process("first_call", "first", family, peer, env=env)
        row(family, *times)
