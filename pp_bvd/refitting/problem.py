"""A model as refitting sees it: its parameters, its outcomes, and perhaps other priors."""

import math
import sys
from collections.abc import Iterable, Mapping
from functools import cache, cached_property

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import find_rng_nodes
from pytensor.graph.basic import Variable

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.families import FAMILIES
from pp_bvd.graphs.evaluation import Evaluator
from pp_bvd.graphs.rewriting import building, constant, is_float, size_of
from pp_bvd.graphs.simplify import Simplifier, input_like
from pp_bvd.model import bambi_models, structure
from pp_bvd.model.families import closed_form_of
from pp_bvd.model.scales import Shapes, non_centred_scales
from pp_bvd.model.variables import detach, evaluate, shape_of
from pp_bvd.model.view import ModelView
from pp_bvd.refitting.priors import check_replacement, free_variable

_CONCAVE_PRIORS = tuple(
    each.rv_type for each in (pm.Flat, pm.Normal, pm.Laplace, pm.MvNormal, pm.ZeroSumNormal)
)


class Problem:
    """``priors`` replace the model's own.

    A path has a setting. It is the strength of the log priors of ``scaled``, or the value at which
    the variable ``held`` is held.
    """

    def __init__(
        self,
        view: ModelView,
        priors: Mapping[str | Variable, object] | None = None,
        scaled: Iterable[str | Variable] = (),
        held: Variable | None = None,
    ) -> None:
        self.view, self.graph, self.outcomes = view, view.graph, view.outcomes
        graph = self.graph
        for name, outcome in self.outcomes.items():
            if outcome.is_masked and outcome.distribution.owner.op.ndim_supp:
                raise ValueError(
                    f"Some rows of {name!r} are partly missing, and PyMC scores them together with "
                    "their imputed cells. Refit the model on the complete rows."
                )
        self.priors = {
            free_variable(graph, name): bambi_models.as_distribution(new)
            for name, new in map(bambi_models.of_scale, (priors or {}).items())
        }
        for rv, new in self.priors.items():
            check_replacement(graph, rv, new)
        self.scaled = [free_variable(graph, name) for name in scaled]
        self.held = held
        self.free = [rv for rv in structure.needed(graph, self.priors) if rv is not held]
        if trees := [rv.name for rv in self.free if _is_bart(rv)]:
            raise ValueError(
                f"{listed(trees)} is a BART variable, which cannot be refitted: only its own "
                "sampler grows its trees. Use `decompose`, `compare` or `diagnose` on its trace."
            )
        if not self.free:
            raise ValueError("The data depend on no free variable, so there is nothing to refit.")
        if discrete := [rv.name for rv in self.free if not rv.dtype.startswith("float")]:
            raise ValueError(
                f"{listed(discrete)} is discrete, and both kinds of refit need gradients. Sum it "
                "out, with `pm.Mixture` or pymc-extras' `marginalize`."
            )

    def prior_of(self, rv: Variable) -> Variable:
        return self.priors.get(rv, rv)

    def _point(self, seed: int) -> dict[Variable, Array]:
        """Arbitrary values that the free variables may take."""
        rng, graph = np.random.default_rng(seed), self.graph
        given = {
            graph.rvs_to_values[rv]: x + rng.uniform(-0.7, 0.7, x.shape) * is_float(rv)
            for rv, x in self.initial.items()
        }
        return {rv: evaluate(x, given) for rv, x in zip(self._inputs, self._in_values, strict=True)}

    @cached_property
    def _inputs(self) -> list[Variable]:
        return [*self.free, *([] if self.held is None else [self.held])]

    @cached_property
    def _in_values(self) -> list[Variable]:
        return list(self.graph.replace_rvs_by_values(self._inputs))

    @cached_property
    @building()
    def _shapes(self) -> tuple[Shapes, dict[Variable, Variable], list[Variable]]:
        """Of all that the free variables feed; each one's input there; and the outcomes'
        parameters.
        """
        graph = self.graph
        users = [
            x
            for each in self.outcomes.values()
            for x in structure.parameters_of(each.distribution, graph)
        ]
        count = len(users)
        locations = (structure.location_of(self.prior_of(rv)) for rv in self.free)
        users += [
            x
            for x in (*graph.potentials, *locations)
            if x is not None and structure.parents([x], self.free)
        ]
        copies, tensors = detach(users, [*self._inputs, *graph.observed_RVs])
        example = {rv: np.ones(shape_of(rv), rv.dtype) for rv in self._inputs}
        inputs = {rv: input_like(x) for rv, x in example.items()}
        given = {tensors[rv]: x for rv, x in inputs.items()}
        given |= {tensors[each.rv]: constant(each.values) for each in self.outcomes.values()}
        outputs = Simplifier(given, {inputs[rv]: x for rv, x in example.items()})(copies)
        return Shapes(outputs, [inputs[rv] for rv in self.free]), inputs, outputs[:count]

    @cached_property
    @building()
    def _non_centred(self) -> dict[Variable, set[Variable]]:
        shapes, inputs, _ = self._shapes
        points = cache(
            lambda: [{inputs[rv]: x for rv, x in self._point(k).items()} for k in (0, 1)]
        )
        own = {var: rv for rv, var in inputs.items()}
        return {own[s]: {own[x] for x in z} for s, z in non_centred_scales(shapes, points).items()}

    @cached_property
    def has_one_mode(self) -> bool:
        """Whether it is a generalised linear model under priors that add no second mode."""
        shapes, _, parameters = self._shapes
        families = (closed_form_of(each.distribution) for each in self.outcomes.values())
        priors = (self.prior_of(rv) for rv in self.free)
        return (
            not self.graph.potentials
            and all(name and FAMILIES[name].is_concave for name in families)
            and all(map(shapes.is_linear_or_its_link, parameters))
            and all(size_of(x) == 1 or isinstance(x.owner.op, _CONCAVE_PRIORS) for x in priors)
        )

    @cached_property
    def n_predictions(self) -> int:
        """How many numbers the likelihood reads. The data can settle no more parameters."""
        return sum(math.prod(shape_of(each)) for each in self._shapes[2])

    @property
    def auxiliary(self) -> set[str]:
        """The variables that are no coefficients: bounded ones, and effects before their scale."""
        bounded = (rv for rv in self.free if not structure.is_real(self.graph, rv))
        return {rv.name for rv in set(bounded).union(*self._non_centred.values())}

    @cached_property
    def learned_scales(self) -> dict[Variable, set[Variable]]:
        """Each variable that sets the scale of priors, and the variables that have those priors."""
        found = {scale: set(effects) for scale, effects in self._non_centred.items()}
        for rv in self.free:
            for scale in structure.centred_scales(self.prior_of(rv), self.free):
                found.setdefault(scale, set()).add(rv)
        return {rv: found[rv] for rv in self.free if rv in found}

    @cached_property
    def centres(self) -> dict[str, Array]:
        return {rv.name: self.centre(rv) for rv in self.free}

    def centre(self, rv: Variable) -> Array:
        """What a prior pulls toward: its location if that is fixed, and otherwise zero."""
        location = structure.location_of(self.prior_of(rv))
        if location is None or structure.parents([location], self.graph.basic_RVs):
            return np.zeros(())
        return evaluate(location).astype(float)

    @cached_property
    def initial(self) -> dict[Variable, Array]:
        """PyMC's initial point, on the unconstrained scale, for every free variable."""
        return self._starts(self.graph.rvs_to_initial_values, 1)[0]

    def prior_draws(self, count: int) -> Array:
        """As (parameters, draws), on the unconstrained scale. Improper priors give some noise."""
        flat = [rv for rv in self.graph.free_RVs if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)]
        strategies = {rv: "support_point" if rv in flat else "prior" for rv in self.graph.free_RVs}
        try:
            draws = self._starts(strategies, count)
        except NotImplementedError, ValueError:
            draws, flat = [self.initial] * count, self.free
        rng = np.random.default_rng(0)
        noisy = (
            [x[rv] + (rv in flat) * rng.normal(0, 2, x[rv].shape) for rv in self.free]
            for x in draws
        )
        return np.array([np.concatenate(each, None) for each in noisy]).T

    @building()
    def _starts(
        self, strategies: Mapping[Variable, object], count: int
    ) -> list[dict[Variable, Array]]:
        graph, rng = self.graph, np.random.default_rng(0)
        values = make_initial_point_expression(
            free_rvs=graph.free_RVs,
            rvs_to_transforms=graph.rvs_to_transforms,
            initval_strategies=strategies,
            return_transformed=True,
        )
        plain, _ = detach(values, ())
        generators = find_rng_nodes(plain)
        starts = []
        for _ in range(count):
            evaluator = Evaluator(dict(zip(generators, rng.spawn(len(generators)), strict=True)))
            starts.append(
                {rv: np.asarray(evaluator(x)) for rv, x in zip(graph.free_RVs, plain, strict=True)}
            )
        return starts

    @property
    def notes(self) -> list[str]:
        left_out = [rv.name for rv in self.graph.free_RVs if rv not in (*self.free, self.held)]
        if not left_out:
            return []
        return [f"Integrated out, because no observation depends on it: {listed(left_out)}."]


def _is_bart(rv: Variable) -> bool:
    bart = sys.modules.get("pymc_bart.bart")
    return bart is not None and isinstance(rv.owner.op, bart.BARTRV)
