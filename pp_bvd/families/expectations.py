"""Expectations under a known truth q, or under the members themselves."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.averages import average, log_average, of_rows
from pp_bvd.arrays.special import gap
from pp_bvd.families import ClosedForm
from pp_bvd.families.categorical import Binomial
from pp_bvd.families.family import Family
from pp_bvd.families.sampled import Sampled
from pp_bvd.integrate.compress import choose_pilot
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.pool import MOMENT_DEPTH, Part, expect_by_member, integrate, settles
from pp_bvd.integrate.survey import survey

_GUIDES = 12
_DRAWS = 4096


@dataclass(frozen=True)
class CrossEntropies:
    """-E_q log q, and -E_q log p of each member, with the squared error that sampling left."""

    noise: Array
    members: Array
    sampling_variance: Array | float = 0.0
    # -E_q log of the linear pool is the weighted mean of these, which are the members' influences.
    mixture: Array | None = None


def cross_entropies(
    truth: Members[Family], members: Members[Family], with_mixture: bool = False
) -> CrossEntropies:
    family = members.family
    exact = None
    if isinstance(family, ClosedForm) and type(truth.family) is type(family):
        divergences = family.divergence(truth.params, members.params)
        if not np.isnan(divergences).any() and _same_trials(truth, members):
            noise = family.entropy(truth.params)
            if noise is None:
                noise = _by_quadrature(truth, truth, False).noise
            exact = CrossEntropies(noise, noise + divergences)
    if exact and not with_mixture:
        return exact
    if not family.event_ndim:
        return _by_quadrature(truth, members, with_mixture)
    sampled = _by_sampling(truth, members, with_mixture)
    if exact is None:
        return sampled
    mixture = exact.members - (sampled.members - sampled.mixture)
    return replace(sampled, members=exact.members, mixture=mixture)


def _mixture_logs(logp: Array, weights: Array) -> Array:
    """The linear pool's log density, plus each member's pull on it, which averages zero."""
    mixture = log_average(logp, weights)
    return mixture + np.nan_to_num(np.expm1(logp - mixture), nan=0)


def _same_trials(truth: Members[Family], members: Members[Family]) -> bool:
    return not isinstance(members.family, Binomial) or bool(
        (truth.params[1] == members.params[1]).all()
    )


def _by_quadrature(
    truth: Members[Family], members: Members[Family], with_mixture: bool
) -> CrossEntropies:
    found = survey(members)
    if with_mixture and (found.jumping | found.bounded).any():
        # A linear pool jumps wherever any member does.
        found = survey(members, thorough=True)
    guides = (
        members if with_mixture else members.subset(choose_pilot(members, found.outermost, _GUIDES))
    )

    def logs(rows: Array, y: Array, log_truth: Array) -> list[Array]:
        logp, weights = guides.logp(rows, y), of_rows(guides.weights, rows)
        pools = [average(logp, weights), *([log_average(logp, weights)] if with_mixture else [])]
        # Measured from the truth, the test of the rule is a test of the bias.
        return [each[..., 0] for each in (log_truth, *(log_truth - pool for pool in pools))]

    noise = np.empty((members.n_rows, 1, 1))
    losses = np.empty((1 + with_mixture, members.n_rows, 1, members.count))
    for part in integrate(truth, logs, MOMENT_DEPTH, extra_anchors=found.anchors):
        rule, some, done = part.rule, members.rows(part.rows), part.rule.converged

        def of_mixture(rows: Array, _: Array, logp: Array, some: Members = some) -> Array:
            return _mixture_logs(logp, of_rows(some.weights, rows))

        scores: list[Callable[[Array, Array, Array], Array]] = [lambda _, y, logp: logp, of_mixture]
        for k, score in enumerate(scores[: len(losses)]):
            values = -expect_by_member(rule, some, score)
            endless = ~settles(rule, np.abs(rule.statistics[:, 1 + k]))
            values[endless | _lone_atoms(part, found.atoms)] = np.inf
            losses[k, part.rows[done]] = values[done]
        noise[part.rows[done], 0, 0] = -rule.total(rule.statistics[:, 0])[done]
    return CrossEntropies(noise, losses[0], mixture=losses[1] if with_mixture else None)


def _lone_atoms(part: Part, others: Array) -> Array:
    """Rows where one side puts mass on a point at which the other has only a density."""
    panels = part.rule.panels
    matched = (others[part.rows][panels.row] == panels.anchor[:, None]).any(1)
    return part.rule.total((panels.is_atom & ~matched)[:, None]) > 0


def _by_sampling(
    truth: Members[Family], members: Members[Family], with_mixture: bool
) -> CrossEntropies:
    rows = [
        _sample_row(truth.rows(np.array([row])), members.rows(np.array([row])), with_mixture)
        for row in range(members.n_rows)
    ]
    noise, losses, sampling, mixture = (np.concatenate(each) for each in zip(*rows, strict=True))
    return CrossEntropies(noise, losses, sampling, mixture if with_mixture else None)


def _sample_row(
    truth: Members[Family], members: Members[Family], with_mixture: bool
) -> tuple[Array, ...]:
    family, weights, noise = truth.family, members.weights, None
    if isinstance(family, ClosedForm):
        # Seeded by the row's own numbers, the draws do not depend on the block that it is in.
        own = (*truth.params, *(x[..., :1] for x in members.params))
        rng = np.random.default_rng([zlib.crc32(x.tobytes()) for x in own])
        y = family.draw(truth.params, _DRAWS, rng)
        y, noise = np.moveaxis(y, (0, 1), (-2, -1))[..., None], family.entropy(truth.params)
    else:
        y = Sampled.outcomes(truth.params)[..., :_DRAWS, :]
    log_truth, count = family.logp(truth.params, y), y.shape[-2]
    sums, lines = np.zeros((3, 1, 1, members.count)), []
    for some in members.chunks(count, y[..., 0, 0, 0].size):
        ratio = members.family.logp(members.params, y[..., some, :]) - log_truth[:, some]
        ratio = np.broadcast_to(ratio, (*ratio.shape[:-1], members.count))
        parts = ratio, _mixture_logs(ratio, weights) if with_mixture else ratio, np.expm1(ratio)
        sums += [each.sum(1, keepdims=True) for each in parts]
        lines.append([average(each, weights).ravel() for each in parts])
    (plain, mixed, control), (mean, mixture, extra) = sums / count, np.hstack(lines)
    of_variance = np.var(mixture - mean)
    if family.name == members.family.name and extra.var() < 0.05 and mean.mean() > -0.05:
        # Each density ratio has a mean of one. Near the truth, it cancels most of the noise.
        plain, mixed, mean = plain - control, mixed - control, mean - extra
    if noise is None:
        noise, mean = -log_truth.mean(1, keepdims=True), mean + log_truth.ravel()
    return (
        noise,
        noise - plain,
        np.full((1, 1, 1), (mean.var() + of_variance) / count),
        noise - mixed,
    )


def reverse_divergences(truth: Members[Family], members: Members[Family]) -> tuple[Array, Array]:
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
    """``r log r - r + 1``. The last two terms add up to nothing, and keep it positive."""
    return np.where(log_ratio > -700, np.exp(log_ratio) * gap(-log_ratio), 1)
