"""Turn the arguments that ``decompose`` and ``log_pool`` share into work on blocks."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from pp_bvd.analysis.scoring import NotANumberError, Preparer
from pp_bvd.analysis.weighting import FEWEST_LOO_DRAWS, relative_efficiency
from pp_bvd.arguments import one_of
from pp_bvd.ensembles.blocks import Block, Tally, map_blocks
from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.from_arrays import holds_predictions
from pp_bvd.ensembles.resamples import RESAMPLED, Record
from pp_bvd.ensembles.traces import group
from pp_bvd.expressions import ROWS, Array, Expr, Program
from pp_bvd.pooling.closed_forms import ClosedForm
from pp_bvd.pooling.distribution import rows_first
from pp_bvd.pooling.likelihood import Likelihood

_WEIGHTINGS = ("in_sample", "loo", "out_of_bag")


@dataclass(frozen=True)
class Plan:
    ensemble: Ensemble
    record: Record | None
    # Independent members, unlike the draws of a Markov chain.
    predictions: bool
    evaluate: str
    prepare: Preparer
    exprs: dict[str, list[Expr]]
    pace: Any

    @classmethod
    def of(
        cls,
        tree: xr.DataTree,
        ensemble: Ensemble,
        evaluate: str | None,
        on_new_rows: bool = False,
        truth: Likelihood | None = None,
    ) -> Self:
        record, predictions = Record.of(tree, ensemble.draws), holds_predictions(tree)
        evaluate = _evaluation(evaluate, ensemble, record, predictions, on_new_rows)
        single = {"y": ensemble.targets, "stored": ensemble.stored, "points": ensemble.points}
        if record and evaluate == "out_of_bag":
            single["unseen"] = record.out_of_bag(ensemble.rows)
        exprs = {name: [expr] for name, expr in single.items() if expr is not None}
        both = {"params": ensemble.likelihood, "truth": truth}
        exprs |= {name: each.params for name, each in both.items() if each}
        family = ensemble.likelihood.family if ensemble.likelihood else None
        r_eff = (
            relative_efficiency(group(tree, "posterior"), ensemble.draws)
            if evaluate == "loo"
            else None
        )
        prepare = Preparer(
            family,
            truth.family if truth else None,
            ensemble.draws.count,
            r_eff,
            ensemble.rounding,
            ensemble.advice,
        )
        return cls(ensemble, record, predictions, evaluate, prepare, exprs, family or ClosedForm)

    @property
    def description(self) -> str:
        count = self.ensemble.draws.count
        if self.record:
            return self.record.describe(count)
        return f"{count:,} {'member' if self.predictions else 'posterior draw'}{'s' * (count > 1)}"

    def run(
        self,
        work: Callable[[Block], Tally],
        executor: Executor | None = None,
        progressbar: bool = False,
        rows: Array | None = None,
        pace: Any = None,
        **more: list[Expr],
    ) -> Tally:
        ensemble, exprs = self.ensemble, self.exprs | more
        try:
            return map_blocks(work, exprs, ensemble, pace or self.pace, executor, progressbar, rows)
        except NotANumberError:
            found = map_blocks(_find_nan, {"stored": exprs["stored"]}, ensemble).rows["nan"]
            names = ensemble.rows.names(np.flatnonzero(found))
            raise ValueError(
                f"The `log_likelihood` group is NaN for {names}. "
                "Fix or drop those rows, or drop the group and pass `model=`."
            ) from None


def outcomes_of(ensemble: Ensemble) -> Array:
    """All observed outcomes, rows first."""
    assert ensemble.targets is not None
    (values,) = Program([ROWS], [ensemble.targets])(np.arange(ensemble.rows.count)[:, None, None])
    return rows_first(values, ensemble.rows.count)


def _find_nan(block: Block) -> Tally:
    return Tally({"nan": np.asarray(np.isnan(block["stored"][0]).any((1, 2)))})


def _evaluation(
    asked: str | None,
    ensemble: Ensemble,
    record: Record | None,
    predictions: bool,
    on_new_rows: bool,
) -> str:
    asked = None if asked is None else one_of("evaluate", asked, _WEIGHTINGS)
    if on_new_rows:
        if asked not in (None, "in_sample"):
            raise ValueError(
                f"New rows are held out already. Drop evaluate={asked!r}, or `new_data`."
            )
        return "new_data"
    resampled = record is not None and record.in_bag is not None
    if asked == "out_of_bag" and not resampled:
        raise ValueError(
            'evaluate="out_of_bag" needs resampled refits. For a posterior, use "loo".'
        )
    if asked == "loo" and (record or predictions):
        raise ValueError(
            'evaluate="loo" reweights posterior draws, which these members are not. Resampled '
            'refits are held out by evaluate="out_of_bag".'
        )
    if asked == "loo" and not ensemble.rows.grid.ndim:
        raise ValueError("The outcome is one joint observation, so there is nothing to leave out.")
    if asked == "loo" and ensemble.draws.count < FEWEST_LOO_DRAWS:
        raise ValueError(f"Leave-one-out needs at least {FEWEST_LOO_DRAWS} draws.")
    return asked or ("out_of_bag" if record and record.resample in RESAMPLED else "in_sample")
