"""The splits of Heskes' paper. Each turns a block of weighted members into terms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pp_bvd.expressions import Array
from pp_bvd.pooling.distribution import tabulate
from pp_bvd.pooling.integration.members import Members
from pp_bvd.pooling.truth import cross_entropies, reverse_divergences
from pp_bvd.pooling.weights import average, log_average


@dataclass(frozen=True)
class Case:
    """One block. What a source or a call does not supply is None."""

    weights: Array
    members: Any
    truth: Any
    y: Any
    logp: Any
    points: Any


@dataclass(frozen=True)
class Term:
    """Its value for each row, and each member's influence on that, up to a constant."""

    value: Array
    influence: Array | None = None
    sampling_variance: Array | float = 0.0

    @classmethod
    def mean(cls, values: Array, weights: Array, sampling_variance: Any = 0.0) -> "Term":
        return cls(average(values, weights), values, sampling_variance)


@dataclass(frozen=True)
class Split:
    """``bias_plus_noise`` is the error less the variance, unless it has a formula of its own."""

    variance: Term
    error: Term | None = None
    bias_plus_noise: Array | None = None
    noise: Array | None = None
    extras: dict[str, Array] = field(default_factory=dict)


def _log(case: Case) -> Split:
    pooled = case.members.family.pool(case.members.params, case.weights)
    variance = Term(pooled.variance, pooled.divergences, pooled.sampling_variance)
    if case.truth:
        under = cross_entropies(case.truth, case.members)
        error = Term.mean(under.members, case.weights, under.sampling_variance)
        return Split(variance, error, noise=under.noise)
    return Split(variance, None if case.logp is None else Term.mean(-case.logp, case.weights))


def _linear(case: Case) -> Split:
    noise = None
    if case.truth:
        under = cross_entropies(case.truth, case.members, with_mixture=True)
        assert under.mixture is not None
        error, noise = Term.mean(under.members, case.weights, under.sampling_variance), under.noise
        pooled, pulls = average(under.mixture, case.weights), under.members - under.mixture
    else:
        error, pooled = Term.mean(-case.logp, case.weights), -log_average(case.logp, case.weights)
        pulls = np.exp(case.logp + pooled) - case.logp
    variance = np.where(np.isposinf(error.value), np.inf, np.maximum(error.value - pooled, 0))
    return Split(Term(variance, pulls, error.sampling_variance), error, pooled, noise)


def _reverse_kl(case: Case) -> Split:
    error, variance = (
        Term.mean(x, case.weights) for x in reverse_divergences(case.truth, case.members)
    )
    return Split(variance, error, noise=np.zeros((1, 1, 1)))


def _squared(case: Case) -> Split:
    means = case.points if case.members is None else case.members.family.mean(case.members.params)
    if not np.isfinite(average(means, case.weights)).all():
        raise ValueError('Some members have no finite mean, so kind="squared" is undefined.')

    def distance(a: Array, b: Array) -> Array:
        squares = np.square(a - b)
        return squares.reshape(-1, *squares.shape[-3:]).sum(0)

    centre = average(means, case.weights)
    variance = Term.mean(distance(means, centre), case.weights)
    target, noise = case.y, np.zeros(())
    if case.truth:
        true = tabulate(case.truth)
        target, noise = true.mean[:, None, None], true.variance[:, None, None]
        if not np.isfinite(noise).all():
            raise ValueError('The truth has no finite variance, so kind="squared" is undefined.')
    if target is None:
        return Split(variance)
    error = Term.mean(distance(means, target) + noise, case.weights)
    return Split(variance, error, distance(centre, target) + noise, noise if case.truth else None)


def _zero_one(case: Case) -> Split:
    votes = case.points if case.members is None else _class_logs(case.members).argmax(0)
    classes = np.unique(votes)
    if (classes % 1 != 0).any():
        raise ValueError('kind="zero_one" needs class labels, but the predictions are fractions.')
    shares = np.stack([average(1.0 * (votes == each), case.weights) for each in classes])
    # Ties go to the lowest class. Tied classes have equal shares, so no term depends on it.
    majority = classes[(shares >= shares.max(0) - 1e-12).argmax(0)]
    variance = Term.mean(1.0 * (votes != majority), case.weights)
    extras = {"majority_vote": majority}
    if case.truth:
        chances = np.exp(_class_logs(case.truth))
        wrong = 1 - sum(chances[k] * (votes == k) for k in range(len(chances)))
        error = Term.mean(np.asarray(wrong), case.weights)
        return Split(variance, error, noise=1 - chances.max(0), extras=extras)
    if case.y is None:
        return Split(variance, extras=extras)
    return Split(variance, Term.mean(1.0 * (votes != case.y), case.weights), extras=extras)


def _class_logs(members: Members) -> Array:
    family: Any = members.family
    if family.name not in ("Bernoulli", "Categorical", "OrderedLogistic", "OrderedProbit"):
        raise ValueError(f'kind="zero_one" needs classes, and {family.name} has none.')
    return np.asarray(family.class_log_probabilities(members.params))


SPLITS: dict[str, Callable[[Case], Split]] = {
    "log": _log,
    "linear": _linear,
    "reverse_kl": _reverse_kl,
    "squared": _squared,
    "zero_one": _zero_one,
}
