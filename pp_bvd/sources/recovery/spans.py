"""Spaces in which a linear predictor may lie."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from pp_bvd.arrays import Array, kernels
from pp_bvd.arrays.readers import Derived, Held, Reader
from pp_bvd.sources.recovery.evidence import Evidence
from pp_bvd.sources.stored import own_dims, read

_MOST_FEATURES = 1500
_MOST_VECTORS = 8
_MOST_SCALES = 12
# A variable with no more entries than this may hold scales.
_FEW = 4
_SHORT = 20


class Span(ABC):
    name: str
    # The members on which the search runs, and the number of directions beside the constant.
    members: Array
    size: int

    @abstractmethod
    def fit(self, rows: Array, values: Array) -> tuple[Array, Array]:
        """Coefficients for each row, the constant first, and the values that they give."""

    @abstractmethod
    def templates(self, rows: Array) -> Array:
        """Directions from which a search may start, as (templates, members)."""

    @abstractmethod
    def predictor(self, coefficients: Array) -> Reader:
        """The values that the coefficients give for all members."""

    def project(self, rows: Array, values: Array) -> Array:
        return self.fit(rows, values)[1]

    def is_proof(self, n_draws: int) -> bool:
        return self.size <= _room(n_draws)

    def among(self, kept: Array) -> Self:
        """The same span, on some of its members."""
        span = copy.copy(self)
        span.members = self.members[kept]
        vars(span).pop("_basis", None)
        return span


class VariableSpan(Span):
    """A constant, and the row's own entry of one stored variable."""

    def __init__(self, evidence: Evidence, name: str, reader: Reader) -> None:
        self.name, self._reader, self._evidence = repr(name), reader, evidence
        self.members, self.size = _evenly(evidence.n_members, 400), 1
        self._rows, self._held = np.full(1, -1), np.empty((1, evidence.n_members))

    def templates(self, rows: Array) -> Array:
        # A search keeps coming back to some of the rows that it began with.
        if not np.isin(rows, self._rows).all():
            self._rows = np.unique(rows)
            self._held = self._evidence.at(self._reader, self._rows)
        return self._held[np.ix_(np.searchsorted(self._rows, rows), self.members)]

    def fit(self, rows: Array, values: Array) -> tuple[Array, Array]:
        x = self.templates(rows)
        centre, level = x.mean(1), values.mean(1)
        x = x - centre[:, None]
        slope = np.nan_to_num(np.vecdot(x, values - level[:, None]) / np.vecdot(x, x))
        return np.c_[level - slope * centre, slope], level[:, None] + slope[:, None] * x

    def predictor(self, coefficients: Array) -> Reader:
        level, slope = map(Held.by_row, coefficients.T)
        return Derived.of(lambda a, b, x: a + b * x, level, slope, self._reader)


class PosteriorSpan(Span):
    """A constant, which takes up any offset, and the posterior's variables."""

    def __init__(self, name: str, features: Array, rounding: float) -> None:
        self.name, self.size = name, len(features)
        self.members = _evenly(features.shape[1], max(400, 8 * len(features)))
        self._all, self._rounding = features, rounding

    @cached_property
    def _basis(self) -> tuple[Array, Array]:
        """Orthonormal directions, and the map from them to coefficients."""
        chosen = self._all[:, self.members]
        centre, scale = chosen.mean(1), chosen.std(1) + 1e-300
        standard = (chosen - centre[:, None]) / scale[:, None]
        q, r, order = linalg.qr(standard.T, mode="economic", pivoting=True)
        rank = (np.abs(r.diagonal()) > abs(r[0, 0]) * max(1e-9, 10 * self._rounding)).sum()
        slopes = np.zeros((rank, self.size))
        slopes[:, order[:rank]] = np.linalg.inv(r[:rank, :rank]).T / scale[order[:rank]]
        return np.ascontiguousarray(q[:, :rank]), np.c_[-slopes @ centre, slopes]

    def fit(self, rows: Array, values: Array) -> tuple[Array, Array]:
        (q, to_coefficients), level = self._basis, values.mean(1, keepdims=True)
        scores = (values - level) @ q
        coefficients = scores @ to_coefficients
        coefficients[:, :1] += level
        return coefficients, level + scores @ q.T

    def templates(self, rows: Array) -> Array:
        return self._all[:, self.members]

    def predictor(self, coefficients: Array) -> Reader:
        features = np.vstack([np.ones(self._all.shape[1]), self._all])
        return Derived.of(kernels.dot, Held.by_row(coefficients), Held(features))


def _room(n_draws: int) -> int:
    """How many variables a span may have and still prove something."""
    return min((n_draws - 20) // 2, _MOST_FEATURES)


def spans(evidence: Evidence, tried: list[str]) -> Iterator[Span]:
    """From the simplest to the widest."""
    draws, n_members = evidence.observations.draws, evidence.n_members
    distinct = len(np.unique(evidence.logp.sum(0, where=np.isfinite(evidence.logp))))
    room = _room(distinct)
    if room >= 1:
        for name, reader in evidence.by_row().items():
            yield VariableSpan(evidence, name, reader)
    blocks: list[Array] = []
    skipped = []
    arrays = [a for a in evidence.posterior.data_vars.values() if a.dtype.kind in "biuf"]
    for array in sorted(arrays, key=lambda each: each.size):
        shape = [array.sizes[dim] for dim in own_dims(array, draws)]
        if sum(map(len, blocks)) + math.prod(shape) > room:
            skipped.append(str(array.name))
        elif set(draws.dims) <= set(array.dims):
            values = read(array, draws, {})(slice(None)).reshape(*shape, n_members)
            # The columns of a matrix of effects have scales of their own.
            split = len(shape) == 2 and min(shape) <= _FEW
            for part in np.moveaxis(values, int(np.argmin(shape)), 0) if split else [values]:
                part = part.reshape(-1, n_members).astype(float)
                blocks.append(part[np.isfinite(part).all(1) & (np.ptp(part, 1) > 0)])
    if skipped:
        why = f"for which {distinct:,} draws are too few"
        why = f"which go beyond {room:,} entries" if room == _room(2 * distinct) else why
        tried.append(f"not {', '.join(skipped)} as predictors, {why}")
    if not sum(map(len, blocks)):
        return
    yield PosteriorSpan("the posterior's variables", np.vstack(blocks), evidence.rounding)
    # A non-centred effect is a scale times a standard vector, and is often not stored.
    scales = [line for block in blocks if len(block) <= _FEW for line in block if (line > 0).all()]
    standard = [k for k, block in enumerate(blocks) if len(block) > 1 and (block < 0).any()]
    if not scales or not standard:
        return
    name = "the posterior's variables and their products with scales"
    yield PosteriorSpan(name, _scaled(evidence, blocks, standard, scales), evidence.rounding)
    if sum(map(len, blocks)) + len(scales) * sum(len(blocks[k]) for k in standard) <= room:
        products = [scale * blocks[k] for k in standard for scale in scales]
        yield PosteriorSpan(name, np.vstack([*blocks, *products]), evidence.rounding)


def _scaled(
    evidence: Evidence, blocks: list[Array], standard: list[int], scales: list[Array]
) -> Array:
    """Give each standard vector the scale, or none, that best explains the log-likelihoods."""
    members = _evenly(evidence.n_members, max(400, 4 * sum(map(len, blocks))))
    logp = evidence.at(evidence.stored, _evenly(evidence.n_rows, 256))[:, members].astype(float)
    logp = logp[np.isfinite(logp).all(1) & (np.ptp(logp, 1) > 0)]
    # The log of a mass is often close to the exponential of the predictor.
    logp = np.vstack([logp, np.log(-logp[(logp < 0).all(1)])])
    chosen = list(blocks)
    for k in standard[::-1][:_MOST_VECTORS]:
        rest = [each[:, members] for j, each in enumerate(chosen) if j != k]
        others = linalg.qr(np.vstack([np.ones(len(members)), *rest]).T, mode="economic")[0]
        left, losses = logp - logp @ others @ others.T, []
        options = [blocks[k], *(scale * blocks[k] for scale in scales[:_MOST_SCALES])]
        for option in options:
            lines = option[:, members]
            own = linalg.qr((lines - lines @ others @ others.T).T, mode="economic")[0]
            losses.append(np.log(np.square(left - left @ own @ own.T).sum(1) + 1e-300).sum())
        chosen[k] = options[int(np.argmin(losses))]
    # A short vector says little about its scale, and costs little to keep as it was too.
    short = [blocks[k] for k in standard if chosen[k] is not blocks[k] and len(blocks[k]) <= _SHORT]
    return np.vstack([*chosen, *short])


def _evenly(total: int, most: int) -> Array:
    return np.linspace(0, total - 1, min(total, most)).astype(int)
