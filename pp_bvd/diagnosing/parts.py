"""Estimate the parts of the loss in turn, and note those that cannot be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from pp_bvd.arguments import listed, warn
from pp_bvd.arrays import Array
from pp_bvd.diagnosing import curves
from pp_bvd.diagnosing.covariates import Column
from pp_bvd.diagnosing.diagnosis import Diagnosis
from pp_bvd.diagnosing.form import Form, UnknownError, form_of, misfit_table
from pp_bvd.diagnosing.parameters import Parameters
from pp_bvd.diagnosing.prior import Directions, PriorBias, scaled_to
from pp_bvd.diagnosing.spectrum import Spectrum
from pp_bvd.diagnosing.terms import Terms
from pp_bvd.held_out.jackknife import Jackknife
from pp_bvd.held_out.loss import Loss
from pp_bvd.held_out.posteriors import Posterior, reweighted
from pp_bvd.held_out.spread import Spread
from pp_bvd.scoring.estimate import Estimate, standard_error
from pp_bvd.scoring.plan import Plan
from pp_bvd.sources.ensemble import Distributions, Ensemble
from pp_bvd.weights.psis import good_k
from pp_bvd.workers import Workers

if TYPE_CHECKING:
    from pp_bvd.model.view import ModelView

_MOST_APART = 30
_TERM_COLUMNS = ["effective_parameters", "variance", "prior_bias"]


@dataclass(frozen=True)
class Parts:
    """A part that could not be estimated is NaN or None, and ``missing`` says why."""

    posterior: Posterior
    loss: Loss
    spread: Spread
    missing: dict[str, str]
    prior_bias: float = math.nan
    prior_se: float = math.nan
    in_conflict: bool = False
    form: Form | None = None
    directions: Directions | None = None
    terms: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=_TERM_COLUMNS, dtype=float)
    )

    @classmethod
    def without_family(cls, posterior: Posterior, workers: Workers, reason: str) -> Self:
        """A log-likelihood alone still gives the loss, and the parameters' spread over refits."""
        ensemble, groups = posterior.ensembles[0], posterior.groups
        found = reweighted([ensemble], groups, workers)
        loss = Loss(
            loss=found.loss,
            variance=Estimate(np.full(1, np.nan), np.full(ensemble.draws.count, np.nan)),
            is_jackknife=True,
            ensemble=ensemble.description,
            evaluate="loo" if groups is None else "groups",
            n_rows=ensemble.rows.count,
            as_series=ensemble.as_series,
            unreliable=int((found.pareto_k > good_k(ensemble.draws.count)).sum()),
            notes=[*ensemble.notes, reason],
        )
        spread = Spread(Jackknife(found.shifts))
        if groups is not None:
            spread = replace(spread, n_groups=len(found.pareto_k), unreliable=loss.unreliable)
        names = ("variance", "prior_bias", "form_bias", "terms", "more_data")
        missing = dict.fromkeys(names, "the trace does not show its family")
        return cls(posterior, loss, spread, missing)

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        view: "ModelView | None",
        columns: Sequence[Column],
        most: int,
        workers: Workers,
        rng: np.random.Generator,
    ) -> Self:
        """``most`` bounds the number of parameters."""
        plan = Plan(posterior.ensembles[0], workers=workers)
        ensemble, terms, form, missing = plan.ensemble, None, None, {}
        try:
            terms = _model_terms(view, ensemble)
        except UnknownError as error:
            missing["terms"] = str(error)
        spectrum = Spectrum.of(plan, most, terms, rng)
        loss, spread = posterior.left_out(workers)
        prior, settled = PriorBias.of(spectrum), spectrum.settled
        leverage = float(settled.sum()) / ensemble.rows.count
        try:
            _refuse_unordered(view, ensemble)
            pull = _pull(spectrum, prior, ensemble)
            is_series = bool(view and view.outcome(ensemble.var_name).steps)
            form = form_of(plan, columns, pull, leverage, posterior.groups, is_series, rng)
        except UnknownError as error:
            missing["form_bias"] = str(error)
        predictions = ensemble.predictions
        if form and isinstance(predictions, Distributions) and predictions.mirrored:
            missing["misfit of the mean"] = "the trace does not show the residuals' signs"
        bias, se = _prior_bias(prior, form, leverage)
        directions = Directions(
            settled,
            scaled_to(loss.variance.total, settled**2),
            scaled_to(bias, prior.squares - prior.expected),
        )
        parts = cls(posterior, loss, spread, missing, bias, se, prior.in_conflict, form, directions)
        return replace(parts, terms=parts._by_term(spectrum, prior)) if spectrum.shares else parts

    def _by_term(self, spectrum: Spectrum, prior: PriorBias) -> pd.DataFrame:
        jackknife, settled = self.spread.jackknife, spectrum.settled
        shifts = jackknife.shifts(spectrum.places.T)
        lines = [
            (
                share.trace(),
                jackknife.covariances(shifts, share @ shifts).sum() / 2,
                prior.share_of(share, settled),
            )
            for share in spectrum.shares.values()
        ]
        totals = (settled.sum(), self.loss.variance.total, self.prior_bias)
        columns = map(scaled_to, totals, np.array(lines).T, strict=True)
        return pd.DataFrame(dict(zip(_TERM_COLUMNS, columns, strict=True)), list(spectrum.shares))

    def _errors(self) -> dict[str, float]:
        loss, _, variance = self.loss.errors()
        form, rest, groups = math.nan, loss, self.posterior.groups
        if self.form:
            form = standard_error(self.form.gains, groups)
        if self.form and len(self.form.misfit):
            # The rows that lose most also gain most, so the remainder is surer than the loss.
            gains: Array = self.form.gains
            gains = gains if groups is None else np.bincount(groups, gains)
            rest = standard_error(self.loss.loss.pointwise - gains)
        return {
            "loss": loss,
            "variance": variance,
            "prior_bias": self.prior_se,
            "form_bias": form,
            "remainder": math.hypot(rest, *np.nan_to_num([variance, self.prior_se])),
        }

    def result(self, parameters: Parameters) -> Diagnosis:
        """All but the findings."""
        ensemble, loss, form = self.posterior.ensembles[0], self.loss, self.form
        notes = list(loss.notes)
        if loss.unreliable:
            notes.append(
                f"Pareto k is too high for {loss.unreliable:,} losses, which are unreliable."
            )
            warn(notes[-1])
        if others := [each.var_name for each in self.posterior.others]:
            notes.append(f"The pull of {listed(others)} on the fit counts as the prior's.")
        if parameters.left_out:
            notes.append(f"`parameters` omits {listed(parameters.left_out)}: one entry a row.")
        missing = dict(self.missing)
        if not self.spread.is_known:
            missing["refit_sd"] = "too many groups need a refit, which takes `model=`"
        return Diagnosis(
            loss=loss.loss.total,
            variance=loss.variance.total,
            prior_bias=float(self.prior_bias),
            form_bias=float(form.misfit["gain"].sum()) if form else math.nan,
            se={name: float(each) for name, each in self._errors().items()},
            findings=[],
            terms=self.terms.rename_axis("term"),
            parameters=parameters.table,
            missing=missing,
            covariates=list(form.covariates) if form else [],
            notes=notes,
            var_name=ensemble.var_name,
            family=ensemble.family.name if ensemble.family else "",
            ensemble=loss.ensemble,
            evaluate=loss.evaluate,
            n_rows=loss.n_rows,
            details=form.misfit if form else misfit_table([]),
            curves=form.curves if form else pd.DataFrame(columns=curves.COLUMNS),
            directions=self.directions,
        )


def _model_terms(view: "ModelView | None", ensemble: Ensemble) -> Terms:
    if view is None:
        raise UnknownError("only the model shows them; pass it as `model=`")
    from pp_bvd.diagnosing.model_terms import terms_of

    try:
        return terms_of(view, ensemble)
    except (ValueError, NotImplementedError, MemoryError) as error:
        raise UnknownError(str(error).rstrip(".")) from error


def _refuse_unordered(view: "ModelView | None", ensemble: Ensemble) -> None:
    family = ensemble.family
    assert family
    if family.event_ndim:
        raise UnknownError("a vector has no normal score")
    if family.of_classes and not family.ordered and ensemble.outcomes().max() > 1:
        if view is not None:
            from pp_bvd.diagnosing.model_data import has_ordered_classes

            if has_ordered_classes(view, ensemble.var_name):
                return
        raise UnknownError("classes without an order have no normal score")


def _pull(spectrum: Spectrum, prior: PriorBias, ensemble: Ensemble) -> Array | None:
    """Weights on the draws that undo a prior in conflict, as a whole and by direction."""
    if not prior.in_conflict:
        return None
    few = len(prior.steps) <= min(_MOST_APART, ensemble.rows.count / 10)
    apart = spectrum.places if few else spectrum.places[:, :0]
    return np.column_stack([spectrum.places @ prior.steps, apart]) / ensemble.draws.count


def _prior_bias(prior: PriorBias, form: Form | None, leverage: float) -> tuple[float, float]:
    """With its standard error."""
    if form and form.from_prior > 0 and prior.total > 0:
        # Far from the data the log-likelihood is not quadratic, and the scores measure it
        # better. Held-out scores overstate the gain by the leverage.
        measured = form.from_prior * (1 - leverage) - prior.expected.sum() / 2
        if measured > 0:
            return measured, prior.se * measured / prior.total
    return prior.total, prior.se
