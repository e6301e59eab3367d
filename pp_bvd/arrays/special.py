"""Differences that would cancel if they were computed as the textbook writes them."""

from functools import reduce

import numpy as np
from scipy import special

from pp_bvd.arrays import Array
from pp_bvd.arrays.averages import average

HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)
SMALL_GAP = 0.6
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def gap(x: Array) -> Array:
    """``exp(x) - 1 - x``, which is never negative."""
    result = np.expm1(x)
    result -= x
    return result


def ratio_gap(ratio: Array) -> Array:
    """``gap(log(ratio))``."""
    result = ratio - 1
    result -= np.log(ratio)
    return result


def small_gap(x: Array) -> Array:
    """``gap`` to six digits within ``SMALL_GAP`` of zero. In float32 it is several times faster."""
    result = x * (1 / 5040)
    for factorial in (720, 120, 24, 6, 2):
        result += 1 / factorial
        result *= x
    result *= x
    return result


def times(count: Array, log_p: Array) -> Array:
    """``count * log_p``, where an impossible event that never happened costs nothing."""
    product = count * log_p
    return np.where(count == 0, 0, product) if np.isnan(product.sum()) else product


def intensity_divergence(log_a: Array, log_b: Array) -> Array:
    """``a log(a/b) - a + b``: KL between Poissons, and one class's share of a Categorical's."""
    a, step = np.exp(log_a), log_b - log_a
    result = gap(step)
    result *= a
    if not np.isfinite(result.sum()):
        return np.where(np.isfinite(result), result, np.exp(log_b) - a - times(a, step))
    return result


def stirling_rest(x: Array) -> Array:
    """``gammaln(x)`` less Stirling's ``(x - 1/2) log x - x + log(2 pi) / 2``."""
    if not x.min(initial=np.inf) >= 9:
        # Eight steps of the recurrence, as one product: faster than ``gammaln``.
        small = np.minimum(x, 9)
        base = small * (small + 7)
        rising = base * (base + 6) * (base + 10) * (base + 12)
        shifted = small + 8
        low = (small + 0.5) * np.log(shifted / small) - 8
        low += np.log(small * shifted * np.square(shifted * shifted * shifted) / rising)
        below = x < 9
        return low * below + _series(x + 8 * below)
    return _series(x)


def _series(x: Array) -> Array:
    inverse = 1 / x
    square = inverse * inverse
    total = _STIRLING[0] * square
    for coefficient in _STIRLING[1:-1]:
        total += coefficient
        total *= square
    total += _STIRLING[-1]
    total *= inverse
    return total


def digamma_gap(x: Array) -> Array:
    """``digamma(x) - log(x)``."""
    return np.where(
        x < 1e3, special.digamma(x) - np.log(x), -(0.5 + (1 - 0.1 / x**2) / (12 * x)) / x
    )


def shape_divergence(pooled: Array, shape: Array) -> Array:
    """KL between Gammas of one mean and different shapes."""
    step = shape - pooled
    if pooled.shape[-1] == 1 and step.size and 1e-6 < pooled.min() <= pooled.max() < 1e4:
        ratio = (np.maximum(step.max(-1), -step.min(-1)) / pooled[..., 0]).max(initial=1e-6)
        if ratio < 0.25:
            # Taylor's series needs no logarithm. It is good to 1e-10.
            k = _powers(1 + np.ceil(np.log(1e-10) / np.log(ratio)))
            terms = (special.zeta(k, pooled) - pooled ** (1 - k) / (k - 1)) * (-1.0) ** k / k
            return _from_the_square(terms, step, np.square(step))
    slope = digamma_gap(pooled) + 0.5 / pooled
    bend = stirling_rest(shape) - stirling_rest(pooled) - step * slope
    close = np.abs(step) < 1e-4 * pooled
    if close.any():
        # The difference above is rounding noise here; two Taylor terms are exact.
        second = special.polygamma(1, pooled) - 1 / pooled - 0.5 / pooled**2
        third = special.polygamma(2, pooled) + 1 / pooled**2 + 1 / pooled**3
        bend = np.where(close, step * step * (second / 2 + step * (third / 6)), bend)
    return 0.5 * ratio_gap(shape / pooled) + bend


def log_beta_gap(centres: list[Array], steps: list[Array], weights: Array) -> Array | None:
    """How far the log of the Beta function lies above its tangent, by Taylor's series.

    Its weighted mean is good to 5e-9. None if the series would be long, or would cancel.
    """
    centres, steps = [*centres, reduce(np.add, centres)], [*steps, reduce(np.add, steps)]
    if not all(a.min() > 1e-6 and a.max() < 1e10 for a in centres):
        return None
    squares = [np.square(x) for x in steps]
    pairs = list(zip(centres, squares, strict=True))
    # Each term of a series is at most this share of the one before.
    ratios = np.array([(np.sqrt(x.max(-1, keepdims=True)) / a).max(initial=1e-6) for a, x in pairs])
    *parts, whole = (special.zeta(2, a) * average(x, weights) for a, x in pairs)
    cancels = np.max((sum(parts) + whole) / np.maximum(sum(parts) - whole, 1e-300), initial=1)
    if not (ratios.max() < 0.4 and cancels < 1e3):
        return None
    lasts = 1 + np.ceil(np.log(1e-8 / cancels) / np.log(ratios))
    *gaps, result = map(_gammaln_gap, centres, steps, squares, lasts, strict=True)
    np.negative(result, out=result)
    for each in gaps:
        result += each
    return result


def _gammaln_gap(centre: Array, step: Array, square: Array, last: float) -> Array:
    """The terms of ``gammaln(centre + step)`` from the second power to the ``last``."""
    k = _powers(last)
    return _from_the_square(special.zeta(k, centre) * (-1.0) ** k / k, step, square)


def _powers(last: float) -> Array:
    return np.arange(last, 1, -1).reshape(-1, 1, 1, 1)


def _from_the_square(coefficients: Array, step: Array, square: Array) -> Array:
    """A polynomial with no term below the square, by Horner's rule. The highest comes first."""
    highest, *middle, lowest = coefficients
    result: Array = highest * step
    for coefficient in middle:
        result += coefficient
        result *= step
    result += lowest
    result *= square
    return result
