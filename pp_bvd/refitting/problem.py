"""A model as refitting sees it: its parameters, its outcomes, and perhaps other priors."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import numpy as np
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import find_rng_nodes
from pytensor.graph.basic import Variable

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.graphs.evaluation import Evaluator
from pp_bvd.graphs.rewriting import building
from pp_bvd.model import bambi_models, structure
from pp_bvd.model.variables import detach, evaluate
from pp_bvd.model.view import ModelView
from pp_bvd.refitting.priors import check_replacement, free_variable


class Problem:
    """``priors`` replace the model's own, and the log priors of ``scaled`` take a strength."""

    def __init__(
        self,
        view: ModelView,
        priors: Mapping[str | Variable, object] | None = None,
        scaled: Iterable[str | Variable] = (),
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
            for name, new in (priors or {}).items()
        }
        for rv, new in self.priors.items():
            check_replacement(graph, rv, new)
        self.scaled = [free_variable(graph, name) for name in scaled]
        self.free = structure.needed(graph, self.priors)
        if not self.free:
            raise ValueError("The data depend on no free variable, so there is nothing to refit.")
        if discrete := [rv.name for rv in self.free if not rv.dtype.startswith("float")]:
            raise ValueError(
                f"{listed(discrete)} is discrete, and both kinds of refit need gradients. Sum it "
                "out, with `pm.Mixture` or pymc-extras' `marginalize`."
            )

    def prior_of(self, rv: Variable) -> Variable:
        return self.priors.get(rv, rv)

    @cached_property
    def _non_centred(self) -> dict[Variable, set[Variable]]:
        users = [each.rv for each in self.outcomes.values()] + list(self.graph.potentials)
        locations = (structure.location_of(self.prior_of(rv)) for rv in self.free)
        users += [v for v in locations if v is not None and structure.parents([v], self.free)]
        return structure.non_centred_scales(self.graph, users, self.free)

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

    def centre(self, rv: Variable) -> Array:
        """What a prior pulls toward: its location if that is fixed, and otherwise zero."""
        location = structure.location_of(self.prior_of(rv))
        if location is None or structure.parents([location], self.graph.basic_RVs):
            return np.zeros(())
        return evaluate(location).astype(float)

    @cached_property
    def initial(self) -> dict[Variable, Array]:
        """PyMC's initial point, on the unconstrained scale, for every free variable."""
        graph = self.graph
        with building():
            values = make_initial_point_expression(
                free_rvs=graph.free_RVs,
                rvs_to_transforms=graph.rvs_to_transforms,
                initval_strategies=graph.rvs_to_initial_values,
                return_transformed=True,
            )
            plain, _ = detach(values, ())
            generators = find_rng_nodes(plain)
            evaluator = Evaluator(
                dict(zip(generators, np.random.default_rng(0).spawn(len(generators)), strict=True))
            )
            point = [evaluator(each) for each in plain]
        return {rv: np.asarray(x) for rv, x in zip(graph.free_RVs, point, strict=True)}

    def check_potentials(self, declared: Collection[str]) -> None:
        for potential in self.graph.potentials:
            if potential.name not in declared and structure.may_hold_data(self.graph, potential):
                raise ValueError(
                    f"The Potential {potential.name!r} may hold data, which would stay the same "
                    "in every refit. If it does, write it with `observed=` (`pm.CustomDist`, "
                    "`pm.Censored`), or put the data in `pm.Data` and pass `datasets=`. If it is "
                    f"part of the prior, say so: prior_potentials=[{potential.name!r}]."
                )

    @property
    def notes(self) -> list[str]:
        left_out = [rv.name for rv in self.graph.free_RVs if rv not in self.free]
        if not left_out:
            return []
        return [f"Integrated out, because no observation depends on it: {listed(left_out)}."]
