"""Expectations under a known truth q, or under the members themselves."""

from dataclasses import dataclass

import numpy as np

from pp_bvd.expressions import Array
from pp_bvd.pooling.closed_forms import ClosedForm
from pp_bvd.pooling.distribution import draw_closed_form
from pp_bvd.pooling.integration.members import Members
from pp_bvd.pooling.integration.pool import MOMENT_DEPTH, Part, expect_by_member, integrate, settles
from pp_bvd.pooling.integration.survey import survey
from pp_bvd.pooling.sampled import Sampled
from pp_bvd.pooling.special import gap
from pp_bvd.pooling.weights import average, log_average, of_rows

_GUIDES = 8
_DRAWS = 4096


@dataclass(frozen=True)
class CrossEntropies:
    """-E_q log q, and -E_q log p of each member, with the squared error that sampling left."""

    noise: Array
    members: Array
    sampling_variance: Array | float = 0.0


def cross_entropies(truth: Members, members: Members, of_mixture: bool = False) -> CrossEntropies:
    """With ``of_mixture``, the members' linear pool is scored in their place."""
    family = members.family
    if isinstance(family, ClosedForm) and type(truth.family) is type(family) and not of_mixture:
        divergences = family.divergence(truth.params, members.params)
        if not np.isnan(divergences).any() and _same_trials(truth, members):
            noise = family.entropy(truth.params)
            if noise is None:
                noise = _by_quadrature(truth, truth, False).noise
            return CrossEntropies(noise, noise + divergences)
    if family.event_ndim:
        return _by_sampling(truth, members, of_mixture)
    return _by_quadrature(truth, members, of_mixture)


def _same_trials(truth: Members, members: Members) -> bool:
    return members.family.name != "Binomial" or bool((truth.params[1] == members.params[1]).all())


def _by_quadrature(truth: Members, members: Members, of_mixture: bool) -> CrossEntropies:
    found = survey(members)
    guides = np.linspace(0, members.count - 1, min(members.count, _GUIDES)).astype(int)
    few = members.subset(guides[None, None])

    def logs(rows: Array, y: Array, log_truth: Array) -> list[Array]:
        return [log_truth[..., 0], few.logp(rows, y).mean(-1)]

    noise = np.empty((members.n_rows, 1, 1))
    losses = np.empty((members.n_rows, 1, members.count))
    for part in integrate(truth, logs, MOMENT_DEPTH, extra_anchors=found.anchors):
        rule, some, done = part.rule, members.rows(part.rows), part.rule.converged

        def score(rows: Array, y: Array, logp: Array, some: Members = some) -> Array:
            return log_average(logp, of_rows(some.weights, rows)) if of_mixture else logp

        values = -expect_by_member(rule, some, score)
        values[~settles(rule, np.abs(rule.statistics[:, 1])) | _lone_atoms(part, found.atoms)] = (
            np.inf
        )
        noise[part.rows[done], 0, 0] = -rule.total(rule.statistics[:, 0])[done]
        losses[part.rows[done]] = values[done]
    return CrossEntropies(noise, losses)


def _lone_atoms(part: Part, others: Array) -> Array:
    """Rows where one side puts mass on a point at which the other has only a density."""
    panels = part.rule.panels
    matched = (others[part.rows][panels.row] == panels.anchor[:, None]).any(1)
    return part.rule.total((panels.is_atom & ~matched)[:, None]) > 0


def _by_sampling(truth: Members, members: Members, of_mixture: bool) -> CrossEntropies:
    results = []
    for row in range(members.n_rows):
        params = [of_rows(each, [row]) for each in truth.params]
        if isinstance(truth.family, ClosedForm):
            rng = np.random.default_rng(row)
            y = np.moveaxis(draw_closed_form(truth.family, params, _DRAWS, rng), (0, 1), (-2, -1))[
                ..., None
            ]
        else:
            y = Sampled.outcomes(params)[..., :_DRAWS, :]
        weights = of_rows(members.weights, [row])
        log_truth = truth.family.logp(params, y)
        logp = members.family.logp([of_rows(each, [row]) for each in members.params], y)
        logp = log_average(logp, weights) if of_mixture else logp
        noise = average(logp, weights).var(1, keepdims=True) / y.shape[-2]
        results.append((-log_truth.mean(1, keepdims=True), -logp.mean(1, keepdims=True), noise))
    return CrossEntropies(*(np.concatenate(each) for each in zip(*results, strict=True)))


def reverse_divergences(truth: Members, members: Members) -> tuple[Array, Array]:
    """KL(member, q), and KL(member, linear pool)."""
    found = survey(truth)

    def ratios(rows: Array, y: Array, logp: Array) -> list[Array]:
        weights = of_rows(members.weights, rows)
        mixture = log_average(logp, weights)
        return [
            (mixture - truth.logp(rows, y))[..., 0],
            average(_own(logp - mixture), weights)[..., 0],
        ]

    results = np.empty((2, members.n_rows, 1, members.count))
    for part in integrate(members, ratios, MOMENT_DEPTH, linear=True, extra_anchors=found.anchors):
        rule, true, done = part.rule, truth.rows(part.rows), part.rule.converged

        def share(rows: Array, logp: Array, part: Part = part) -> Array:
            return logp - log_average(logp, of_rows(part.members.weights, rows))

        def from_truth(rows: Array, y: Array, logp: Array, true: Members = true) -> Array:
            ratio = np.exp(share(rows, logp))
            return np.where(ratio > 0, ratio * (logp - true.logp(rows, y)), 0)

        error = expect_by_member(rule, part.members, from_truth)
        error[~settles(rule, np.abs(rule.statistics[:, 0])) | _lone_atoms(part, found.atoms)] = (
            np.inf
        )
        spread = expect_by_member(rule, part.members, lambda rows, _, logp: _own(share(rows, logp)))
        results[:, part.rows[done]] = error[done], spread[done]
    return results[0], results[1]


def _own(log_ratio: Array) -> Array:
    """``r log r - r + 1``. The last two terms add up to nothing, and keep it from going negative."""
    return np.where(log_ratio > -700, np.exp(log_ratio) * gap(-log_ratio), 1)
