"""Families known only by an expression for their log density."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pp_bvd.expressions import NODE, Array, Expr, Program, constant, frontier, kernels, walk
from pp_bvd.expressions.cheaper import cheaper
from pp_bvd.pooling.family import Family
from pp_bvd.pooling.integration.survey import Landmarks
from pp_bvd.pooling.weights import Params

_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.maximum, np.minimum}
_EQUALITIES = {np.equal, np.not_equal}
_UNDO: dict[Any, Any] = {
    np.negative: np.negative,
    np.log: np.exp,
    np.exp: np.log,
    np.log1p: np.expm1,
    np.expm1: np.log1p,
    np.sqrt: np.square,
    np.reciprocal: np.reciprocal,
}


class Scored(Family):
    """Its ``params`` are whatever parts of the log density do not depend on the outcome."""

    def __init__(
        self,
        name: str,
        logp: Expr,
        y: Expr,
        discrete: bool,
        mean: Expr | None = None,
        exact: Expr | None = None,
    ) -> None:
        self.name, self.discrete, self.event_ndim = name, discrete, len(y.shape)
        fast = cheaper(logp)
        precise = exact and cheaper(exact)
        outputs = [each for each in (logp, fast, precise, mean) if each is not None]
        self.params = [e for e in frontier(outputs, lambda e: not e.varies & NODE) if e.varies]
        self._logp = Program([y, *self.params], [fast])
        self._integrand = Program([y, *self.params], [precise]) if precise else self._logp
        self._mean = None if mean is None else self.params.index(mean)
        marks = ([], [], []) if y.shape else _landmarks(logp, discrete)
        self._marks = [Program(self.params, each) for each in marks]
        self.block_cells = Family.block_cells // self._logp.width

    def __getstate__(self) -> dict[str, Any]:
        # The expressions reach back to the trace, which a worker does not need twice.
        return self.__dict__ | {"params": []}

    def logp(self, params: Params, y: Array) -> Array:
        return self._logp(y, *params)[0]

    def integrand(self, params: Params, y: Array) -> Array:
        return self._integrand(y, *params)[0]

    def landmarks(self, params: Params) -> Landmarks:
        return Landmarks(
            *(
                [part for each in program(*params) for part in each.reshape(-1, *each.shape[-3:])]
                for program in self._marks
            )
        )

    def mean(self, params: Params) -> Array:
        if self._mean is not None and self.event_ndim:
            return params[self._mean]
        if self._mean is not None:
            # Some of PyMC's formulas are wrong, or give a direction. One member a row tests them.
            known, tested = params[self._mean], super().mean([x[..., :1] for x in params])
            scale = np.abs(known[..., :1]) + known.std(-1, keepdims=True)
            if not (np.abs(known[..., :1] - tested) > 1e-5 * scale + 1e-12).any():
                return known
        return super().mean(params)


def _landmarks(logp: Expr, discrete: bool) -> tuple[list[Expr], list[Expr], list[Expr]]:
    """Read breaks, centres and atoms off the expression: where it branches, and what it shifts."""
    breaks: list[Expr] = []
    centres: list[Expr] = []
    atoms: list[Expr] = []
    for expr in walk([logp], stop=lambda e: not e.varies & NODE):
        moving = [arg for arg in expr.args if arg.varies & NODE]
        if len(moving) != 1:
            continue
        others = [arg for arg in expr.args if arg is not moving[0]]
        if expr.fn in _COMPARISONS or expr.fn is np.clip:
            breaks += [root for bound in others for root in _solve(moving[0], bound)]
        elif expr.fn in _EQUALITIES:
            (breaks if discrete else atoms).extend(_solve(moving[0], others[0]))
        elif expr.fn in (np.absolute, np.sign, np.log, np.sqrt):
            # A logarithm's argument reaches zero at the edge of the support, if anywhere.
            breaks += _solve(moving[0], constant(0.0))
        elif expr.fn in (np.add, np.subtract) and not discrete and not _is_shifted(moving[0]):
            centres += _solve(expr, constant(0.0))
    return _distinct(breaks), _distinct(centres), _distinct(atoms)


def _is_shifted(expr: Expr) -> bool:
    behind = walk([expr], stop=lambda e: not e.varies & NODE)
    return any(e.varies & NODE and e.fn in (np.add, np.subtract) for e in behind)


def _distinct(roots: list[Expr]) -> list[Expr]:
    return list({(root if root.varies else root.fixed.tobytes()): root for root in roots}.values())


def _solve(expr: Expr, value: Any) -> Iterator[Expr]:
    """The outcomes at which ``expr`` equals ``value``, if it can be undone step by step."""
    if not expr.args:
        yield value
        return
    moving = [arg for arg in expr.args if arg.varies & NODE]
    if len(moving) != 1:
        return
    inner, fn = moving[0], expr.fn
    other, first = next((a for a in expr.args if a is not inner), None), expr.args[0] is inner
    if fn in _UNDO:
        yield from _solve(inner, _UNDO[fn](value))
    elif fn is np.add:
        yield from _solve(inner, value - other)
    elif fn is np.subtract:
        yield from _solve(inner, value + other if first else other - value)
    elif fn is np.multiply:
        yield from _solve(inner, value / other)
    elif fn is np.divide:
        yield from _solve(inner, value * other if first else other / value)
    elif fn is np.absolute:
        yield from _solve(inner, value)
        yield from _solve(inner, -value)
    elif inner.size == 1 and (
        fn is kernels.as_float or getattr(fn, "func", None) in (kernels.reorder, kernels.expand)
    ):
        yield from _solve(inner, value)
