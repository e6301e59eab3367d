"""Split one row's graph into what all rows share, computed once, and what each block computes."""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np
from pytensor.graph.basic import Variable

from pp_bvd.arrays import Array, Axes, Index
from pp_bvd.arrays.readers import Held, Reader, SparseProduct
from pp_bvd.graphs.batched import Batched, CompileKwargs
from pp_bvd.graphs.one_row import Leaf, OneRow
from pp_bvd.graphs.rewriting import frontier, is_dense, size_of

MEMORY_LIMIT = 4 * 2**30
_CHUNK_CELLS = 2**22


class Input(Protocol):
    """The members' values of one input of a graph."""

    def whole(self) -> Array:
        """As (*shape, members)."""

    def rows(self, index: Index) -> Reader:
        """The entries that each row picks."""

    def member(self, member: int, rows: Array | None = None) -> Array:
        """One member's value. With ``rows``, only what those rows read has to be right."""


class Staged:
    """Named outputs of one row's graph. It holds no draws, so it serves any ensemble."""

    def __init__(
        self, outputs: Mapping[str, Variable], one_row: OneRow, compile_kwargs: CompileKwargs
    ) -> None:
        varies = one_row.varies
        self._shared = {key: x for key, x in outputs.items() if Axes.ROW not in varies[x]}
        by_row = {key: x for key, x in outputs.items() if key not in self._shared}
        self.by_row_names = list(by_row)

        def is_given(var: Variable) -> bool:
            return var in one_row.leaves or (varies[var] == Axes.MEMBER and is_dense(var))

        given = frontier(list(by_row.values()), is_given)
        self._leaves = [one_row.leaves.get(var) or Leaf(var, ()) for var in given]
        self.by_row = Batched({x: varies[x] for x in given}, list(by_row.values()), compile_kwargs)
        sources = [*self._shared.values(), *(leaf.source for leaf in self._leaves)]
        self._computed = [var for var in dict.fromkeys(sources) if var.owner]
        self._needed = frontier(self._computed, lambda var: var.owner is None and bool(varies[var]))
        self._hoisted = Batched(
            dict.fromkeys(self._needed, Axes.MEMBER), self._computed, compile_kwargs
        )

    def bind(
        self, inputs: Mapping[Variable, Input], n_members: int
    ) -> tuple[dict[str, Array], list[Reader]]:
        """The outputs that rows share, and readers of the arguments of ``by_row``."""
        computed = self._hoist(inputs, n_members)

        def whole(var: Variable) -> Array:
            if var in inputs:
                return inputs[var].whole()
            return computed[var] if var.owner else np.asarray(var.data)[..., None]

        def reader(leaf: Leaf) -> Reader:
            if leaf.matrix is not None:
                return SparseProduct(leaf.matrix, whole(leaf.source))
            if leaf.source in inputs and leaf.index:
                return inputs[leaf.source].rows(leaf.index)
            return Held(whole(leaf.source), leaf.index)

        shared = {key: whole(var)[..., None, None, :] for key, var in self._shared.items()}
        return shared, [reader(leaf) for leaf in self._leaves]

    def _hoist(self, inputs: Mapping[Variable, Input], n_members: int) -> dict[Variable, Array]:
        """A few members at a time."""
        needed = 8 * n_members * sum(map(size_of, self._computed))
        if needed > MEMORY_LIMIT:
            raise MemoryError(
                f"This likelihood couples its rows, so {n_members:,} members need "
                f"{math.ceil(needed / 2**30 * 10) / 10:,} GiB at once, and the limit is "
                f"{MEMORY_LIMIT // 2**30} GiB. Thin the trace first: "
                f"trace.sel(draw=slice(None, None, {needed // MEMORY_LIMIT + 1}))."
            )
        draws = [inputs[var].whole()[..., None, None, :] for var in self._needed]
        step = max(1, _CHUNK_CELLS // self._hoisted.width)
        values: list[Array] = []
        for start in range(0, n_members if self._computed else 0, step):
            members = slice(start, start + step)
            chunks = self._hoisted(*(x[..., members] if x.shape[-1] > 1 else x for x in draws))
            if not values:
                values = [np.empty((*x.shape[:-3], n_members), x.dtype) for x in chunks]
            for value, chunk in zip(values, chunks, strict=True):
                value[..., members] = chunk[..., 0, 0, :]
        return dict(zip(self._computed, values, strict=True))
