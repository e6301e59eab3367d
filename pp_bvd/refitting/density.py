"""One log density for all refits: what differs between them is an input of its graph."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from pp_bvd.arrays import Array, Axes
from pp_bvd.graphs.batched import Batched
from pp_bvd.graphs.lengths import of_any_length
from pp_bvd.graphs.outline import outline
from pp_bvd.graphs.rewriting import ShapeMismatchError, building, stabilised
from pp_bvd.graphs.simplify import Simplifier, input_like
from pp_bvd.model import structure
from pp_bvd.model.self_check import CHECK_TOLERANCE, MisreadError, by_pymc
from pp_bvd.model.variables import detach, has_dims, shape_of
from pp_bvd.refitting.objective import (
    STRENGTH,
    Data,
    Layout,
    Objective,
    OfParameters,
    cells_key,
    weights_key,
    with_strength,
)
from pp_bvd.refitting.problem import Problem

# With this many rows for each parameter, other modes have no weight to speak of.
_AMPLE_ROWS = 10


class Density:
    """``replaced`` names the outcomes and ``pm.Data`` that vary.

    If none does, the rows get weights. ``row_sets`` then says which outcomes share theirs.
    """

    @building()
    def __init__(
        self,
        problem: Problem,
        replaced: Collection[str] = (),
        row_sets: Mapping[str, int] | None = None,
    ) -> None:
        self._row_sets = row_sets or dict.fromkeys(problem.outcomes, 0)
        self.problem, graph = problem, problem.graph
        self._values, self._transforms = dict(graph.rvs_to_values), dict(graph.rvs_to_transforms)
        if problem.held is not None:
            self._values[problem.held], self._transforms[problem.held] = problem.held.type(), None
        shared = problem.view.data
        given: dict[Variable, str] = {shared[name]: name for name in replaced if name in shared}
        # The model's own data, as one more data set.
        self.own = {name: np.array(var.get_value()) for var, name in given.items()}
        for name, outcome in problem.outcomes.items():
            if name in replaced and name not in shared:
                self._values[outcome.rv] = _like(self._values[outcome.rv], name)
                given[self._values[outcome.rv]], self.own[name] = name, outcome.values
        self._given = given
        self.layout = self._layout()
        self.parameters = [
            pt.tensor(f"parameter_{k}", dtype="float64", shape=shape)
            for k, shape in enumerate(self.layout.shapes)
        ]
        self.inputs = {
            name: pt.TensorType(_wide(v), (None,) * v.ndim)(name) for v, name in given.items()
        }
        self.inputs[STRENGTH], self.own[STRENGTH] = pt.dscalar(STRENGTH), np.ones(())
        self._objectives: dict[Hashable, Objective] = {}
        self._build(weighted=not replaced)

    def _layout(self) -> Layout:
        problem = self.problem
        initial = [problem.initial[rv].astype(float) for rv in problem.free]
        bounded = [not structure.is_unbounded(problem.graph, rv) for rv in problem.free]
        centres = [
            x
            if problem.graph.rvs_to_transforms[rv]
            else np.broadcast_to(problem.centre(rv), x.shape)
            for rv, x in zip(problem.free, initial, strict=True)
        ]
        return Layout(
            [rv.name for rv in problem.free],
            [x.shape for x in initial],
            np.concatenate([x.ravel() for x in initial]),
            np.concatenate([x.ravel() for x in centres]),
            np.repeat(bounded, [x.size for x in initial]),
        )

    def _in_values(self, graphs: list[Variable]) -> list[Variable]:
        return list(
            replace_rvs_by_values(
                graphs, rvs_to_values=self._values, rvs_to_transforms=self._transforms
            )
        )

    def _on_inputs(self, graphs: list[Variable]) -> list[Variable]:
        """Copies of graphs of the model's value variables, on this density's own inputs."""
        problem = self.problem
        targets = {self._values[rv]: pt.constant(x) for rv, x in problem.initial.items()}
        targets |= {
            self._values[rv]: x for rv, x in zip(problem.free, self.parameters, strict=True)
        }
        if problem.held is not None:
            targets[self._values[problem.held]] = pt.full(
                shape_of(problem.held), self.inputs[STRENGTH]
            )
        targets |= {var: self.inputs[name] for var, name in self._given.items()}
        copies, fresh = detach(graphs, targets)
        own = {fresh[var]: target for var, target in targets.items()}
        copies = clone_replace(copies, own, rebuild_strict=False)
        data = [self.inputs[name] for name in self._given.values()]
        return of_any_length(copies, {var: var for var in data})

    def _build(self, weighted: bool) -> None:
        problem, graph = self.problem, self.problem.graph
        own = [rv for rv in problem.free if rv not in problem.priors]
        swapped = [rv for rv in problem.free if rv in problem.priors]
        outcomes = [each.rv for each in problem.outcomes.values()]
        terms = transformed_conditional_logp(
            [*outcomes, *own],
            rvs_to_values=self._values,
            rvs_to_transforms=self._transforms,
            jacobian=False,
        )
        terms = list(terms)
        others = [_log_prior(problem.priors[rv], rv) for rv in swapped] + list(graph.potentials)
        for k, outcome in enumerate(problem.outcomes.values()):
            if weighted and outcome.steps:
                (terms[k],) = self._in_values([outcome.steps.logp])
        terms = self._on_inputs([*terms, *(self._in_values(others) if others else ())])
        self._factors = [
            self._weights(name, term) if weighted else None
            for name, term in zip(problem.outcomes, terms, strict=False)
        ]
        self._factors += [
            self.inputs[STRENGTH] if source in problem.scaled else None
            for source in (*own, *swapped, *graph.potentials)
        ]
        self._as_built = terms
        # A sampler can also leave out single terms, where a row has several.
        self.cells = {
            cells_key(name): pt.tensor(dtype="float64", shape=each.values.shape[: term.ndim])
            for (name, each), term in zip(problem.outcomes.items(), terms, strict=False)
            if weighted
        }

    def _totals(
        self, terms: Sequence[Variable], cells: Iterable[Variable] = ()
    ) -> tuple[Variable, Variable]:
        """The log-likelihood and the log prior. A term that ``cells`` leave out cannot be -inf."""
        sums = []
        for x, factor, kept in zip_longest(terms, self._factors, cells):
            if factor is None or not factor.ndim:
                sums.append(x.sum() if factor is None else factor * x.sum())
            elif kept is None:
                sums.append((factor * x).sum())
            else:
                sums.append(pt.switch(factor * kept > 0, factor * x, 0).sum())
        count = len(self.problem.outcomes)
        return pt.add(*sums[:count], np.float64(0)), pt.add(*sums[count:], np.float64(0))

    def _weights(self, name: str, term: Variable) -> Variable:
        outcome = self.problem.outcomes[name]
        if not term.ndim or outcome.n_rows < 2:
            raise ValueError(
                f"{name!r} is scored as one joint observation, so it has no rows to resample. Use "
                "`simulate_from=` or `datasets=`, or write it with one term for each row. A "
                "state-space model has that if its states are sampled, with an outcome for each "
                "step."
            )
        key = weights_key(self._row_sets[name])
        weights = self.inputs.setdefault(key, pt.dvector(key, shape=(outcome.n_rows,)))
        self.own[key] = np.ones(outcome.n_rows)
        if outcome.gaps is not None:
            weights = weights[np.nonzero(outcome.kept)[0]]
        return pt.shape_padright(weights, term.ndim - 1)

    @building()
    def log_posterior(self) -> Variable:
        """As PyMC built it, on the unconstrained scale, for a sampler.

        A row that is left out bounds no parameter.
        """
        transforms = self.problem.graph.rvs_to_transforms
        jacobians = [
            transforms[rv].log_jac_det(self._values[rv], *rv.owner.inputs).sum()
            for rv in self.problem.free
            if transforms[rv] is not None
        ]
        jacobians = self._on_inputs(self._in_values(jacobians)) if jacobians else []
        return pt.add(*self._totals(self._as_built, self.cells.values()), *jacobians)

    @cached_property
    def _differentiated(self) -> list[Variable]:
        """Minus the log likelihood and its gradients, then the same for the prior."""
        outputs = []
        for term in self._totals(stabilised(self._as_built)):
            slopes = pytensor.grad(-term, self.parameters, disconnected_inputs="ignore")
            outputs += [-term, *slopes]
        return stabilised(outputs)

    def _point(self, data: Mapping[str, Array], jitter: float = 0.0) -> dict[Variable, Array]:
        """A value for each input: one data set, and parameters near the initial point."""
        theta = self.layout.initial + np.random.default_rng(0).uniform(
            -jitter, jitter, len(self.layout.initial)
        )
        parts = (x[..., 0] for x in self.layout.split(theta[:, None]))
        point = dict(zip(self.parameters, parts, strict=True))
        return point | {var: np.asarray(data[name], var.dtype) for name, var in self.inputs.items()}

    def _simplified(
        self, graphs: Sequence[Variable], data: Mapping[str, Array]
    ) -> tuple[list[Variable], list[Variable]]:
        """New inputs that are shaped like one data set, and the graphs on them."""
        point = self._point(data)
        inputs = {var: input_like(x) for var, x in point.items()}
        simplify = Simplifier(
            inputs, {inputs[var]: x for var, x in point.items()}, keep_checks=True
        )
        return list(inputs.values()), simplify(graphs)

    def _function(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> OfParameters:
        batched = Batched(
            dict.fromkeys(inputs, Axes.MEMBER), outputs, self.problem.view.compile_kwargs
        )
        return OfParameters(batched, self.layout, list(self.inputs))

    def objective(self, data: Data) -> Objective:
        """For data sets shaped like those of ``data``, whose last axis runs over data sets."""
        key = tuple(data[name].shape[:-1] for name in self.inputs if name != STRENGTH)
        if key not in self._objectives:
            first = {name: x[..., 0] for name, x in with_strength(data, 1).items()}
            self._objectives[key] = self._objective(first)
        return self._objectives[key]

    @building()
    def _objective(self, data: Mapping[str, Array]) -> Objective:
        try:
            inputs, outputs = self._simplified(self._differentiated, data)
        except ShapeMismatchError as error:
            raise ValueError(
                f"An array does not fit the model: {error}. Make each one that follows the "
                "rows a `pm.Data`, the outcomes too, and give all new values."
            ) from None
        fit, prior = outputs[: len(outputs) // 2], outputs[len(outputs) // 2 :]
        both = [a + b for a, b in zip(fit, prior, strict=True)]
        objective = Objective(
            self.layout,
            self._function(inputs, both),
            self._function(inputs, prior),
            self.problem.has_one_mode and not self.problem.learned_scales,
        )
        self._check(objective, data)
        return objective

    def _check(self, objective: Objective, data: Mapping[str, Array]) -> None:
        """Against PyMC's own terms, at an arbitrary point and with arbitrary weights."""
        rng = np.random.default_rng(0)
        weights = [name for name in data if name not in self._given.values()]
        data = {**data, **{name: rng.uniform(0.5, 1.5, data[name].shape) for name in weights}}
        point = self._point(data, jitter=0.1)
        theta = np.concatenate([point[var].ravel() for var in self.parameters])[:, None]
        (ours,), _ = objective(theta, {name: x[..., None] for name, x in data.items()})
        theirs = ours
        for reference in by_pymc(-pt.add(*self._totals(self._as_built)), point):
            if not abs(ours - (theirs := float(reference))) > 1e-7 * (1 + abs(theirs)):
                return
        if np.isfinite(ours - theirs) and abs(ours - theirs) > CHECK_TOLERANCE * (1 + abs(theirs)):
            raise MisreadError("minus the log posterior", ours, theirs)

    @property
    def has_ample_rows(self) -> bool:
        n_values = sum(each.values.size for each in self.problem.outcomes.values())
        return n_values >= _AMPLE_ROWS * len(self.layout.initial)

    def own_data(self) -> Data:
        return {name: x[..., None] for name, x in self.own.items()}

    def fingerprint(self) -> str:
        """Equal where the models' graphs and data are."""
        return outline(self._as_built, [*self.parameters, *self.inputs.values()]).digest()

    def training_loss(self, theta: Array, data: Data, strength: float = 1.0) -> Array:
        objective = self.objective(data)
        data = with_strength(data, strength)
        return objective(theta, data)[0] - objective(theta, data, prior_only=True)[0]

    @cached_property
    @building()
    def reported(self) -> tuple[list[str], OfParameters]:
        """What refits keep: the free variables, and Deterministics that are not predictions."""
        problem, graph = self.problem, self.problem.graph
        n_rows = {each.n_rows for each in problem.outcomes.values()}
        sources = {*graph.basic_RVs, *self._given}
        free_shapes = {shape_of(rv) for rv in problem.free}
        derived = [
            var
            for var in graph.deterministics
            if structure.parents([var], sources) <= {*problem.free, problem.held}
            and ((shape := shape_of(var)) in free_shapes or not n_rows & set(shape))
        ]
        variables = [*problem.free, *([] if problem.held is None else [problem.held]), *derived]
        graphs = self._on_inputs(self._in_values(variables))
        inputs, outputs = self._simplified(graphs, self.own)
        return [var.name for var in variables], self._function(inputs, outputs)


def _wide(var: Variable) -> str:
    return "float64" if var.dtype.startswith("float") else str(var.dtype)


def _like(value: Variable, name: str) -> Variable:
    return value.type.clone(shape=(None,) * value.ndim)(name)


def _log_prior(prior: Variable, rv: Variable) -> Variable:
    """The density is built on a stand-in, since ``pm.logp`` may clone what lies behind a value."""
    value = pt.tensor(dtype=rv.dtype, shape=(None,) * rv.ndim)
    plain = rv.values if has_dims(rv) else rv
    logp = pm.logp(prior, value, warn_rvs=False) + pt.zeros(
        value.shape[: value.ndim - prior.owner.op.ndim_supp]
    )
    return pytensor.graph.replace.graph_replace(logp, {value: plain})
