"""The splits of Heskes' paper. Each turns a block of weighted members into terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pp_bvd.arrays import Array, Params
from pp_bvd.arrays.averages import average, log_average
from pp_bvd.families.expectations import cross_entropies, reverse_divergences
from pp_bvd.families.family import Family, Pooled
from pp_bvd.integrate.members import Members
from pp_bvd.integrate.tabulate import wrapped
from pp_bvd.scoring.block import Block
from pp_bvd.scoring.estimate import Estimate
from pp_bvd.scoring.plan import join_columns
from pp_bvd.scoring.pools import moments_of

# On a circle, an even grid is exact to rounding for any density that is a few steps wide.
_ANGLES = 1024


@dataclass(frozen=True)
class Split:
    """Terms by name, and further values for each row."""

    terms: dict[str, Estimate]
    extras: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        variance: Estimate,
        error: Estimate | None = None,
        *,
        bias_plus_noise: Array | None = None,
        noise: Array | None = None,
    ) -> Split:
        """``bias_plus_noise`` is the error less the variance, unless a formula gives it."""
        if error is None:
            return cls({"variance": variance})
        rest = error - variance
        rest = rest if bias_plus_noise is None else rest.with_values(bias_plus_noise)
        terms = {"error": error, "bias_plus_noise": rest, "variance": variance}
        if noise is not None:
            # The members have no say in the noise.
            terms["noise"] = replace(error, influence=np.zeros_like(error.influence)).with_values(
                noise
            )
            terms["bias"] = rest.with_values(rest.pointwise - terms["noise"].pointwise)
        return cls(terms)

    @classmethod
    def join(cls, parts: Sequence[Split]) -> Split:
        terms = {
            name: Estimate.join([each.terms[name] for each in parts]) for name in parts[0].terms
        }
        return cls(terms, join_columns([each.extras for each in parts]))


def _pooled_variance(block: Block, pooled: Pooled) -> Estimate:
    return block.mean(pooled.divergences, pooled.sampling_variance).with_values(pooled.variance)


def _log(block: Block) -> Split:
    if block.truth is None and block.y is not None:
        pooled, error = block.pool_and_losses()
        return Split.of(_pooled_variance(block, pooled), error)
    members = block.members
    variance = _pooled_variance(block, members.family.pool(members.params, members.weights))
    if block.truth is None:
        return Split.of(variance)
    under = cross_entropies(block.truth, members)
    return Split.of(variance, block.mean(under.members, under.sampling_variance), noise=under.noise)


def _linear(block: Block) -> Split:
    noise = None
    if block.truth:
        under = cross_entropies(block.truth, block.members, with_mixture=True)
        assert under.mixture is not None
        error, noise = block.mean(under.members, under.sampling_variance), under.noise
        pooled, pulls = average(under.mixture, block.weights), under.members - under.mixture
    else:
        logp = block.logp()
        error, pooled = block.mean(-logp), -log_average(logp, block.weights)
        pulls = np.exp(logp + pooled) - logp
    variance = np.maximum((error - error.with_values(pooled)).pointwise, 0)
    spread = replace(block.mean(pulls), sampling_variance=error.sampling_variance)
    return Split.of(spread.with_values(variance), error, bias_plus_noise=pooled, noise=noise)


def _reverse_kl(block: Block) -> Split:
    assert block.truth
    error, variance = map(block.mean, reverse_divergences(block.truth, block.members))
    return Split.of(variance, error, noise=np.zeros(1))


def _squared(block: Block) -> Split:
    members = block.members if block.points is None else None
    means = means_of(members.family, members.params, block.weights) if members else block.points
    assert means is not None
    centre = average(means, block.weights)
    if not np.isfinite(centre).all():
        raise ValueError('Some members have no finite mean, so kind="squared" is undefined.')

    variance, target, noise = block.mean(squared_distance(means, centre)), block.y, np.zeros(1)
    if block.truth:
        true = moments_of(block.truth)
        target, noise = true.mean[:, None, None], true.variance[:, None, None]
        if not np.isfinite(noise).all():
            raise ValueError('The truth has no finite variance, so kind="squared" is undefined.')
    if target is None:
        return Split.of(variance)
    if members and members.family.circular:
        target = centre + wrapped(target - centre)
    error, rest = (
        block.mean(squared_distance(means, target) + noise),
        squared_distance(centre, target) + noise,
    )
    return Split.of(variance, error, bias_plus_noise=rest, noise=noise if block.truth else None)


def means_of(family: Family, params: Params, weights: Array) -> Array:
    """Each member's mean. Of angles, its mean direction, within half a turn of the members'."""
    if not family.circular:
        return family.mean(params)
    turns = np.zeros((1, 1, 1), complex)
    for y in np.split(np.linspace(-np.pi, np.pi, _ANGLES, endpoint=False)[None, :, None], 64, 1):
        turns = turns + (np.exp(family.logp(params, y)) * np.exp(1j * y)).sum(1, keepdims=True)
    centre = np.angle(
        average(np.cos(np.angle(turns)), weights) + 1j * average(np.sin(np.angle(turns)), weights)
    )
    return np.asarray(centre + wrapped(np.angle(turns) - centre))


def squared_distance(a: Array, b: Array) -> Array:
    """Summed over the components of a vector."""
    squares = np.square(a - b)
    return squares.reshape(-1, *squares.shape[-3:]).sum(0)


def _zero_one(block: Block) -> Split:
    votes = _class_logs(block.members).argmax(0) if block.points is None else block.points
    classes = np.unique(votes)
    if (classes % 1 != 0).any():
        raise ValueError('kind="zero_one" needs class labels, but the predictions are fractions.')
    shares = np.stack([average(1.0 * (votes == each), block.weights) for each in classes])
    # Ties go to the lowest class. Tied classes have equal shares, so no term depends on it.
    majority = classes[(shares >= shares.max(0) - 1e-12).argmax(0)]
    variance = block.mean(1.0 * (votes != majority))
    if block.truth:
        chances = np.exp(_class_logs(block.truth))
        wrong = 1 - sum(chances[k] * (votes == k) for k in range(len(chances)))
        split = Split.of(variance, block.mean(np.asarray(wrong)), noise=1 - chances.max(0))
    else:
        split = Split.of(
            variance, None if block.y is None else block.mean(1.0 * (votes != block.y))
        )
    return replace(
        split, extras={"majority_vote": np.broadcast_to(majority[:, 0, 0], block.n_rows)}
    )


def _class_logs(members: Members[Family]) -> Array:
    if not members.family.of_classes:
        raise ValueError(f'kind="zero_one" needs classes, and {members.family.name} has none.')
    return members.family.class_log_probabilities(members.params)


SPLITS: dict[str, Callable[[Block], Split]] = {
    "log": _log,
    "linear": _linear,
    "reverse_kl": _reverse_kl,
    "squared": _squared,
    "zero_one": _zero_one,
}
