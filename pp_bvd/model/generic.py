"""A family that is known only by the graph of one row's log density."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
from pytensor.graph.basic import Variable

from pp_bvd.arrays import Array, Axes, Params, kernels
from pp_bvd.families.family import Family
from pp_bvd.graphs.batched import Batched, CompileKwargs
from pp_bvd.graphs.cheaper import Cheaper
from pp_bvd.graphs.landmarks import landmarks_of
from pp_bvd.graphs.narrowest import narrowest
from pp_bvd.graphs.rewriting import Variation, as_float, frontier, rebuild, size_of
from pp_bvd.integrate.members import Chart, Landmarks

_MOST_COORDINATES = 6


class GraphFamily(Family):
    """Its ``params`` are whatever parts of the log density do not depend on the outcome.

    ``keywords`` has their graphs, which the caller computes once for each block.
    """

    def __init__(
        self,
        logp: Variable,
        y: Variable,
        varies: Variation,
        discrete: bool,
        mean: Variable | None,
        checks: list[Variable],
        compile_kwargs: CompileKwargs,
    ) -> None:
        self.discrete, self.event_ndim = discrete, y.ndim
        marks = {} if y.ndim else landmarks_of(logp, varies, discrete)
        (fast,) = rebuild([logp], Cheaper(varies))
        parts = [x for x in frontier([fast], lambda x: Axes.NODE not in varies[x]) if varies[x]]
        # The integrator picks other members for each row, so what varies by member varies by row.
        inputs = {y: Axes.ROW | Axes.NODE} | {x: varies[x] | Axes.ROW for x in parts}
        self._logp, self._n_parts = Batched(inputs, [as_float(fast)], compile_kwargs), len(parts)
        roots = [root for each in marks.values() for root in each]
        cut = [] if y.ndim else narrowest(parts, varies, _MOST_COORDINATES) or []
        data = frontier(parts if cut else [], lambda x: x in cut or Axes.MEMBER not in varies[x])
        data = [x for x in data if varies[x] and x not in cut]
        inputs = {x: varies[x] | Axes.ROW for x in (*cut, *data)}
        self._parts_at = Batched(inputs, parts) if cut else None
        every = list(
            dict.fromkeys([*parts, *roots, *cut, *data, *checks, *([] if mean is None else [mean])])
        )
        self._cut, self._data = list(map(every.index, cut)), list(map(every.index, data))
        self.keywords = {str(k): var for k, var in enumerate(every)}
        self._marks = {kind: list(map(every.index, each)) for kind, each in marks.items()}
        self._mean = None if mean is None else every.index(mean)
        self._count, self._checks = len(every), list(map(every.index, checks))
        widest = max(map(size_of, (y, *parts)))
        self.block = replace(self.block, cells=self.block.cells // widest)

    def __getstate__(self) -> dict[str, object]:
        # The graphs reach back to the model's data, which a worker does not need twice.
        return self.__dict__ | {"keywords": {}}

    def parametrize(self, given: dict[str, Array]) -> Params:
        return [given[str(k)] for k in range(self._count)]

    def checks(self, params: Params) -> list[Array]:
        return [params[k] for k in self._checks]

    def logp(self, params: Params, y: Array) -> Array:
        return self._logp(np.asarray(y, dtype=float), *params[: self._n_parts])[0]

    def landmarks(self, params: Params) -> Landmarks:
        return Landmarks(**{kind: _entries(params, each) for kind, each in self._marks.items()})

    def chart(self, params: Params) -> Chart | None:
        if (parts_at := self._parts_at) is None:
            return None
        cores = [params[k].shape[:-3] for k in self._cut]

        def params_at(coordinates: list[Array], data: list[Array]) -> Params:
            left = iter(coordinates)
            groups = [kernels.stack(*islice(left, math.prod(core))) for core in cores]
            cut = (x.reshape(*core, *x.shape[1:]) for x, core in zip(groups, cores, strict=True))
            return parts_at(*cut, *data)

        return Chart(_entries(params, self._cut), [params[k] for k in self._data], params_at)

    def mean(self, params: Params) -> Array:
        if self._mean is not None and self.event_ndim:
            return params[self._mean]
        if self._mean is not None:
            # Some of PyMC's formulas are wrong, or give a mean where the tails allow none.
            extremes = np.unique(
                [at % x.shape[-1] for x in params for at in (x.argmin(), x.argmax())]
            )
            few = [x[..., extremes] if x.shape[-1] > 1 else x for x in params]
            known, tested = few[self._mean], super().mean(few)
            if (np.abs(known - tested) <= 1e-5 * (np.abs(known) + known.std()) + 1e-12).all():
                return params[self._mean]
        return super().mean(params)


def _entries(params: Params, positions: list[int]) -> list[Array]:
    return [x for k in positions for x in params[k].reshape(-1, *params[k].shape[-3:])]
