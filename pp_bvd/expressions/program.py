"""Run expressions, and split them into stages that run at different rates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from pp_bvd.expressions import kernels
from pp_bvd.expressions.expression import MEMBER, ROW, Array, Expr, walk

_CHUNK_CELLS = 2**22
MEMORY_LIMIT = 4 * 2**30
_FLOAT_UFUNCS = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.square, np.absolute}
_FLOAT_UFUNCS |= {np.exp, np.expm1, np.log, np.log1p, np.power, np.reciprocal, np.sqrt}

# The slot of a condition, and whether the branch is the one for where it holds.
_Branch = tuple[int, bool]


class Program:
    """A function from ``inputs`` to ``outputs``. Threads may share it."""

    def __init__(self, inputs: Sequence[Expr], outputs: Sequence[Expr]) -> None:
        slots = {expr: slot for slot, expr in enumerate(inputs)}
        self._known: list[Any] = [None] * len(inputs)
        steps: dict[Any, int] = {}
        numbers: dict[Any, int] = {}
        self.width = 1
        for expr in walk(outputs, stop=set(inputs).__contains__):
            if expr.varies & ROW and expr.varies & MEMBER:
                self.width = max(self.width, expr.size)
            if expr in slots:
                continue
            slot = len(self._known)
            if expr.fn is not None:
                slot = steps.setdefault((expr.fn, tuple(slots[arg] for arg in expr.args)), slot)
            elif expr.value is None:
                raise LookupError("an expression depends on a placeholder that is not an input")
            elif expr.value.size == 1:
                key = (expr.value.shape, expr.value.dtype, expr.value.tobytes())
                slot = numbers.setdefault(key, slot)
            slots[expr] = slot
            self._known.append(expr.value)
        self._outputs = [slots[expr] for expr in outputs]
        last_use = {arg: slot for (_, args), slot in steps.items() for arg in args}
        last_use |= dict.fromkeys(self._outputs, -1)
        guards = _guards(steps, self._outputs)
        # A ufunc may write over a ufunc's result that nothing else will read, or holds a view of.
        fresh = {slot for (fn, _), slot in steps.items() if isinstance(fn, np.ufunc)}
        fresh -= {arg for fn, args in steps if not isinstance(fn, np.ufunc) for arg in args}
        sizes = {slot: (expr.shape, expr.varies) for expr, slot in slots.items()}
        self._steps = []
        for (fn, args), slot in steps.items():
            spent = [arg for arg in args if last_use[arg] == slot]
            reusable = [arg for arg in spent if arg in fresh and sizes[arg] == sizes[slot]]
            reuse = reusable[0] if reusable and fn in _FLOAT_UFUNCS else None
            self._steps.append((fn, args, slot, spent, reuse, guards[slot]))

    def __call__(self, *inputs: Array) -> list[Array]:
        values = [*inputs, *self._known[len(inputs) :]]
        taken: dict[_Branch, bool] = {}

        def is_taken(branch: _Branch) -> bool:
            if branch not in taken:
                condition = values[branch[0]]
                taken[branch] = bool(condition.any() if branch[1] else not condition.all())
            return taken[branch]

        with np.errstate(all="ignore"):
            for fn, args, slot, spent, reuse, guard in self._steps:
                if guard and not all(map(is_taken, guard)):
                    continue
                given = [values[arg] for arg in args]
                if reuse is not None and _can_hold(values[reuse], given):
                    given.append(values[reuse])
                values[slot] = fn(*given)
                for arg in spent:
                    values[arg] = None
        return [values[slot] for slot in self._outputs]


def _can_hold(buffer: Array, arguments: list[Array]) -> bool:
    return buffer.dtype == float and np.broadcast(*arguments).shape == buffer.shape


def _guards(steps: dict[Any, int], outputs: list[int]) -> dict[int, tuple[_Branch, ...]]:
    """For each step, the branches of ``where`` without which nothing would read its result."""
    guards: dict[int, tuple[_Branch, ...]] = dict.fromkeys(outputs, ())
    for (fn, args), slot in reversed(steps.items()):
        for position, arg in enumerate(args):
            path = guards[slot]
            if fn is kernels.where and position:
                path = (*path, (args[0], position == 1))
            pairs = zip(guards.get(arg, path), path, strict=False)
            guards[arg] = tuple(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return guards


def frontier(outputs: Iterable[Expr], belongs: Callable[[Expr], bool]) -> list[Expr]:
    """The largest sub-expressions that satisfy ``belongs``."""
    return [expr for expr in walk(outputs, stop=belongs) if belongs(expr)]


def substitute(outputs: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """Copy ``outputs``, with some sub-expressions replaced by others that vary alike."""
    new = dict(replacements)
    for expr in walk(outputs, stop=replacements.__contains__):
        if expr not in new and any(arg in new for arg in expr.args):
            args = tuple(new.get(arg, arg) for arg in expr.args)
            new[expr] = Expr(expr.shape, expr.varies, expr.fn, args)
    return [new.get(expr, expr) for expr in outputs]


def hoist(outputs: Sequence[Expr], n_members: int) -> list[Expr]:
    """Compute once whatever all rows share, a few members at a time."""
    shared = frontier(outputs, lambda expr: expr.varies == MEMBER)
    needed = 8 * n_members * sum(expr.size for expr in shared)
    if needed > MEMORY_LIMIT:
        raise MemoryError(
            f"This likelihood couples its rows, so {n_members:,} members need "
            f"{needed / 2**30:.0f} GiB at once, and the limit is {MEMORY_LIMIT // 2**30} GiB. "
            "Thin the trace first: trace.sel(draw=slice(None, None, 10))."
        )
    behind = walk(shared)
    leaves = [expr for expr in behind if expr.varies and not expr.args]
    draws = [expr.value if expr.fn is None else expr.fn() for expr in leaves]
    program = Program(leaves, shared)
    step = max(1, _CHUNK_CELLS // max((expr.size for expr in behind if expr.varies), default=1))
    values: list[Array] = []
    for start in range(0, n_members, step):
        members = slice(start, start + step)
        chunks = program(*(np.asarray(each)[..., members] for each in draws))
        if not values:
            values = [np.empty((*c.shape[:-1], n_members), c.dtype) for c in chunks]
        for value, chunk in zip(values, chunks, strict=True):
            value[..., members] = chunk
    # What one member has is a constant, so it can run in a program beside a larger ensemble.
    varies = MEMBER if n_members > 1 else 0
    known = {e: Expr(e.shape, varies, value=v) for e, v in zip(shared, values, strict=True)}
    return substitute(outputs, known)
