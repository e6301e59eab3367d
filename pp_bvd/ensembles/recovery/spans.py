"""Spaces in which a linear predictor may lie, and the search for it among the roots."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import linalg

from pp_bvd.ensembles.recovery.evidence import Evidence
from pp_bvd.ensembles.stored import own_dims, read
from pp_bvd.expressions import MEMBER, Array, Expr, Program, apply, constant, kernels, select

_MOST_FEATURES = 1500
_ROUNDS = 25


class Span(Protocol):
    name: str
    # The members on which the search runs.
    members: Array

    def fit(self, rows: Array, values: Array) -> tuple[Array, Array]:
        """Coefficients for each row, the constant first, and the values that they give."""

    def templates(self, rows: Array) -> Array:
        """Directions from which a search may start, as (templates, members)."""

    def predictor(self, coefficients: Array) -> Expr: ...


class VariableSpan:
    """A constant, and the row's own entry of one stored variable."""

    def __init__(self, evidence: Evidence, name: str, expr: Expr) -> None:
        self.name, self._expr, self._evidence = repr(name), expr, evidence
        self.members = _evenly(evidence.n_members, 400)
        self._last: tuple[bytes, Array] | None = None

    def _values(self, rows: Array) -> Array:
        if self._last is None or self._last[0] != rows.tobytes():
            self._last = rows.tobytes(), self._evidence.at(self._expr, rows)[:, self.members]
        return self._last[1]

    def fit(self, rows: Array, values: Array) -> tuple[Array, Array]:
        x = self._values(rows)
        centre, level = x.mean(1), values.mean(1)
        x = x - centre[:, None]
        slope = np.nan_to_num(np.vecdot(x, values - level[:, None]) / np.vecdot(x, x))
        return np.c_[level - slope * centre, slope], level[:, None] + slope[:, None] * x

    def templates(self, rows: Array) -> Array:
        return self._values(rows)

    def predictor(self, coefficients: Array) -> Expr:
        level, slope = (select(constant(each), (np.arange(len(each)),)) for each in coefficients.T)
        return level + slope * self._expr


class PosteriorSpan:
    """A constant, which takes up any offset, and the posterior's variables."""

    def __init__(self, name: str, features: Array, rounding: float) -> None:
        self.name = name
        self.members = _evenly(features.shape[1], max(400, 8 * len(features)))
        self._all, self._rounding = features, rounding

    @cached_property
    def _basis(self) -> tuple[Array, Array, Array, Array]:
        """The independent features, their means, and a QR decomposition of them."""
        chosen = self._all[:, self.members]
        centre, scale = chosen.mean(1), chosen.std(1)
        q, r, order = linalg.qr(
            ((chosen - centre[:, None]) / scale[:, None]).T, mode="economic", pivoting=True
        )
        rank = (np.abs(r.diagonal()) > abs(r[0, 0]) * max(1e-9, 10 * self._rounding)).sum()
        kept = order[:rank]
        return kept, centre[kept], q[:, :rank], np.linalg.inv(r[:rank, :rank]) / scale[kept, None]

    def fit(self, rows: Array, values: Array) -> tuple[Array, Array]:
        _, centre, q, inverse = self._basis
        level = values.mean(1, keepdims=True)
        scores = (values - level) @ q
        slopes = scores @ inverse.T
        return np.c_[level - slopes @ centre[:, None], slopes], level + scores @ q.T

    def templates(self, rows: Array) -> Array:
        return self._all[:, self.members]

    def predictor(self, coefficients: Array) -> Expr:
        features = np.vstack([np.ones(self._all.shape[1]), self._all[self._basis[0]]])
        members = Expr(features.shape[:1], MEMBER, value=features[:, None, None])
        by_row = select(constant(coefficients), (np.arange(len(coefficients)), None))
        return apply(kernels.dot, by_row, members, shape=())


def spans(evidence: Evidence, tried: list[str]) -> Iterator[Span]:
    """From the simplest to the widest. A span proves nothing unless draws far outnumber it."""
    draws, n_members = evidence.ensemble.draws, evidence.n_members
    distinct = len(np.unique(evidence.logp.sum(0, where=np.isfinite(evidence.logp))))
    room = min((distinct - 20) // 2, _MOST_FEATURES)
    if room >= 1:
        for name, expr in evidence.by_row().items():
            yield VariableSpan(evidence, name, expr)
    blocks, skipped = [], []
    arrays = [a for a in evidence.posterior.data_vars.values() if a.dtype.kind in "iuf"]
    for array in sorted(arrays, key=lambda each: each.size):
        size = int(np.prod([array.sizes[dim] for dim in own_dims(array, draws)]))
        if sum(map(len, blocks)) + size > room:
            skipped.append(str(array.name))
        elif (expr := read(array, draws, {})).varies:
            values = Program([], [expr])()[0].reshape(size, n_members).astype(float)
            blocks.append(values[np.isfinite(values).all(1) & (np.ptp(values, 1) > 0)])
    if skipped:
        tried.append(
            f"not {', '.join(skipped)} as predictors, for which {distinct:,} draws are too few"
        )
    if not sum(map(len, blocks)):
        return
    plain = np.vstack(blocks)
    yield PosteriorSpan("the posterior's variables", plain, evidence.rounding)
    # A non-centred effect is a scale times a standard vector, and is often not stored.
    scales = [line for block in blocks if len(block) <= 4 for line in block if (line > 0).all()]
    vectors = [block for block in blocks if len(block) > 1 and (block < 0).any()]
    products = [scale * vector for vector in vectors for scale in scales]
    everything = (
        [products] if sum(map(len, products)) + len(plain) <= room else [[p] for p in products]
    )
    for extra in everything if products else ():
        if sum(map(len, extra)) + len(plain) <= room:
            name = "the posterior's variables and their products with scales"
            yield PosteriorSpan(name, np.vstack([plain, *extra]), evidence.rounding)


def _evenly(total: int, most: int) -> Array:
    return np.linspace(0, total - 1, min(total, most)).astype(int)


def alternate(span: Span, rows: Array, lower: Array, upper: Array, start: Array) -> Any:
    """Pick the nearer root, project on the span, and repeat. Returns coefficients, fit and misfit."""
    middle, fitted, before = (lower + upper) / 2, start, None
    for _ in range(_ROUNDS):
        side = (fitted > middle) | ~np.isfinite(lower)
        if before is not None and (side == before).all():
            break
        picked, before = np.where(side, upper, lower), side
        coefficients, fitted = span.fit(rows, picked)
    return coefficients, fitted, misfit(picked, fitted)


def misfit(picked: Array, fitted: Array) -> Array:
    """What the span leaves unexplained, as a share of how much the predictor varies."""
    spread = picked.std(1) + 1e-7 * (1 + np.abs(picked).mean(1))
    return np.nan_to_num(np.sqrt(np.square(picked - fitted).mean(1)) / spread, nan=np.inf)


def best_crossing(templates: Array, lower: Array, upper: Array) -> Array:
    """A start for rows whose predictor crosses the outcome: the template that explains the gap."""
    squared = np.nan_to_num(np.square(upper - lower), posinf=0)
    squared = squared - squared.mean(1, keepdims=True)
    x = templates - templates.mean(1, keepdims=True)
    x /= x.std(1, keepdims=True)
    skew = (x**3).mean(1, keepdims=True)
    bend = x * x - 1 - skew * x
    size = np.square(bend).mean(1)
    linear, quadratic = squared @ x.T / x.shape[1], squared @ bend.T / x.shape[1] / size
    best = np.nan_to_num(np.where(quadratic > 0, linear**2 + quadratic**2 * size, 0)).argmax(1)
    lines = np.arange(len(best))
    vertex = (skew[best, 0] - linear[lines, best] / quadratic[lines, best]) / 2
    return np.nan_to_num(x[best] - vertex[:, None])
