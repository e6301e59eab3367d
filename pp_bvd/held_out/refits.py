"""The loss of refits to data that the user chose: folds, or simulated or supplied data sets."""

from collections.abc import Sequence

import numpy as np

from pp_bvd.families.likelihood import Likelihood
from pp_bvd.held_out.loss import Loss
from pp_bvd.held_out.units import shared_lines
from pp_bvd.scoring.estimate import Estimate
from pp_bvd.scoring.kinds import Split
from pp_bvd.scoring.plan import Plan
from pp_bvd.scoring.split import split_loss
from pp_bvd.sources.ensemble import Ensemble
from pp_bvd.workers import Workers


def on_folds(ensembles: Sequence[Ensemble], variance: Loss, workers: Workers) -> Loss:
    """The loss on the user's folds. ``variance`` has that of the fit to all rows."""
    plans = [Plan.of(each, "out_of_bag", workers) for each in ensembles]
    record, scored = ensembles[0].record, [plan.ensemble for plan in plans]
    assert record
    # A posterior predicts by its mixture. Several modes that test one row have their mean loss.
    kind, term = ("linear", "bias_plus_noise") if record.nested else ("log", "error")
    loss = Estimate.join([split_loss(plan, kind).terms[term] for plan in plans])
    clusters = [own for each in scored if (own := record.clusters(each.rows)) is not None]
    n_rows = sum(each.rows.count for each in scored)
    return Loss(
        loss=loss,
        variance=variance.variance.with_values(
            variance.variance.pointwise * n_rows / variance.n_rows
        ),
        is_jackknife=True,
        ensemble=scored[0].description,
        evaluate="folds",
        n_rows=n_rows,
        clusters=np.concatenate(clusters) if clusters else shared_lines(scored),
        notes=scored[0].notes,
    )


def on_fresh_rows(
    ensembles: Sequence[Ensemble], truths: Sequence[Likelihood | None], workers: Workers
) -> Loss:
    """Of refits to independent data sets, under a truth or on new rows. The split is exact."""
    first, record = ensembles[0], ensembles[0].record
    assert record
    plans = [
        Plan(each, truth=truth, workers=workers)
        for each, truth in zip(ensembles, truths, strict=True)
    ]
    terms = Split.join([split_loss(plan) for plan in plans]).terms
    loss, variance = terms["error"], terms["variance"]
    if record.nested:
        # The fit is the posterior, whose own spread is no part of its error over data sets.
        loss, variance = loss - terms["variance_within"], terms["variance_between"]
    return Loss(
        loss=loss,
        variance=variance,
        is_jackknife=False,
        ensemble=first.description,
        evaluate="truth" if truths[0] else "new_data",
        n_rows=len(loss.pointwise),
        as_series=first.as_series,
        pairing=(record.dataset.attrs["digest"], record.refits.tobytes()),
        known={name: terms[name].total for name in ("noise", "bias") if truths[0]},
    )
