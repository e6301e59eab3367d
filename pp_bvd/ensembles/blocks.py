"""Work through an ensemble's rows: slabs go to workers, and are cut into cache-sized blocks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from pp_bvd.ensembles.ensemble import Ensemble
from pp_bvd.ensembles.stored import Reader
from pp_bvd.expressions import ROWS, Array, Expr, Program, frontier, hoist, placeholder, substitute
from pp_bvd.pooling.closed_forms import ClosedForm
from pp_bvd.pooling.family import Family
from pp_bvd.pooling.integration.pool import IntegrationError
from pp_bvd.pooling.weights import of_rows
from pp_bvd.workers import fast_arithmetic, progress, run_tasks

_SLAB_CELLS = 2**21
_LAZY_SLAB_CELLS = 2**23
_WIDEST_BLOCK = 2**23

# Named lists of arrays for some rows. "rows" holds their positions.
Block = Mapping[str, Sequence[Array]]


@dataclass
class Tally:
    """Results for each row, which are joined, and for each member, which are added up."""

    rows: dict[str, Array] = field(default_factory=dict)
    members: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def join(cls, parts: Sequence["Tally"]) -> "Tally":
        rows = {name: np.concatenate([p.rows[name] for p in parts]) for name in parts[0].rows}
        return cls(
            rows, {name: np.sum([p.members[name] for p in parts], 0) for name in parts[0].members}
        )


class RowError(ValueError):
    """A fault in some rows. ``{rows}`` in the message stands for their labels."""

    def __init__(self, message: str, rows: Array) -> None:
        super().__init__(message, rows)
        self.message, self.rows = message, rows


@dataclass(frozen=True)
class _Job:
    """All that a worker needs, except the parts of the trace that are held in memory."""

    work: Callable[[Block], Tally]
    layout: dict[str, int]
    program: Program
    lazy_readers: list[Any]
    block_rows: int

    def __call__(self, slab: Array, sent: list[Array]) -> Tally:
        inputs = [slab, *sent, *(reader(slab) for reader in self.lazy_readers)]
        parts = []
        for first in range(0, len(slab), self.block_rows):
            rows = slice(first, first + self.block_rows)
            try:
                with fast_arithmetic():
                    values = iter(self.program(*(of_rows(each, rows) for each in inputs)))
                    block = {name: list(islice(values, n)) for name, n in self.layout.items()}
                    parts.append(self.work({**block, "rows": [slab[rows]]}))
            except IntegrationError as error:
                raise RowError(_unintegrable(error.masses), slab[rows][error.rows, 0, 0]) from None
        return Tally.join(parts)


def map_blocks(
    work: Callable[[Block], Tally],
    exprs: Mapping[str, Sequence[Expr]],
    ensemble: Ensemble,
    pace: Family | type[Family] = ClosedForm,
    executor: Executor | None = None,
    progressbar: bool = False,
    rows: Array | None = None,
) -> Tally:
    """Apply ``work`` to every block of ``exprs``. ``pace`` is the family that sizes the blocks."""
    rows = np.arange(ensemble.rows.count) if rows is None else rows
    n_members = ensemble.draws.count
    outputs = hoist([expr for each in exprs.values() for expr in each], n_members)
    reads = frontier(outputs, lambda expr: isinstance(expr.fn, Reader))
    readers: dict[Expr, Any] = {expr: expr.fn for expr in reads}
    held, lazy = ([e for e in reads if readers[e].lazy == flag] for flag in (False, True))
    slots = {expr: placeholder(expr.shape, expr.varies) for expr in (*held, *lazy)}
    program = Program([ROWS, *slots.values()], substitute(outputs, slots))
    block_rows = min(
        pace.block_rows,
        pace.block_cells // (n_members * min(program.width, 2)),
        _WIDEST_BLOCK // (n_members * program.width),
    )
    block_rows = max(block_rows, 1)
    slab_rows = _SLAB_CELLS // n_members if pace.block_rows > 1024 else block_rows
    if lazy:
        slab_rows = _LAZY_SLAB_CELLS // (n_members * max(expr.size for expr in lazy))
        chunk = max(readers[expr].chunk_rows for expr in lazy)
        # A chunk that two slabs share is decompressed twice.
        slab_rows = max(slab_rows // chunk, 1) * chunk if chunk < 2 * slab_rows else slab_rows
    slab_rows = max(slab_rows, 1)
    layout = {name: len(each) for name, each in exprs.items()}
    job = _Job(work, layout, program, [readers[expr] for expr in lazy], block_rows)
    starts = range(0, len(rows), slab_rows)

    def slabs() -> Iterator[tuple[Any, ...]]:
        for start in starts:
            slab = rows[start : start + slab_rows, None, None]
            yield slab, [readers[expr](slab) for expr in held]

    results = run_tasks(job, slabs(), len(starts), executor)
    try:
        return Tally.join(list(progress(results, len(starts), "Decomposing", progressbar)))
    except RowError as error:
        raise ValueError(error.message.replace("{rows}", ensemble.rows.names(error.rows))) from None


def _unintegrable(masses: Array) -> str:
    worst = masses[np.argmax(np.abs(np.nan_to_num(masses) - 1))]
    if abs(worst - 1) < 1e-4:
        cause = "The density is too rough there, or the members too far apart, for the accuracy."
    else:
        cause = (
            f"A member's density adds up to {worst:.6g}, not 1. Check that its parameters are "
            "valid and that a custom logp keeps its normalising constant."
        )
    return (
        f"-log Z could not be integrated for {{rows}}, so the run stopped there. {cause} "
        'kind="linear" needs no integral.'
    )
