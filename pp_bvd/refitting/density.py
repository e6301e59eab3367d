"""One log density for all refits: what differs between them is an input of its graph."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.replace import clone_replace

from pp_bvd.expressions import MEMBER, Array, Expr, Program, placeholder, walk
from pp_bvd.graphs import models
from pp_bvd.graphs.lengths import of_any_length
from pp_bvd.graphs.lowering import ShapeMismatchError, lowering_on
from pp_bvd.graphs.operations import rewritten
from pp_bvd.refitting import structure
from pp_bvd.refitting.objective import (
    STRENGTH,
    Batched,
    Data,
    Layout,
    Objective,
    weights_key,
    with_strength,
)
from pp_bvd.refitting.problem import Problem


class Density:
    """``replaced`` names the outcomes and ``pm.Data`` that vary. If none does, rows get weights."""

    def __init__(self, problem: Problem, replaced: Collection[str]) -> None:
        self.problem, graph = problem, problem.graph
        self._values = dict(graph.rvs_to_values)
        shared = models.data_variables(graph)
        given: dict[Any, str] = {shared[name]: name for name in replaced if name in shared}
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
        self._objectives: dict[Any, Objective] = {}
        self._build(weighted=not replaced)

    def _layout(self) -> Layout:
        problem = self.problem
        initial = [problem.initial[rv].astype(float) for rv in problem.free]
        bounded = [problem.graph.rvs_to_transforms[rv] is not None for rv in problem.free]
        centres = [
            x if flag else np.broadcast_to(problem.centre(rv), x.shape)
            for rv, x, flag in zip(problem.free, initial, bounded, strict=True)
        ]
        return Layout(
            [rv.name for rv in problem.free],
            [x.shape for x in initial],
            np.concatenate([x.ravel() for x in initial]),
            np.concatenate([x.ravel() for x in centres]),
            np.repeat(bounded, [x.size for x in initial]),
        )

    def _in_values(self, graphs: list[Any]) -> list[Any]:
        transforms = self.problem.graph.rvs_to_transforms
        return list(
            replace_rvs_by_values(graphs, rvs_to_values=self._values, rvs_to_transforms=transforms)
        )

    def _on_inputs(self, graphs: list[Any]) -> list[Any]:
        """Copies of graphs of the model's value variables, on this density's own inputs."""
        problem = self.problem
        targets = {self._values[rv]: pt.constant(x) for rv, x in problem.initial.items()}
        targets |= {
            self._values[rv]: x for rv, x in zip(problem.free, self.parameters, strict=True)
        }
        targets |= {var: self.inputs[name] for var, name in self._given.items()}
        copies, fresh = models.detach(graphs, targets)
        copies = clone_replace(copies, fresh, rebuild_strict=False)
        return of_any_length(copies, [self.inputs[name] for name in self._given.values()])

    def _build(self, weighted: bool) -> None:
        problem, graph = self.problem, self.problem.graph
        own = [rv for rv in problem.free if rv not in problem.priors]
        swapped = [rv for rv in problem.free if rv in problem.priors]
        outcomes = [each.rv for each in problem.outcomes.values()]
        terms = transformed_conditional_logp(
            [*outcomes, *own],
            rvs_to_values=self._values,
            rvs_to_transforms=graph.rvs_to_transforms,
            jacobian=False,
        )
        others = [_log_prior(problem.priors[rv], rv) for rv in swapped] + list(graph.potentials)
        terms = self._on_inputs([*terms, *(self._in_values(others) if others else ())])
        # PyMC's densities rely on these rewrites to stay finite in the tails.
        terms = rewritten(terms, "canonicalize", "stabilize")
        self._rows = [
            (term, self._weights(name, term) if weighted else None)
            for name, term in zip(problem.outcomes, terms, strict=False)
        ]
        sources = [*own, *swapped, *graph.potentials]
        self.log_prior = pt.add(
            *(
                term.sum() * self.inputs[STRENGTH] if source in problem.scaled else term.sum()
                for source, term in zip(sources, terms[len(outcomes) :], strict=True)
            ),
            np.float64(0),
        )

    def _weights(self, name: str, term: Any) -> Any:
        outcome = self.problem.outcomes[name]
        if not term.ndim or outcome.n_rows < 2:
            raise ValueError(
                f"{name!r} is scored as one joint observation, so it has no rows to resample. Use "
                "`simulate_from=` or `datasets=`, or write it with one term for each row (a series "
                "as a regression on its lags, with `block_length=`)."
            )
        key = weights_key(outcome.n_rows)
        weights = self.inputs.setdefault(key, pt.dvector(key, shape=(outcome.n_rows,)))
        self.own[key] = np.ones(outcome.n_rows)
        if outcome.gaps is not None:
            weights = weights[np.nonzero(outcome.kept)[0]]
        return pt.shape_padright(weights, term.ndim - 1)

    def log_posterior(self) -> Any:
        """On the unconstrained scale, for a sampler. A row left out bounds no parameter."""
        transforms = self.problem.graph.rvs_to_transforms
        jacobians = [
            transforms[rv].log_jac_det(self._values[rv], *rv.owner.inputs).sum()
            for rv in self.problem.free
            if transforms[rv] is not None
        ]
        rows = [x if w is None else pt.switch(w > 0, w * x, 0) for x, w in self._rows]
        jacobians = self._on_inputs(self._in_values(jacobians)) if jacobians else []
        return pt.add(self.log_prior, *(each.sum() for each in rows), *jacobians)

    @cached_property
    def _differentiated(self) -> list[Any]:
        """Minus the log likelihood and its gradients, then the same for the prior."""
        fit = pt.add(*((x if w is None else w * x).sum() for x, w in self._rows), np.float64(0))
        outputs = []
        for term in (fit, self.log_prior):
            slopes = pytensor.grad(-term, self.parameters, disconnected_inputs="ignore")
            outputs += [-term, *slopes]
        return list(rewritten(outputs, "canonicalize", "stabilize"))

    def _lower(self, graphs: list[Any], shapes: Mapping[str, tuple[int, ...]]) -> Any:
        slots = {x: placeholder(x.type.shape, MEMBER) for x in self.parameters}
        slots |= {var: placeholder(shapes[name], MEMBER) for name, var in self.inputs.items()}
        lower = lowering_on(slots, keep_checks=True)
        return list(slots.values()), [lower(each) for each in graphs]

    def _batched(self, slots: list[Expr], outputs: list[Expr]) -> Batched:
        width = max(expr.size for expr in walk([*slots, *outputs]) if expr.varies)
        return Batched(Program(slots, outputs), self.layout, list(self.inputs), width)

    def objective(self, data: Mapping[str, Array]) -> Objective:
        """For data sets shaped like those of ``data``, whose last axis runs over data sets."""
        shapes = {name: data[name].shape[:-1] for name in self.inputs if name != STRENGTH}
        key = tuple(shapes.values())
        if key not in self._objectives:
            try:
                slots, outputs = self._lower(self._differentiated, shapes | {STRENGTH: ()})
            except ShapeMismatchError as error:
                raise ValueError(
                    f"An array does not fit the model: {error}. Make each one that follows the "
                    "rows a `pm.Data`, the outcomes too, and give all new values."
                ) from None
            fit, prior = outputs[: len(outputs) // 2], outputs[len(outputs) // 2 :]
            both = [a + b for a, b in zip(fit, prior, strict=True)]
            self._objectives[key] = Objective(
                self.layout, self._batched(slots, both), self._batched(slots, prior)
            )
        return self._objectives[key]

    def own_data(self) -> Data:
        return {name: x[..., None] for name, x in self.own.items()}

    def training_loss(self, theta: Array, data: Data) -> Array:
        objective = self.objective(data)
        data = with_strength(data, 1)
        return objective(theta, data)[0] - objective(theta, data, prior_only=True)[0]

    @cached_property
    def reported(self) -> tuple[list[str], Batched]:
        """What refits keep: the free variables, and Deterministics that are not predictions."""
        problem, graph = self.problem, self.problem.graph
        n_rows = {each.n_rows for each in problem.outcomes.values()}
        sources = {*graph.basic_RVs, *self._given}
        free_shapes = {models.shape_of(graph, rv) for rv in problem.free}
        derived = [
            var
            for var in graph.deterministics
            if structure.parents([var], sources) <= set(problem.free)
            and ((shape := models.shape_of(graph, var)) in free_shapes or not n_rows & set(shape))
        ]
        variables = [*problem.free, *derived]
        graphs = self._on_inputs(self._in_values(variables))
        batched = self._batched(*self._lower(graphs, {k: x.shape for k, x in self.own.items()}))
        return [var.name for var in variables], batched


def _wide(var: Any) -> str:
    return "float64" if var.dtype.startswith("float") else str(var.dtype)


def _like(value: Any, name: str) -> Any:
    return value.type.clone(shape=(None,) * value.ndim)(name)


def _log_prior(prior: Any, rv: Any) -> Any:
    """The density is built on a stand-in, since ``pm.logp`` may clone what lies behind a value."""
    value = pt.tensor(dtype=rv.dtype, shape=(None,) * rv.ndim)
    plain = rv.values if models.has_dims(rv) else rv
    logp = pm.logp(prior, value, warn_rvs=False) + pt.zeros(
        value.shape[: value.ndim - prior.owner.op.ndim_supp]
    )
    return pytensor.graph.replace.graph_replace(logp, {value: plain})
