"""Functions of the parameters, for many data sets at once.

Parameters are (parameters, refits), on the unconstrained scale. Data have the refits along their
last axis, which has length one where all refits share them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.graphs.batched import Batched
from pp_bvd.workers import stop_if_abandoned

type Data = Mapping[str, Array]

# Model variables cannot have a slash in their names, so these keys clash with none.
STRENGTH = "/strength"
_CACHE_CELLS = 2**16
_MEMORY_CELLS = 2**22


def weights_key(row_set: int) -> str:
    return f"/weights/{row_set}"


def cells_key(outcome: str) -> str:
    return f"/cells/{outcome}"


def with_strength(data: Data, strength: float) -> Data:
    return {**data, STRENGTH: np.full(1, strength)}


def of_refits(data: Data, which: Array | slice | list[int]) -> Data:
    def pick(x: Array) -> Array:
        # Unlike indexing, `take` keeps the refits adjacent in memory.
        return x[..., which] if isinstance(which, slice) else x.take(which, -1)

    return {name: x if x.shape[-1] == 1 else pick(x) for name, x in data.items()}


@dataclass(frozen=True)
class Layout:
    """How the free variables lie along one vector."""

    names: list[str]
    shapes: list[tuple[int, ...]]
    initial: Array
    # Where a prior may have a kink.
    centre: Array
    transformed: Array

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    def split(self, theta: Array) -> list[Array]:
        parts = np.split(theta, np.cumsum(self.sizes)[:-1])
        return [x.reshape(*shape, -1) for x, shape in zip(parts, self.shapes, strict=True)]

    def owners(self, coordinates: Array) -> list[str]:
        """The variables to which a mask of coordinates belongs."""
        return list(dict.fromkeys(np.repeat(self.names, self.sizes)[coordinates].tolist()))


@dataclass(frozen=True)
class OfParameters:
    """A graph of the parameters and the data, run on as many refits at a time as suit the cache."""

    function: Batched
    layout: Layout
    inputs: list[str]

    def __call__(self, theta: Array, data: Data) -> list[Array]:
        # A large design matrix is read from memory for each batch, which must repay that.
        count, least = theta.shape[-1], 8 if len(theta) < 1000 else 64
        step = max(
            _CACHE_CELLS // self.function.width, min(least, _MEMORY_CELLS // self.function.width), 1
        )
        if count <= step * 1.5:
            return self._run(theta, data)
        edges = np.linspace(0, count, math.ceil(count / step) + 1).astype(int)
        slices = map(slice, edges[:-1], edges[1:], strict=True)
        parts = [self._run(theta[:, each], of_refits(data, each)) for each in slices]
        return [np.concatenate(each, -1) for each in zip(*parts, strict=True)]

    def _run(self, theta: Array, data: Data) -> list[Array]:
        stop_if_abandoned()
        given = [*self.layout.split(theta), *(data[name] for name in self.inputs)]
        outputs = self.function(*(x[..., None, None, :] for x in given))
        count = theta.shape[-1]
        return [np.broadcast_to(x[..., 0, 0, :], (*x.shape[:-3], count)) for x in outputs]


@dataclass(frozen=True)
class Objective:
    """Minus the log posterior without a Jacobian, and minus the log prior alone."""

    layout: Layout
    whole: OfParameters
    prior: OfParameters
    has_one_mode: bool

    def __call__(self, theta: Array, data: Data, prior_only: bool = False) -> tuple[Array, Array]:
        """Values and gradients. The value is infinite where either is unusable."""
        count = theta.shape[-1]
        try:
            value, *slopes = (self.prior if prior_only else self.whole)(theta, data)
        except np.linalg.LinAlgError:
            # One refit's singular matrix stops the whole batch.
            if count == 1:
                return np.full(1, np.inf), np.zeros(theta.shape)
            each = [self(theta[:, [k]], of_refits(data, [k]), prior_only) for k in range(count)]
            return np.concatenate([v for v, _ in each]), np.hstack([g for _, g in each])
        shapes = zip(slopes, self.layout.shapes, strict=True)
        gradient = np.concatenate(
            [np.broadcast_to(x, (*shape, count)).reshape(-1, count) for x, shape in shapes]
        )
        usable = np.isfinite(value + gradient.sum(0))
        if usable.all():
            return value, gradient
        return np.where(usable, value, np.inf), np.where(usable, gradient, 0)
