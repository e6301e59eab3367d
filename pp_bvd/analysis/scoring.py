"""The work on one block: check the members against the trace, weigh them, and split their loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pp_bvd.analysis.kinds import SPLITS, Case, Split, Term
from pp_bvd.analysis.shortcut import tally_expanded
from pp_bvd.analysis.weighting import leave_one_out
from pp_bvd.ensembles.agreement import disagreement, probe, projections_agree, with_impossible
from pp_bvd.ensembles.blocks import Block, RowError, Tally
from pp_bvd.expressions import Array
from pp_bvd.pooling.closed_forms import ClosedForm
from pp_bvd.pooling.family import Family
from pp_bvd.pooling.integration.members import Members
from pp_bvd.pooling.integration.pool import IntegrationError
from pp_bvd.pooling.sampled import Sampled
from pp_bvd.pooling.weights import average, of_rows, uniform


class NotANumberError(ValueError):
    """The trace's log-likelihood holds NaN."""


@dataclass(frozen=True)
class Preparer:
    """Turns a block's arrays into a case. It holds no data, so it is cheap to send to a worker."""

    family: Family | None
    true_family: Family | None
    n_members: int
    # ArviZ's relative efficiency, if the members are to be weighted for leave-one-out.
    r_eff: float | None
    rounding: float
    advice: str

    def __call__(self, block: Block) -> tuple[Case, dict[str, Array]]:
        rows = block["rows"][0][:, 0, 0]
        y, stored, points, unseen = (
            block[name][0] if name in block else None
            for name in ("y", "stored", "points", "unseen")
        )
        logp = self._logp(block, y, stored, rows)
        weights, extras = uniform(self.n_members), {}
        if self.r_eff is not None:
            assert logp is not None
            weights, extras["pareto_k"] = leave_one_out(logp, self.r_eff)
        elif unseen is not None:
            extras["n_members"] = unseen.sum((1, 2))
            if not extras["n_members"].all():
                raise RowError(
                    "Every refit saw {rows}. Use more refits, so that each row is left out.",
                    rows[extras["n_members"] == 0],
                )
            weights = unseen / extras["n_members"][:, None, None]
        if points is not None:
            _refuse_nan([points], rows)
        if self.true_family:
            _refuse_nan(block["truth"], rows, "The truth is")
        members = self.family and Members.of(self.family, block["params"], weights, len(rows))
        truth = self.true_family and Members.of(
            self.true_family, block["truth"], uniform(1), len(rows)
        )
        return Case(weights, members, truth, y, logp, points), extras

    def _logp(
        self, block: Block, y: Array | None, stored: Array | None, rows: Array
    ) -> Array | None:
        shape = (len(rows), 1, self.n_members)
        stored = None if stored is None else np.broadcast_to(stored, shape)
        if self.family is None:
            if stored is not None and np.isnan(stored).any():
                raise NotANumberError
            return None if stored is None else np.ascontiguousarray(stored, dtype=float)
        params = block["params"]
        if y is None:
            _refuse_nan(params, rows)
            return None
        logp = np.broadcast_to(self.family.logp(params, y), shape)
        if stored is not None and projections_agree(logp[:, 0].dot(probe(self.n_members)), stored):
            return logp
        if stored is not None and np.isnan(stored).any():
            raise NotANumberError
        _refuse_nan([logp], rows)
        if stored is None:
            return logp
        gaps = disagreement(logp, stored, self.family, params, y, self.rounding)
        if gaps.any():
            raise RowError(
                f"The {self.family.name} log-likelihood does not match the trace's "
                f"`log_likelihood` group: it is off by up to {gaps.max():.3g} at {{rows}}. "
                f"{self.advice}",
                rows[gaps > 0],
            )
        return with_impossible(logp, stored)


def _refuse_nan(
    arrays: Sequence[Array], rows: Array, subject: str = "Some members' predictions are"
) -> None:
    for each in arrays:
        if np.isnan(each.max()):
            broken = np.isnan(each).reshape(-1, *each.shape[-3:]).any((0, 2, 3))
            raise RowError(
                f"{subject} NaN for {{rows}}. Look for NaN in the draws or the data, and for "
                "parameters out of range, such as a negative scale or probabilities that do not "
                "add up to one.",
                rows[np.broadcast_to(broken, rows.shape)],
            )


@dataclass(frozen=True)
class Scorer:
    prepare: Preparer
    kind: str
    # The number of draws in each refit, if the members are draws inside refits.
    nest: int | None

    def __call__(self, block: Block) -> Tally:
        prepare = self.prepare
        plain = self.kind == "log" and prepare.r_eff is None and not self.nest
        plain &= block.keys() - {"stored"} == {"rows", "y", "params"}
        family = prepare.family if plain else None
        if isinstance(family, ClosedForm) and (
            tally := tally_expanded(family, block, prepare.n_members)
        ):
            return tally
        case, extras = prepare(block)
        n_rows = len(block["rows"][0])
        split = SPLITS[self.kind](case)
        terms = {"variance": split.variance} | ({"error": split.error} if split.error else {})
        if self.nest and self.kind in ("log", "squared"):
            terms["variance_within"] = self._within(case, n_rows)
        tally = Tally(extras)
        values = (
            {name: term.value for name, term in terms.items()} | _remainder(split) | split.extras
        )
        for name, term in terms.items():
            tally.members[name] = _influence(term, case.weights, n_rows)
            tally.members[f"{name}_sampling"] = np.broadcast_to(
                term.sampling_variance, (n_rows, 1, 1)
            ).sum()
        for name, value in values.items():
            # A total skips NaN, so it would pass for a loss of zero.
            _refuse_nan([value], block["rows"][0][:, 0, 0], f"The {name} is")
            tally.rows[name] = np.broadcast_to(value[:, 0, 0], n_rows)
        return tally

    def _within(self, case: Case, n_rows: int) -> Term:
        """Each refit's own variance: its draws are the members of a row of their own."""
        assert self.nest
        n_refits = self.prepare.n_members // self.nest
        shares = np.broadcast_to(case.weights, (n_rows, 1, n_refits * self.nest))[..., :: self.nest]
        within = np.zeros(shares.shape)
        family = case.members.family
        for refit in range(n_refits):
            rows = np.flatnonzero(shares[:, 0, refit])
            if not rows.size:
                continue
            own = slice(refit * self.nest, (refit + 1) * self.nest)
            params = [
                of_rows(x[..., own] if x.shape[-1] > 1 else x, rows) for x in case.members.params
            ]
            if isinstance(family, Sampled):
                # The outcomes were drawn from members of all refits, which must still be scored.
                weights = np.zeros((1, 1, self.prepare.n_members))
                weights[..., own] = 1 / self.nest
                params = [of_rows(x, rows) for x in case.members.params]
            else:
                weights = uniform(self.nest)
            inner = replace(
                case,
                weights=weights,
                members=Members.of(family, params, weights),
                truth=None,
                y=None,
                logp=None,
            )
            try:
                within[rows, 0, refit] = SPLITS[self.kind](inner).variance.value[:, 0, 0]
            except IntegrationError as error:
                raise IntegrationError(rows[error.rows], error.masses) from None
        return Term.mean(np.repeat(within, self.nest, -1), case.weights)


def _remainder(split: Split) -> dict[str, Array]:
    if split.error is None:
        return {}
    rest = split.bias_plus_noise
    if rest is None:
        error = split.error.value
        rest = np.where(np.isinf(error), error, error - split.variance.value)
    return {"bias_plus_noise": rest} | ({} if split.noise is None else {"noise": split.noise})


def _influence(term: Term, weights: Array, n_rows: int) -> Array:
    """Each member's pull on the total. Their mean has the total's Monte Carlo error."""
    n_members = weights.shape[-1]
    if term.influence is None:
        return np.zeros(n_members)
    values = np.broadcast_to(term.influence, (n_rows, 1, n_members))
    if len(weights) == 1:
        return np.asarray(np.ones(n_rows) @ values[:, 0])
    pulls = np.where(weights > 0, (values - average(values, weights)) * weights, 0)
    return np.asarray(n_members * pulls.sum((0, 1)))
