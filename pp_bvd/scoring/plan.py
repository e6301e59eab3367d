"""Work through an ensemble's rows: slabs go to workers, and are cut into cache-sized blocks."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from operator import methodcaller

import numpy as np

from pp_bvd.arrays import Array, Params, elementary
from pp_bvd.arrays.readers import Reader
from pp_bvd.families.family import FOR_FORMULAS, BlockSize
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.integrate.pool import IntegrationError
from pp_bvd.labels.rows import RowError
from pp_bvd.scoring.block import Block, Contents, Context, NotANumberError
from pp_bvd.sources.ensemble import Distributions, Ensemble, Points
from pp_bvd.weights.weighting import OutOfBag, Uniform, Weighting, weighting_of
from pp_bvd.workers import Workers, fast_arithmetic, progress, run_tasks, stop_if_abandoned

_SLAB_CELLS = 2**21
_LAZY_SLAB_CELLS = 2**23
_WIDEST_BLOCK = 2**23
_WORTH_SHARING = 2**19
_MOST_UNJOINED = 8

# Results for each row, by name.
Columns = dict[str, Array]


def join_columns(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}


@dataclass(frozen=True)
class Plan:
    """An ensemble, how its members are weighted, and the truth if it is known."""

    ensemble: Ensemble
    weighting: Weighting = field(default_factory=Uniform)
    truth: Likelihood | None = None
    workers: Workers = field(default_factory=Workers)

    @classmethod
    def of(
        cls,
        ensemble: Ensemble,
        evaluate: str | None,
        workers: Workers,
        truth: Likelihood | None = None,
        on_new_rows: bool = False,
    ) -> Plan:
        """For a call's ``evaluate``. Rows that no fold tests are left out."""
        weighting, record = weighting_of(evaluate, ensemble, on_new_rows), ensemble.record
        if record and record.has_folds and isinstance(weighting, OutOfBag):
            tested = record.tested_rows(ensemble.rows, ensemble.var_name)
            if untested := ensemble.rows.count - len(tested):
                ensemble = ensemble.on_rows(tested).noting(
                    f"Not scored, because no fold tests them: {untested:,} rows."
                )
                weighting, truth = weighting_of(evaluate, ensemble), truth and truth.on_rows(tested)
        return cls(ensemble, weighting, truth, workers)

    def columns(
        self,
        work: Callable[[Block], Columns],
        *,
        rows: Array | None = None,
        size: BlockSize | None = None,
        extra: Sequence[Reader] = (),
    ) -> Columns:
        return self.run(work, join_columns, rows=rows, size=size, extra=extra)

    def run[T](
        self,
        work: Callable[[Block], T],
        join: Callable[[Sequence[T]], T],
        *,
        rows: Array | None = None,
        size: BlockSize | None = None,
        extra: Sequence[Reader] = (),
    ) -> T:
        """Apply ``work`` to every block of ``rows``. By default the family sizes the blocks."""
        ensemble = self.ensemble
        rows = np.arange(ensemble.rows.count) if rows is None else rows
        predictions = ensemble.predictions
        ours = predictions.likelihood if isinstance(predictions, Distributions) else None
        readers = Contents(
            ours.readers if ours else (),
            self.truth.readers if self.truth else (),
            self.weighting.readers(),
            extra,
            ensemble.targets,
            ensemble.stored,
            predictions.values if isinstance(predictions, Points) else None,
        )
        context = Context(
            ensemble.draws.count,
            ensemble.family,
            self.truth.family if self.truth else None,
            self.weighting,
            max(ensemble.rounding, ours.rounding if ours else 0),
            predictions.advice if isinstance(predictions, Distributions) else "",
        )
        size = size or (ours.family.block if ours else FOR_FORMULAS)
        block_rows, slab_rows = _sizes(size, context.n_members, ours.width if ours else 1, readers)
        if block_rows == slab_rows and len(rows) * context.n_members >= _WORTH_SHARING:
            # Blocks of one size, and at least two, so that no thread is left idle.
            n_blocks = 2 * math.ceil(len(rows) / (2 * block_rows))
            block_rows = slab_rows = math.ceil(len(rows) / n_blocks)
        fitted, true = (each.parameters if each else _as_given for each in (ours, self.truth))
        is_large = len(rows) * context.n_members >= size.compiled_from
        job = _Job(work, join, context, fitted, true, block_rows, is_large)
        slabs = np.split(rows, range(slab_rows, len(rows), slab_rows))
        tasks = ((slab, readers.map(methodcaller("part", slab))) for slab in slabs)
        results = run_tasks(job, tasks, len(slabs), self.workers.executor)
        shown = progress(results, len(slabs), "Decomposing", self.workers.progressbar)
        try:
            joined: list[T] = []
            with closing(results), closing(shown):
                for result in shown:
                    joined.append(result)
                    joined = [join(joined)] if len(joined) > _MOST_UNJOINED else joined
            return join(joined)
        except RowError as error:
            raise ValueError(
                error.message.replace("{rows}", ensemble.rows.names(error.rows))
            ) from None
        except NotANumberError:
            raise ValueError(
                "The `log_likelihood` group is NaN for "
                f"{ensemble.rows.names(self._nan_rows(slabs))}. "
                "Fix or drop those rows, or drop the group and pass `model=`."
            ) from None

    def _nan_rows(self, slabs: Sequence[Array]) -> Array:
        stored = self.ensemble.stored
        assert stored
        return np.concatenate([slab[np.isnan(stored(slab)).any((1, 2))] for slab in slabs])


def _as_given(*arrays: Array) -> Params:
    return arrays


def _sizes(
    size: BlockSize, n_members: int, width: int, readers: Iterable[Reader]
) -> tuple[int, int]:
    """The rows in a block, and in a slab."""
    most = min(
        size.rows, size.cells // (n_members * min(width, 2)), _WIDEST_BLOCK // (n_members * width)
    )
    block_rows = max(most, 1)
    slab_rows = _SLAB_CELLS // n_members if size.rows > 1024 else block_rows
    if lazy := [each for each in readers if each.chunk_rows]:
        slab_rows = _LAZY_SLAB_CELLS // (n_members * max(math.prod(each.shape) for each in lazy))
        chunk = max(each.chunk_rows or 1 for each in lazy)
        # A chunk that two slabs share is decompressed twice.
        slab_rows = max(slab_rows // chunk, 1) * chunk if chunk < 2 * slab_rows else slab_rows
    return block_rows, max(slab_rows, 1)


@dataclass(frozen=True)
class _Job[T]:
    """All that a worker needs, except the rows."""

    work: Callable[[Block], T]
    join: Callable[[Sequence[T]], T]
    context: Context
    parameters: Callable[..., Params]
    true_parameters: Callable[..., Params]
    block_rows: int
    is_large: bool

    def __call__(self, slab: Array, readers: Contents[Reader]) -> T:
        readers, parts = readers.map(methodcaller("loaded")), []
        for first in range(0, len(slab), self.block_rows):
            stop_if_abandoned()
            some = slice(first, first + self.block_rows)
            try:
                with fast_arithmetic(), elementary.compiled(self.is_large):
                    parts.append(self.work(self._block(slab[some], readers, some)))
            except IntegrationError as error:
                raise RowError(_unintegrable(error.masses), slab[some][error.rows]) from None
            except RowError as error:
                mask = np.broadcast_to(error.rows, slab[some].shape)
                raise RowError(error.message, slab[some][mask]) from None
        return self.join(parts)

    def _block(self, rows: Array, readers: Contents[Reader], some: slice) -> Block:
        read = readers.map(lambda reader: reader(some))
        params, truth = self.parameters(*read.params), self.true_parameters(*read.truth)
        return Block(self.context, rows, replace(read, params=params, truth=truth))


def _unintegrable(masses: Array) -> str:
    worst = masses[np.argmax(np.abs(np.nan_to_num(masses) - 1))]
    if abs(worst - 1) < 1e-4:
        cause = "The density is too rough there, or the members too far apart, for the accuracy."
    else:
        cause = (
            f"A member's density adds up to {worst:.6g}, not 1. Check that its parameters are "
            "valid and that a custom logp keeps its normalising constant. A pole that holds mass "
            "beyond the reach of floats does this too."
        )
    return (
        f"-log Z could not be integrated for {{rows}}, so the run stopped there. {cause} "
        'kind="linear" needs no integral.'
    )


def added_up(parts: Sequence[Sequence[Array]]) -> list[Array]:
    """Joins blocks that each give some sums over their rows."""
    return [sum(each[1:], each[0]) for each in zip(*parts, strict=True)]
