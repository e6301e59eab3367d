"""Polynomial interpolation in a few variables, on the box from -1 to 1.

It is Newton's form on Leja points, as in Chkifa, Cohen and Schwab (2014). Each term has a point of
its own, and its coefficient does not change when terms are added, so it shows that term's worth.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
from numpy.polynomial import polynomial

from pp_bvd.arrays import Array

_DEGREE = 14
_MOST_TERMS = 500


@cache
def _line() -> tuple[Array, Array, Array]:
    """The points, and matrices from values there to Newton's terms, and from those to powers."""
    dense, points = np.linspace(-1, 1, 2001), [0.0]
    while len(points) <= _DEGREE:
        points.append(dense[np.abs(dense[:, None] - points).prod(1).argmax()])
    to_powers = np.zeros((len(points), len(points)))
    for k in range(len(points)):
        term = polynomial.polyfromroots(points[:k])
        # With a mean square of one, a term is as large as its coefficient.
        to_powers[: k + 1, k] = term / np.sqrt(np.mean(polynomial.polyval(dense, term) ** 2))
    to_terms = np.tril(np.linalg.inv(polynomial.polyvander(points, _DEGREE) @ to_powers))
    return np.array(points), to_terms, to_powers


@dataclass(frozen=True)
class Grid:
    """``degrees`` is (terms, variables). It is sorted, and with a term it has all lower ones."""

    degrees: Array

    def __len__(self) -> int:
        return len(self.degrees)

    @property
    def points(self) -> Array:
        return _line()[0][self.degrees]

    @cached_property
    def to_terms(self) -> Array:
        """Carries values at the points to the coefficients of Newton's terms."""
        return self._in_each_variable(_line()[1])

    @cached_property
    def to_powers(self) -> Array:
        """Carries values at the points to the coefficients of products of powers."""
        return self._in_each_variable(_line()[2]) @ self.to_terms

    def _in_each_variable(self, matrix: Array) -> Array:
        return np.asarray(math.prod(matrix[np.ix_(each, each)] for each in self.degrees.T))

    @cached_property
    def _steps(self) -> Array:
        """From each term up to each other one: how many, or -1 if the other is not above it."""
        steps = self.degrees - self.degrees[:, None]
        return np.where((steps >= 0).all(-1), steps.sum(-1), -1).astype(np.int8)

    def with_lower(self, terms: Array) -> Array:
        """``terms`` is a mask."""
        return np.asarray((self._steps[:, terms] >= 0).any(1))

    def with_next(self, terms: Array) -> Array:
        """And those one step above them, which show what the others miss."""
        return self.with_lower(terms | (self._steps[terms] == 1).any(0))


@lru_cache
def full_grid(n_variables: int) -> Grid:
    """All terms up to the highest total degree that keeps their number modest."""
    top = max(n for n in range(_DEGREE + 1) if math.comb(n + n_variables, n) <= _MOST_TERMS)
    degrees: list[tuple[int, ...]] = [()]
    for _ in range(n_variables):
        degrees = [(*each, n) for each in degrees for n in range(top + 1 - sum(each))]
    return Grid(np.array(degrees))


class Powers:
    """The distinct products of powers that some variables contribute to a grid's terms."""

    def __init__(self, degrees: Array) -> None:
        distinct = sorted(set(map(tuple, degrees.tolist())))
        place = {each: k for k, each in enumerate(distinct)}
        self.count, self.of_term = len(distinct), [place[tuple(x)] for x in degrees.tolist()]
        # Each product is an earlier one times a variable.
        self._recipe = []
        for each in distinct[1:]:
            axis = next(k for k, n in enumerate(each) if n)
            self._recipe.append((place[(*each[:axis], each[axis] - 1, *each[axis + 1 :])], axis))

    def times(self, factor: Array, variables: list[Array]) -> Array:
        """``factor`` times each product, along a new first axis, and in its precision."""
        shape = np.broadcast_shapes(factor.shape, *(x.shape for x in variables))
        products = np.empty((self.count, *shape), factor.dtype)
        products[0] = factor
        for product, (earlier, axis) in zip(products[1:], self._recipe, strict=True):
            np.multiply(products[earlier], variables[axis], out=product)
        return products

    def added_up(self, coefficients: Array, variables: list[Array]) -> Array:
        """The sum of each product times its coefficient, by Horner's rule. It overwrites them."""
        for k, (earlier, axis) in reversed(list(enumerate(self._recipe, 1))):
            coefficients[k] *= variables[axis]
            coefficients[earlier] += coefficients[k]
        return np.asarray(coefficients[0])
