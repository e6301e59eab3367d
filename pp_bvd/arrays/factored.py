"""A value for each row and member, kept as a sum of products so that it is never built.

A Normal member's loss is ``scale[member] * (step[row, member] - target[row]) ** 2`` and so on.
Multiplied out, every sum that scoring needs is a matrix-vector product with ``step`` or its square.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.arrays.averages import average


@dataclass(frozen=True)
class Product:
    """``cells * by_row * by_member``. Each broadcasts to (rows, 1, members)."""

    cells: Array
    by_row: Array | float = 1.0
    by_member: Array | float = 1.0

    def dense(self) -> Array:
        factors = (each for each in (self.by_member, self.by_row) if np.ndim(each) or each != 1)
        return reduce(np.multiply, factors, self.cells)


class Factored:
    """The sum of some products. A plain array is a product of one factor."""

    def __init__(self, *terms: Product | Array) -> None:
        self.terms = [separable(each) for each in terms]

    def dense(self) -> Array:
        return reduce(np.add, (each.dense() for each in self.terms))

    def average(self, weights: Array) -> Array:
        """The weighted mean over members, for each row."""
        total = np.zeros((1, 1, 1))
        for term in self.terms:
            pulls = weights if np.ndim(term.by_member) == 0 else weights * term.by_member
            if term.cells.shape[-1] == 1:
                mean = term.cells * pulls.sum(-1, keepdims=True)
            else:
                mean = average(term.cells, pulls)
            total = total + term.by_row * mean
        return total

    def by_member(self, n_rows: int) -> Array:
        """The sum over rows, for each member."""
        total = np.zeros(1)
        for term in self.terms:
            by_row, cells = np.ones(n_rows) * np.ravel(term.by_row), term.cells[:, 0]
            summed = by_row.sum() * cells[0] if len(cells) == 1 else by_row @ cells
            total = total + summed * np.ravel(term.by_member)
        return total

    def weighted_by_member(self, mean: Array, weights: Array, n_rows: int) -> Array:
        """The sum over rows of ``weights * (values - mean)``, for each member."""
        shape = (n_rows, weights.shape[-1])
        shares = np.broadcast_to(weights[:, 0], shape)
        total = -np.broadcast_to(mean[:, 0, 0], n_rows).dot(shares)
        for term in self.terms:
            by_row, cells = np.ones(n_rows) * np.ravel(term.by_row), term.cells[:, 0]
            if cells.shape[1] == 1:
                summed = (by_row * cells[:, 0]).dot(shares)
            else:
                summed = (
                    by_row.dot(shares) * cells[0] if len(cells) == 1 else by_row.dot(shares * cells)
                )
            total = total + summed * np.ravel(term.by_member)
        if np.isfinite(total.sum()):
            return total
        # A member of weight zero has no say, even if its value is infinite.
        return np.where(shares > 0, (self.dense() - mean)[:, 0] * shares, 0).sum(0)


def separable(term: Product | Array) -> Product:
    """A factor that varies by both row and member has to be multiplied in."""
    if not isinstance(term, Product):
        return Product(term)
    by_row, by_member = np.shape(term.by_row), np.shape(term.by_member)
    mixed = (by_row and by_row[-1] > 1) or (by_member and by_member[0] > 1)
    return Product(term.dense()) if mixed else term
