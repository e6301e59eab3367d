"""``decompose`` beside ``az.loo`` on the same trace, of 4,000 draws and 10,000 rows."""

from functools import partial

import arviz_stats
from glms import GLMS, WRAPPED, regression, with_stored_parameters
from timing import header, row, seconds

import pp_bvd as bvd

N_ROWS = 10_000
decompose = partial(bvd.decompose, progressbar=False)


def main():
    header(
        "Family",
        "`az.loo`, s",
        "From a model, s",
        "Times faster",
        "From stored parameters, s",
        "Times faster",
    )
    for family in (*GLMS, *WRAPPED):
        model, trace, x = regression(family, N_ROWS)
        peer = seconds(partial(arviz_stats.loo, trace))
        ours = seconds(partial(decompose, trace, model=model), 3)
        named = ["", ""]
        if family in GLMS:
            stored, params = with_stored_parameters(family, trace, x)
            time = seconds(partial(decompose, stored, family=family, params=params), 3)
            named = [time, peer / time]
        row(family, peer, ours, peer / ours, *named)
        if family == "Normal":
            held_out = seconds(partial(decompose, trace, model=model, evaluate="loo"))
            row('Normal, `evaluate="loo"`', peer, held_out, peer / held_out, "", "")
