"""Read a PyMC distribution as a likelihood: a closed form if there is one, else its ``logp``."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean as pymc_mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.elemwise import DimShuffle

from pp_bvd.arrays import Array, Axes, Index, Params, Seed, spread_evenly
from pp_bvd.arrays.readers import Held, Reader
from pp_bvd.families import FAMILIES
from pp_bvd.families.family import Family
from pp_bvd.families.likelihood import Keywords, Likelihood
from pp_bvd.families.sampled import Sampled, plan_draws
from pp_bvd.graphs.batched import Batched, CompileKwargs
from pp_bvd.graphs.checks import checks_by_row
from pp_bvd.graphs.evaluation import Evaluator
from pp_bvd.graphs.lengths import of_any_length
from pp_bvd.graphs.links import ordered_margins
from pp_bvd.graphs.one_row import OneRow
from pp_bvd.graphs.rewriting import (
    ShapeMismatchError,
    Variation,
    as_float,
    building,
    constant,
    is_float,
    made_by,
    stabilised,
)
from pp_bvd.graphs.simplify import Simplifier, input_like
from pp_bvd.graphs.staging import Input, Staged
from pp_bvd.model.drawing import sampler
from pp_bvd.model.families import (
    KEYWORDS,
    closed_form_of,
    describe,
    is_circular,
    is_discrete,
    is_hand_written,
)
from pp_bvd.model.generic import GraphFamily
from pp_bvd.model.self_check import by_pymc, check, rows_to_check
from pp_bvd.model.support import adds_up_to_one, supports
from pp_bvd.model.variables import detach


@dataclass(frozen=True)
class Scope:
    """The outcomes to score, and the rows among them. NaN stands for an unknown outcome."""

    outcomes: Array
    index: tuple[Array, ...]
    # Whether the members' means will be asked for.
    with_mean: bool = False

    @property
    def n_rows(self) -> int:
        return max(map(len, self.index), default=1)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.outcomes.shape[: len(self.index)]


@dataclass(frozen=True)
class _Reading:
    """A family, and the graphs of its keywords for one row."""

    family: Family
    keywords: Staged

    def bound(self, inputs: Mapping[Variable, Input], n_members: int) -> Likelihood:
        staged = self.keywords
        shared, readers = staged.bind(inputs, n_members)
        keywords = Keywords(self.family, staged.by_row_names, shared)
        return Likelihood(
            self.family, readers, partial(_chained, staged.by_row, keywords), staged.by_row.width
        )


class Distribution:
    """A random variable, as a function of some inputs. It holds no draws.

    ``example`` has one member's value of each input, and ``fixed`` gives other variables a value.
    """

    @building()
    def __init__(
        self,
        rv: Variable,
        example: Mapping[Variable, Array],
        fixed: Mapping[Variable, Array],
        compile_kwargs: CompileKwargs = None,
    ) -> None:
        (rv,), self._tensors = detach([rv], [*example, *fixed])
        while made_by(rv, DimShuffle) and list(rv.owner.op.new_order) == list(
            range(rv.owner.inputs[0].ndim)
        ):
            rv = rv.owner.inputs[0]
        self.rv, self.name, self._fixed = rv, describe(rv), fixed
        self._compile_kwargs = compile_kwargs
        self._inputs = {var: input_like(x) for var, x in example.items()}
        self._example = {self._inputs[var]: x for var, x in example.items()}
        self._value = pt.tensor("value", dtype=rv.dtype, shape=(None,) * rv.ndim)
        logp = _log_density(rv, self._value, self.name)
        free = [self._value, *(self._tensors[var] for var in fixed)]
        (self._logp,) = of_any_length([logp], {var: var for var in free})
        self.event_ndim = rv.ndim - self._logp.ndim
        self._readings: dict[Hashable, tuple[_Reading, float]] = {}

    def _simplifier(self, value: Variable | None = None) -> Simplifier:
        inputs = {self._tensors[var]: x for var, x in self._inputs.items()}
        inputs |= {self._tensors[var]: constant(x) for var, x in self._fixed.items()}
        if value is None:
            return Simplifier(inputs, self._example)
        return Simplifier(
            inputs | {self._value: value}, self._example | {value: np.zeros(value.type.shape)}
        )

    @building()
    def simplified(self, graphs: Sequence[Variable]) -> list[Variable]:
        """Parts of ``rv``'s graph, reduced to what depends on the inputs."""
        return self._simplifier()(graphs)

    @property
    def drawn(self) -> list[Variable]:
        """The inputs of ``rv``'s graph that differ between members."""
        return [self._tensors[var] for var in self._inputs]

    def shape_of(self, graph: Variable) -> tuple[int, ...]:
        """Of a part of ``rv``'s graph."""
        return self._shape(self.simplified([graph])[0] if None in graph.type.shape else graph)

    @building()
    def by_row(
        self,
        graphs: Sequence[Variable],
        scope: Scope,
        inputs: Mapping[Variable, Input],
        n_members: int,
    ) -> tuple[list[Reader], Callable[..., list[Array]]]:
        """Readers, and what turns their values into those of some parts of ``rv``'s graph."""
        one_row = OneRow(Variation(dict.fromkeys(self._example, Axes.MEMBER)))
        outputs = {
            str(k): as_float(one_row.if_by_row(var, self._shape(var), scope.index, scope.row_shape))
            for k, var in enumerate(self.simplified(graphs))
        }
        staged = Staged(outputs, one_row, self._compile_kwargs)
        own = {self._inputs[var]: each for var, each in inputs.items()}
        shared, readers = staged.bind(own, n_members)
        return readers, partial(_in_order, staged.by_row, staged.by_row_names, shared)

    @cached_property
    def _params(self) -> list[Variable]:
        """A closed form's."""
        return self.simplified(self.rv.owner.op.dist_params(self.rv.owner))

    @building()
    def row_shape(self, event_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The rows that the parameters span. An axis along which none varies has length one."""
        ones = (1,) * (self.rv.ndim - self.event_ndim)
        if not closed_form_of(self.rv):
            value = pt.tensor(dtype="float64", shape=(*ones, *event_shape))
            return self._shape(self._simplifier(value)([self._logp])[0], value)
        pairs = zip(self._params, self.rv.owner.op.ndims_params, strict=True)
        shapes = [self._shape(var)[: var.ndim - core] for var, core in pairs]
        try:
            return np.broadcast_shapes(ones, *shapes)
        except ValueError as error:
            raise ShapeMismatchError(f"its parameters have shapes {shapes}") from error

    def _shape(self, var: Variable, *others: Variable) -> tuple[int, ...]:
        if None not in var.type.shape:
            return tuple(var.type.shape)
        return Evaluator(self._example | {x: np.zeros(x.type.shape) for x in others})(var).shape

    def likelihood(
        self, scope: Scope, inputs: Mapping[Variable, Input], n_members: int, seed: Seed = None
    ) -> Likelihood:
        own = {self._inputs[var]: each for var, each in inputs.items()}
        key = (scope.outcomes.shape, scope.with_mean, *(each.tobytes() for each in scope.index))
        if key in self._readings:
            reading, rounding = self._readings[key]
            likelihood = reading.bound(own, n_members)
        else:
            reading, likelihood = self._read(scope, own, n_members)
            rounding = self._check(likelihood, scope, inputs, n_members)
            self._readings[key] = reading, rounding
        likelihood = replace(likelihood, rounding=rounding)
        if closed_form_of(self.rv) or not self.event_ndim:
            return likelihood
        row_shape, event_shape = np.split(scope.outcomes.shape, [len(scope.index)])
        proposers, each = plan_draws(scope.n_rows, n_members, int(np.prod(event_shape)))
        otherwise = 'use kind="linear": the other kinds integrate a vector outcome by sampling'
        drawn = self.draw(inputs, proposers, (each, *map(int, row_shape)), seed, otherwise)
        return replace(
            likelihood,
            family=Sampled(likelihood.family, proposers),
            readers=[*likelihood.readers, Held(drawn[..., None], (None, *scope.index))],
            parameters=partial(_with_last, likelihood.parameters),
        )

    def draw(
        self,
        inputs: Mapping[Variable, Input],
        members: Array,
        size: tuple[int, ...],
        seed: Seed,
        otherwise: str,
    ) -> Array:
        """Outcomes from each of ``members``, joined along the first axis of ``size``.

        ``otherwise`` tells users how to do without them.
        """
        try:
            with building():
                sample = sampler(self.rv, list(self._tensors.values()), size, seed)
                draws = [sample(*self._values(inputs, m).values()) for m in members]
        except NotImplementedError as error:
            raise ValueError(
                f"PyMC cannot draw from this {self.name}. Give it a `random` or `dist` function, "
                f"or {otherwise}."
            ) from error
        return np.concatenate(draws).astype(float)

    def _values(
        self, inputs: Mapping[Variable, Input], member: int, rows: Array | None = None
    ) -> dict[Variable, Array]:
        return {
            tensor: self._fixed[var] if var in self._fixed else inputs[var].member(member, rows)
            for var, tensor in self._tensors.items()
        }

    @building()
    def _read(
        self, scope: Scope, inputs: Mapping[Variable, Input], n_members: int
    ) -> tuple[_Reading, Likelihood]:
        first = None
        for reading in self._candidates(scope):
            found = reading, reading.bound(inputs, n_members)
            if (
                self.event_ndim
                or not is_hand_written(self.rv)
                or adds_up_to_one(found[1], scope.n_rows)
            ):
                return found
            first = first or found
        assert first
        return first

    def _candidates(self, scope: Scope) -> Iterator[_Reading]:
        """One reading, or for a hand-written density one for each support that it may have."""
        one_row = OneRow(Variation(dict.fromkeys(self._example, Axes.MEMBER)))
        if name := closed_form_of(self.rv):
            self._check_span(self.row_shape(()), scope)
            family, keywords = self._closed_form(name, one_row, scope.index)
            yield _Reading(family, Staged(keywords, one_row, self._compile_kwargs))
            return
        value = pt.tensor(dtype="float64", shape=scope.outcomes.shape)
        one_row.varies[value], simplify = Axes.NODE, self._simplifier(value)
        y, (whole,) = one_row.own_entry(value, scope.index), simplify([self._logp])
        self._check_span(self._shape(whole, value), scope)
        logp = one_row(whole, scope.index)
        read = [
            one_row.leaves[x].source if x in one_row.leaves else x for x in graph_inputs([logp])
        ]
        if scope.index and any(x is not y and Axes.NODE in one_row.varies[x] for x in read):
            raise ValueError(
                f"The log density of this {self.name} reads more than one row's outcome to score "
                "a row, so the rows have no distributions of their own. Score them as one joint "
                'observation (sum the logp), or use kind="linear".'
            )
        (logp,), y = stabilised([logp]), y if scope.index else value
        checks = (
            []
            if self.event_ndim
            else checks_by_row(simplify.conditions, one_row, scope.index, scope.row_shape)
        )
        mean = self._mean(simplify, one_row, scope) if scope.with_mean else None
        discrete = is_discrete(self.rv)
        plain = self.event_ndim or not is_hand_written(self.rv)
        for each, integers in [(logp, discrete)] if plain else supports(logp, y, discrete):
            graph = GraphFamily(
                each, y, one_row.varies, integers, mean, checks, self._compile_kwargs
            )
            graph.name, graph.circular = self.name, is_circular(self.rv)
            yield _Reading(graph, Staged(graph.keywords, one_row, self._compile_kwargs))

    @staticmethod
    def _check_span(spanned: tuple[int, ...], scope: Scope) -> None:
        rows = scope.row_shape
        if any(n not in (1, m) for n, m in zip(spanned, rows, strict=True)):
            raise ShapeMismatchError(f"its parameters have shape {spanned}, its rows {rows}")

    def _closed_form(
        self, name: str, one_row: OneRow, index: Index
    ) -> tuple[Family, dict[str, Variable]]:
        def of_row(var: Variable, core_ndim: int) -> Variable:
            return as_float(one_row(var, index[len(index) - (var.ndim - core_ndim) :]))

        if name == "Categorical" and (margins := ordered_margins(self._params[0])) is not None:
            return FAMILIES["OrderedLogistic"], {"margins": of_row(margins, 1)}
        params = map(of_row, self._params, self.rv.owner.op.ndims_params, strict=True)
        return FAMILIES[name], {key: as_float(x) for key, x in KEYWORDS[name](*params).items()}

    def _mean(self, simplify: Simplifier, one_row: OneRow, scope: Scope) -> Variable | None:
        """PyMC's formula for the mean, if it has one."""
        try:
            (mean,) = simplify([pymc_mean(self.rv)])
        except NotImplementedError, UndefinedMomentException, ValueError:
            return None
        index = scope.index[scope.outcomes.ndim - mean.ndim :]
        mean = as_float(one_row(mean, index))
        fits = mean.type.shape == scope.outcomes.shape[len(scope.index) :]
        return mean if fits and one_row.varies[mean] else None

    @building()
    def _check(
        self, likelihood: Likelihood, scope: Scope, inputs: Mapping[Variable, Input], n_members: int
    ) -> float:
        """Returns how far PyMC's own numbers are off, if it computes in single precision."""
        rows, outcomes = rows_to_check(likelihood, scope.n_rows), np.nan_to_num(scope.outcomes)
        at = tuple(each[rows] for each in scope.index)
        params, y = likelihood(rows), Held(outcomes[..., None], scope.index)(rows).astype(float)
        # Outcomes that are no integers are impossible for us, and PyMC would round them.
        y = np.where((y % 1 == 0) | is_float(self._value), y, np.nan)
        rounding = 0.0
        for member in spread_evenly(n_members, 2):
            values = self._values(inputs, member, rows) | {self._value: outcomes}
            shape = outcomes.shape[: len(at)]
            references = (
                np.ravel(np.broadcast_to(x, shape)[at]) for x in by_pymc(self._logp, values)
            )
            own = [x[..., [member]] if x.shape[-1] > 1 else x for x in params]
            rounding = max(rounding, check(likelihood.family, own, y, references))
        narrow = any(getattr(var, "dtype", "") == "float32" for var in ancestors([self._logp]))
        return rounding if narrow and rounding > 1e-7 else 0.0


def _chained(first: Batched, then: Keywords, *arrays: Array) -> Params:
    return then(*first(*arrays))


def _in_order(
    by_row: Batched, names: Sequence[str], shared: Mapping[str, Array], *arrays: Array
) -> list[Array]:
    values = {**shared, **dict(zip(names, by_row(*arrays) if names else (), strict=True))}
    return [values[key] for key in sorted(values, key=int)]


def _with_last(parameters: Callable[..., Params], *arrays: Array) -> Params:
    return [*parameters(*arrays[:-1]), arrays[-1]]


def _log_density(rv: Variable, value: Variable, name: str) -> Variable:
    try:
        logp = pm.logp(rv, value, warn_rvs=False)
    except NotImplementedError as error:
        raise ValueError(f"PyMC has no log density for this {name}: {error}") from error
    # A variable that pymc-extras has marginalised gives a tuple.
    return logp[0] if isinstance(logp, tuple | list) else logp
