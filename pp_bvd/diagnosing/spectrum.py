"""The directions in which the posterior's predictions vary, and how far the data settle each.

A family gives each draw's place along some directions for each row, such that half a squared
distance is the KL divergence. The principal components of these places are the directions here.
The variance of one, between 0 and 1, is the data's share of its precision: an eigenvalue of the
hat matrix. They are found by a randomised range finder (Halko, Martinsson and Tropp 2011), in two
passes over the rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.readers import Held
from pp_bvd.diagnosing.terms import Terms
from pp_bvd.scoring.block import Block
from pp_bvd.scoring.plan import Plan, added_up

DRAWS_FOR_EACH, FEWEST_DRAWS = 3, 100
_FIRST_WIDTH, _OVERSAMPLED = 128, 8
# Shares that are rounding, that are not worth a wider search, and that make a parameter count.
_NIL, _FAINT, _FELT = 1e-12, 1e-4, 0.01
_RIDGE = 1e-4
# A bend is this much a quadratic in some of the strongest directions.
_MOSTLY, _MOST_BENT = 0.4, 30


@dataclass(frozen=True)
class Spectrum:
    # The data's share of each direction, largest first.
    settled: Array
    # Each draw's place along each direction, with mean zero and variance one: (draws, directions).
    places: Array
    # The log-likelihood's slope along each direction, and its squared Monte Carlo error.
    slopes: Array
    slope_noise: float
    # For each term, its part's covariance with the whole. They add up to diag(settled).
    shares: dict[str, Array]

    @classmethod
    def of(cls, plan: Plan, most: int, terms: Terms | None, rng: np.random.Generator) -> Spectrum:
        """``most`` bounds the number of parameters."""
        count = plan.ensemble.draws.count
        limit = min(most, count // DRAWS_FOR_EACH + 1)
        width = min(limit, _FIRST_WIDTH)
        basis, linear, faint = _sketch(plan, width, rng)
        while width < limit and not faint:
            width = min(limit, 4 * width)
            basis, linear, faint = _sketch(plan, width, rng)
        extra = terms.readers if terms else ()
        whole, *parts = plan.run(partial(_projected, basis, terms), added_up, extra=extra)
        settled, axes = np.linalg.eigh(whole)
        kept = np.argsort(-settled)[: min(width, int((settled > _NIL).sum()))]
        settled, axes = settled[kept], axes[:, kept]
        if (settled > _FELT).sum() * DRAWS_FOR_EACH > count:
            raise too_few_draws(count, min(most, max(plan.ensemble.rows.count, width)))
        slopes, noise = linear[0] @ basis / count, linear[1].var() / count
        names = terms.names if terms else ()
        shares = {name: axes.T @ part @ axes for name, part in zip(names, parts, strict=True)}
        return cls(settled, basis @ axes, slopes @ axes, float(noise), shares)

    def are_bends(self) -> Array:
        """Which directions only follow from stronger ones, because predictions curve along those.

        No parameter moves freely along such a direction, so no prior holds the fit back there.
        """
        count, bends = len(self.places), np.zeros(len(self.settled), bool)
        strong = self.places[:, : min(int(np.sqrt(count / 4)), _MOST_BENT)]
        first, second = np.triu_indices(strong.shape[1])
        order = np.argsort(second, kind="stable")
        products = (strong[:, first] * strong[:, second])[:, order]
        basis = np.linalg.qr(products - products.mean(0))[0]
        explained = np.square(basis.T @ self.places).cumsum(0) / count
        for k in range(1, len(bends)):
            used = min(k * (k + 1) // 2, len(explained))
            bends[k] = explained[used - 1, k] - used / count > _MOSTLY
        return bends

    def square_noise(self) -> Array:
        """What Monte Carlo noise adds to the square of each share, as half of the draws show."""
        half = self.places[: len(self.places) // 2]
        gaps = half.T @ half / len(half) - np.eye(len(self.settled))
        return np.asarray(self.settled * (np.square(gaps) @ self.settled))


def too_few_draws(count: int, n_parameters: int) -> ValueError:
    needed = max(FEWEST_DRAWS, DRAWS_FOR_EACH * n_parameters)
    return ValueError(
        f"{count:,} draws are too few to tell {n_parameters:,} parameters' variance from Monte "
        f"Carlo noise. `diagnose` needs at least {needed:,} draws here. Sample more, or thin less."
    )


def _sketch(plan: Plan, width: int, rng: np.random.Generator) -> tuple[Array, Array, bool]:
    """A basis for the draws, the log-likelihood's linear part, and whether nothing was missed."""
    count, size = plan.ensemble.draws.count, width + _OVERSAMPLED
    mixing = rng.standard_normal((plan.ensemble.rows.count, size), np.float32)
    mixed, linear = plan.run(_mixed, added_up, extra=[Held.by_row(mixing)])
    if not np.isfinite(mixed.sum() + linear.sum()):
        raise ValueError(
            "Some draws give an observation no probability, so they are not draws of this "
            "model's posterior. Check that the trace and the model belong together."
        )
    _, values, basis = np.linalg.svd(mixed - mixed.mean(1, keepdims=True), full_matrices=False)
    sizes = np.square(values) / (count * size)
    return basis[sizes > _NIL / size].T * np.sqrt(count), linear, sizes[width] < _FAINT / size


def _mixed(block: Block) -> list[Array]:
    mixing, logp = np.ascontiguousarray(block.extra[0][:, :, 0, 0], float), block.logp()[:, 0]
    mixed, directions = np.zeros((len(mixing), logp.shape[1])), []
    for k, (places, repeats) in enumerate(block.directions()):
        mixed += (np.sqrt(repeats) * np.roll(mixing[:, : len(places)], k, 0)) @ places
        directions.append(places)
    return [mixed, _linear_part(logp, directions)]


def _linear_part(logp: Array, directions: Sequence[Array]) -> Array:
    """Of the total log-likelihood, and what neither it nor the curvature explains: (2, draws).

    Each row's is regressed on its own places, which leaves next to no Monte Carlo noise.
    """
    terms = np.empty((len(logp), len(directions) + 1, logp.shape[1]))
    for k, places in enumerate(directions):
        terms[:, k] = places - places.mean(1, keepdims=True)
    np.einsum("rkm,rkm->rm", terms[:, :-1], terms[:, :-1], out=terms[:, -1])
    terms[:, -1] -= terms[:, -1].mean(1, keepdims=True)
    gram = np.vecdot(terms[:, :, None], terms[:, None])
    # A family's directions may nearly repeat one another.
    ridge = _RIDGE * gram.diagonal(0, 1, 2) + 1e-200
    gram += ridge[:, :, None] * np.eye(len(directions) + 1)
    centred = logp - logp.mean(1, keepdims=True)
    slopes = np.linalg.solve(gram, np.vecdot(terms, centred[:, None])[..., None])[..., 0]
    curved = slopes[:, -1] @ terms[:, -1]
    whole = slopes.ravel() @ terms.reshape(-1, logp.shape[1])
    return np.stack([whole - curved, centred.sum(0) - whole])


def _projected(basis: Array, terms: Terms | None, block: Block) -> list[Array]:
    loadings = np.stack(list(along_each_direction(block, basis / len(basis))), 1)
    flat = loadings.reshape(-1, basis.shape[1])
    return [flat.T @ flat, *(terms.shares(block, loadings, basis) if terms else ())]


def along_each_direction(block: Block, weights: Array) -> Iterator[Array]:
    """The draws' places for each row, summed under ``weights``, which are (draws, columns)."""
    for places, _ in block.directions():
        yield np.broadcast_to(places @ weights, (block.n_rows, weights.shape[1]))
