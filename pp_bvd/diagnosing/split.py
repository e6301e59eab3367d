"""Estimate the parts of the loss in turn, and note those that cannot be."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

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
from pp_bvd.scoring.estimate import Estimate, standard_error
from pp_bvd.scoring.plan import Plan
from pp_bvd.sources.ensemble import Distributions
from pp_bvd.weights.psis import good_k
from pp_bvd.workers import Workers

if TYPE_CHECKING:
    from pp_bvd.model.view import ModelView

_MOST_APART = 30
_TERM_COLUMNS = ["effective_parameters", "variance", "prior_bias"]


class Split:
    """Call `estimate` or `without_family`, and then `result`."""

    loss: Loss
    jackknife: Jackknife

    def __init__(
        self,
        posterior: Posterior,
        view: "ModelView | None",
        workers: Workers,
        rng: np.random.Generator,
    ) -> None:
        self._posterior, self._view, self._rng = posterior, view, rng
        self._plan = Plan(posterior.ensembles[0], workers=workers)
        self._missing: dict[str, str] = {}
        self._form: Form | None = None
        self._directions: Directions | None = None
        self._terms = pd.DataFrame(columns=_TERM_COLUMNS, dtype=float)
        self._prior_bias = self._prior_se = math.nan
        self.in_conflict = False

    def without_family(self, reason: str) -> None:
        """A log-likelihood alone still gives the loss, and the parameters' spread over refits."""
        ensemble, groups = self._plan.ensemble, self._posterior.groups
        found = reweighted([ensemble], groups, self._plan.workers)
        self.jackknife = Jackknife(found.shifts)
        self.loss = Loss(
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
        names = ("variance", "prior_bias", "form_bias", "terms", "more_data")
        self._missing = dict.fromkeys(names, "the trace does not show its family")

    def estimate(self, most: int, columns: Sequence[Column]) -> None:
        """``most`` bounds the number of parameters."""
        plan = self._plan
        spectrum = Spectrum.of(plan, most, self._model_terms(), self._rng)
        self.loss, self.jackknife = self._posterior.left_out(plan.workers)
        prior = PriorBias.of(spectrum)
        self._prior_bias, self._prior_se = prior.total, prior.se
        self.in_conflict = prior.in_conflict
        self._find_misfit(spectrum, prior, columns)
        variance, settled = self.loss.variance.total, spectrum.settled
        bias = scaled_to(self._prior_bias, prior.squares - prior.expected)
        self._directions = Directions(settled, scaled_to(variance, settled**2), bias)
        if spectrum.shares:
            self._terms = self._by_term(spectrum, prior)

    def _model_terms(self) -> Terms | None:
        if self._view is None:
            self._missing["terms"] = "only the model shows them; pass it as `model=`"
            return None
        from pp_bvd.diagnosing.model_terms import terms_of

        try:
            return terms_of(self._view, self._plan.ensemble)
        except (ValueError, NotImplementedError, MemoryError) as error:
            self._missing["terms"] = str(error).rstrip(".")
            return None

    def _find_misfit(self, spectrum: Spectrum, prior: PriorBias, columns: Sequence[Column]) -> None:
        ensemble = self._plan.ensemble
        pull = None
        if prior.in_conflict:
            few = len(prior.steps) <= min(_MOST_APART, ensemble.rows.count / 10)
            apart = spectrum.places if few else spectrum.places[:, :0]
            pull = np.column_stack([spectrum.places @ prior.steps, apart]) / ensemble.draws.count
        leverage = float(spectrum.settled.sum()) / ensemble.rows.count
        try:
            self._refuse_unordered()
            form = form_of(self._plan, columns, pull, leverage, self._posterior.groups, self._rng)
        except UnknownError as error:
            self._missing["form_bias"] = str(error)
            return
        self._form = form
        if isinstance(ensemble.predictions, Distributions) and ensemble.predictions.mirrored:
            self._missing["misfit of the mean"] = "the trace does not show the residuals' signs"
        if form.from_prior > 0 and prior.total > 0:
            # Far from the data the log-likelihood is not quadratic, and the scores measure it
            # better. Held-out scores overstate the gain by the leverage.
            measured = form.from_prior * (1 - leverage) - prior.expected.sum() / 2
            if measured > 0:
                self._prior_bias, self._prior_se = measured, prior.se * measured / prior.total

    def _refuse_unordered(self) -> None:
        ensemble, family = self._plan.ensemble, self._plan.ensemble.family
        assert family
        if family.event_ndim:
            raise UnknownError("a vector has no normal score")
        if family.of_classes and not family.ordered and ensemble.outcomes().max() > 1:
            if self._view is not None:
                from pp_bvd.diagnosing.model_data import has_ordered_classes

                if has_ordered_classes(self._view, ensemble.var_name):
                    return
            raise UnknownError("classes without an order have no normal score")

    def _by_term(self, spectrum: Spectrum, prior: PriorBias) -> pd.DataFrame:
        shifts, settled = self.jackknife.shifts(spectrum.places.T), spectrum.settled
        lines = [
            (
                share.trace(),
                self.jackknife.covariances(shifts, share @ shifts).sum() / 2,
                prior.share_of(share, settled),
            )
            for share in spectrum.shares.values()
        ]
        totals = (settled.sum(), self.loss.variance.total, self._prior_bias)
        columns = map(scaled_to, totals, np.array(lines).T, strict=True)
        return pd.DataFrame(dict(zip(_TERM_COLUMNS, columns, strict=True)), list(spectrum.shares))

    def _errors(self) -> dict[str, float]:
        loss, _, variance = self.loss.errors()
        form, rest, groups = math.nan, loss, self._posterior.groups
        if self._form:
            form = standard_error(self._form.gains, groups)
        if self._form and len(self._form.misfit):
            # The rows that lose most also gain most, so the remainder is surer than the loss.
            gains: Array = self._form.gains
            gains = gains if groups is None else np.bincount(groups, gains)
            rest = standard_error(self.loss.loss.pointwise - gains)
        return {
            "loss": loss,
            "variance": variance,
            "prior_bias": self._prior_se,
            "form_bias": form,
            "remainder": math.hypot(rest, *np.nan_to_num([variance, self._prior_se])),
        }

    def result(self, parameters: Parameters) -> Diagnosis:
        """All but the findings."""
        ensemble, loss, form = self._plan.ensemble, self.loss, self._form
        notes = list(loss.notes)
        if loss.unreliable:
            notes.append(
                f"Pareto k is too high for {loss.unreliable:,} losses, which are unreliable."
            )
            warn(notes[-1])
        if others := [each.var_name for each in self._posterior.others]:
            notes.append(f"The pull of {listed(others)} on the fit counts as the prior's.")
        if parameters.left_out:
            notes.append(f"`parameters` omits {listed(parameters.left_out)}: one entry a row.")
        return Diagnosis(
            loss=loss.loss.total,
            variance=loss.variance.total,
            prior_bias=float(self._prior_bias),
            form_bias=float(form.misfit["gain"].sum()) if form else math.nan,
            se={name: float(each) for name, each in self._errors().items()},
            findings=[],
            terms=self._terms.rename_axis("term"),
            parameters=parameters.table,
            missing=self._missing,
            covariates=list(form.covariates) if form else [],
            notes=notes,
            var_name=ensemble.var_name,
            family=ensemble.family.name if ensemble.family else "",
            ensemble=loss.ensemble,
            evaluate=loss.evaluate,
            n_rows=loss.n_rows,
            details=form.misfit if form else misfit_table([]),
            curves=form.curves if form else pd.DataFrame(columns=curves.COLUMNS),
            directions=self._directions,
        )
