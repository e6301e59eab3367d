"""Exponentials and logarithms as branch-free series, which Numba turns into vector instructions.

Without AVX-512, NumPy calls the C library once for each double. These take a third of that time
and agree with it to the last bit or two. The argument is reduced as in Cody and Waite (1980).
Each function writes over a flat array.
"""

import math

import numba
import numpy as np

from pp_bvd.arrays import Array

# The first part of log 2 ends in zeros, so that its product with an exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
# Adding this rounds a number to an integer, and leaves that integer in the sum's lowest bits.
_ROUNDER = 1.5 * 2**52
_ROUNDER_BITS, _ROOT_HALF_BITS = np.array([_ROUNDER, math.sqrt(0.5)]).view(np.int64).tolist()
_SMALLEST_NORMAL = 2.0**-1022
_EXP_TERMS = tuple(1 / math.factorial(n) for n in range(13, 1, -1))
_ARTANH_TERMS = tuple(2 / n for n in range(21, 1, -2))

_compiled = numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract"})
_inlined = numba.njit(inline="always")


@_inlined
def _bits(x: float) -> np.int64:
    return np.float64(x).view(np.int64)


@_inlined
def _from_bits(bits: np.int64) -> np.float64:
    return np.int64(bits).view(np.float64)


@_inlined
def _polynomial(terms: tuple[float, ...], x: float) -> float:
    """By Horner's rule on pairs of terms, which halves the steps that wait for one another."""
    total, square = terms[0] * x + terms[1], x * x
    for k in range(2, len(terms), 2):
        total = total * square + (terms[k] * x + terms[k + 1])
    return total


@_inlined
def _exp(x: float, less: float) -> float:
    """``exp(x) - less``, from ``x = n log 2 + rest``."""
    x = 710.0 if x > 710 else x
    x = -746.0 if x < -746 else x
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    rest = x - n * _LOG2_HIGH - n * _LOG2_LOW
    above_one = rest + rest * rest * _polynomial(_EXP_TERMS, rest)
    # In two factors, because 2 ** n itself may be out of range.
    doubled_bias = _bits(rounded) - _ROUNDER_BITS + 2046
    half = np.int64(np.uint64(doubled_bias) >> np.uint64(1))
    first, second = _from_bits(half << 52), _from_bits((doubled_bias - half) << 52)
    if less:
        return (above_one * first + (first - less / second)) * second
    return (above_one * first + first) * second


@_inlined
def _log(x: float) -> float:
    """From ``x = 2 ** n * (1 + step)``, and ``log(1 + step) = 2 artanh(step / (2 + step))``."""
    tiny = x < _SMALLEST_NORMAL
    bits = _bits(x * 2.0**54 if tiny else x)
    biased = np.int64(np.uint64(bits - _ROOT_HALF_BITS + (1023 << 52)) >> np.uint64(52))
    step = _from_bits(bits - ((biased - 1023) << 52)) - 1
    n = _from_bits(biased + _ROUNDER_BITS) - (_ROUNDER + (1077 if tiny else 1023))
    ratio = step / (2 + step)
    square = ratio * ratio
    bend = ratio * (square * _polynomial(_ARTANH_TERMS, square) - step)
    finite = n * _LOG2_HIGH + (step + (bend + n * _LOG2_LOW))
    result = finite if x < math.inf else x
    return result if x > 0 else (-math.inf if x == 0 else math.nan)


@_compiled
def exp(x: Array) -> None:
    for k in range(len(x)):
        x[k] = _exp(x[k], 0.0)


@_compiled
def expm1(x: Array) -> None:
    for k in range(len(x)):
        x[k] = _exp(x[k], 1.0)


@_compiled
def log(x: Array) -> None:
    for k in range(len(x)):
        x[k] = _log(x[k])


@_compiled
def log1p(x: Array) -> None:
    for k in range(len(x)):
        whole = 1 + x[k]
        lost = (x[k] - (whole - 1)) / whole
        x[k] = _log(whole) + (lost if 0 < whole < math.inf else 0.0)
