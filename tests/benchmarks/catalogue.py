"""Every univariate family that the tests know, beside ``az.loo`` on a trace of that size."""

import sys
from functools import partial
from pathlib import Path

import arviz_stats
import numpy as np
from glms import regression
from timing import header, row, seconds

import pp_bvd as bvd

sys.path.append(str(Path(__file__).parents[1]))
from families.catalogue import CATALOGUE
from families.dense_grid import members

SIZES, N_DRAWS = (50, 5000, 50_000), 4000


def main(names=CATALOGUE):
    peers = [seconds(partial(arviz_stats.loo, regression("Normal", n)[1]), 2) for n in SIZES]
    header("Family", *(f"{n:,} rows, {unit}" for n in SIZES for unit in ("s", "times faster")))
    for name in names:
        cells = []
        for n_rows, peer in zip(SIZES, peers, strict=True):
            x = np.linspace(-1.5, 1.5, n_rows)
            trace = members(N_DRAWS, n_rows**-0.5, x)[0]
            call = partial(bvd.decompose, trace, model=CATALOGUE[name].model(x), progressbar=False)
            cells += [ours := seconds(call), peer / ours]
        row(name, *cells)
