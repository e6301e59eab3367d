"""A graph as a function of arrays that have the package's three batch axes."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan

from pp_bvd.arrays import Array, Axes, kernels
from pp_bvd.graphs.batching import with_batch_axes
from pp_bvd.graphs.evaluation import PYTHON, opened, scan_in
from pp_bvd.graphs.linking import Linked
from pp_bvd.graphs.numpy_ops import on_numpy
from pp_bvd.graphs.rewriting import Variation, building, core_op, rebuild, size_of
from pp_bvd.graphs.simplify import may_change_shape

_BATCH_AXES = (Axes.ROW, Axes.NODE, Axes.MEMBER)

# PyMC's argument of the same name, which goes to `pytensor.function`.
type CompileKwargs = Mapping[str, object] | None


class Batched:
    """``inputs`` maps each input to the batch axes along which it varies. Threads may share it.

    Nothing is compiled, unless ``compile_kwargs`` ask for it.
    """

    @building()
    def __init__(
        self,
        inputs: Mapping[Variable, Axes],
        outputs: Sequence[Variable],
        compile_kwargs: CompileKwargs = None,
    ) -> None:
        self._varying = [[axis in axes for axis in _BATCH_AXES] for axes in inputs.values()]
        self._core_ndims = [each.ndim for each in outputs]
        varies, nodes = Variation(inputs), list(toposort(outputs, blockers=inputs))
        # The most numbers that it holds in one array for one entry of the batch.
        every = [*inputs, *(var for node in nodes for var in node.outputs)]
        most = reduce(or_, inputs.values(), Axes.NONE)
        self.width = max((size_of(x) for x in every if varies[x] == most), default=1)
        own = {var: var.type() for var in inputs}
        batched = {
            own[var]: pt.tensor(
                dtype=var.dtype, shape=(*(None if x else 1 for x in flags), *var.type.shape)
            )
            for var, flags in zip(inputs, self._varying, strict=True)
        }
        outputs = rebuild(outputs, lambda *_: None, dict(own))
        self._one_by_one = any(may_change_shape(node, lambda x: bool(varies[x])) for node in nodes)
        if not self._one_by_one:
            try:
                wide = [
                    pt.atleast_Nd(x, n=3 + n)
                    for x, n in zip(
                        with_batch_axes(outputs, batched), self._core_ndims, strict=True
                    )
                ]
            except NotImplementedError, TypeError, ValueError:
                # Some op has no batched form.
                self._one_by_one = True
        self._run: Callable[..., list[Array]]
        if self._one_by_one:
            outputs = rebuild(outputs, _without_compiling)
            given = list(own.values())
            self._run = (
                _Compiled(given, outputs, compile_kwargs)
                if compile_kwargs
                else Linked(given, outputs)
            )
        elif compile_kwargs:
            self._run = _Compiled(list(batched.values()), wide, compile_kwargs)
        else:
            self._run = on_numpy(list(batched.values()), wide, 3)

    def __call__(self, *arrays: Array) -> list[Array]:
        batch = [max(each) for each in zip((1, 1, 1), *(x.shape[-3:] for x in arrays), strict=True)]
        given = []
        for x, flags in zip(arrays, self._varying, strict=True):
            # PyTensor broadcasts only the axes that a type says have length one.
            wanted = tuple(n if flag else 1 for n, flag in zip(batch, flags, strict=True))
            x = x if x.shape[-3:] == wanted else np.broadcast_to(x, (*x.shape[:-3], *wanted))
            given.append(kernels.batch_first(x) if x.ndim > 3 else x)
        with np.errstate(all="ignore"):
            results = self._looped(given, batch) if self._one_by_one else self._run(*given)
        return [kernels.batch_last(x) if x.ndim > 3 else x for x in results]

    def _looped(self, given: list[Array], batch: list[int]) -> list[Array]:
        given = [np.broadcast_to(x, (*batch, *x.shape[3:])) for x in given]
        entries = [self._run(*(np.array(x[at]) for x in given)) for at in np.ndindex(*batch)]
        stacked = [np.array(each) for each in zip(*entries, strict=True)]
        return [x.reshape(*batch, *x.shape[1:]) for x in stacked]


def _without_compiling(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
    """Ops that hold a graph would compile it."""
    op = node.op
    if isinstance(core_op(node), OpFromGraph):
        return rebuild(opened(node, inputs), _without_compiling, {x: x for x in inputs})
    if isinstance(op, Scan):
        return scan_in(op, PYTHON).make_node(*inputs).outputs
    return None


class _Compiled:
    """It compiles on first use, so once in each process. Threads take turns at it."""

    def __init__(
        self, inputs: list[Variable], outputs: list[Variable], options: Mapping[str, object]
    ) -> None:
        self._graph, self._options = (inputs, outputs), dict(options)
        self._function: Callable[..., list[Array]] | None = None
        self._turn = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return _Compiled, (*self._graph, self._options)

    def __call__(self, *arrays: Array) -> list[Array]:
        with self._turn:
            if self._function is None:
                with building(with_compiler=True):
                    inputs, outputs = self._graph
                    outputs = rebuild(outputs, _in_own_mode)
                    self._function = pytensor.function(
                        inputs, outputs, on_unused_input="ignore", **self._options
                    )
            return [
                np.array(each)
                for each in self._function(*(np.array(x, order="C", copy=None) for x in arrays))
            ]


def _in_own_mode(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
    op = node.op
    if isinstance(op, Scan):
        return scan_in(op, None).make_node(*inputs).outputs
    return None
