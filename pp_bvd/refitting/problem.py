"""A model as refitting sees it: its parameters, its outcomes, and perhaps other priors."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import compile as compile_graph
from pytensor.compile.mode import Mode

from pp_bvd.ensembles import from_bambi
from pp_bvd.ensembles.sources import check_model, is_bambi
from pp_bvd.ensembles.traces import listed
from pp_bvd.expressions import Array
from pp_bvd.graphs import models
from pp_bvd.graphs.distributions import with_own_generators
from pp_bvd.refitting import structure
from pp_bvd.refitting.priors import check_replacement, free_variable


@dataclass(frozen=True)
class Outcome:
    rv: Any
    values: Array
    # The whole variable, with NaN where it is missing. PyMC keeps only the rest in ``values``.
    gaps: Array | None

    @property
    def whole(self) -> Array:
        return self.values if self.gaps is None else self.gaps

    @property
    def n_rows(self) -> int:
        return len(self.whole) if self.whole.ndim else 1

    @property
    def kept(self) -> Array:
        """A mask that takes ``values`` out of the whole variable."""
        event = tuple(range(self.whole.ndim - self.values.ndim + 1, self.whole.ndim))
        return np.asarray(~np.isnan(self.whole).any(event))


class Problem:
    """``priors`` replace the model's own, and the log priors of ``scaled`` take a strength."""

    def __init__(
        self, model: Any, priors: Mapping[Any, Any] | None = None, scaled: Iterable[Any] = ()
    ) -> None:
        check_model(model)
        self.model = from_bambi.built(model) if is_bambi(model) else model
        self.graph = graph = self.model.backend.model if is_bambi(model) else model
        self.outcomes = {
            name: _outcome(graph, name, rv) for name, rv in models.outcome_names(graph).items()
        }
        if not self.outcomes:
            raise ValueError(
                "The model has no observed variable. Rows inside a `pm.Potential` cannot be told "
                "apart: write it as a `pm.CustomDist` with `observed=`."
            )
        self.priors = {
            free_variable(graph, name): from_bambi.as_distribution(new)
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

    def prior_of(self, rv: Any) -> Any:
        return self.priors.get(rv, rv)

    @cached_property
    def _non_centred(self) -> dict[Any, set[Any]]:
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
    def learned_scales(self) -> dict[Any, set[Any]]:
        """Each variable that sets the scale of priors, and the variables that have those priors."""
        found = {scale: set(effects) for scale, effects in self._non_centred.items()}
        for rv in self.free:
            for scale in structure.centred_scales(self.prior_of(rv), self.free):
                found.setdefault(scale, set()).add(rv)
        return {rv: found[rv] for rv in self.free if rv in found}

    def centre(self, rv: Any) -> Array:
        """What a prior pulls toward: its location if that is fixed, and otherwise zero."""
        location = structure.location_of(self.prior_of(rv))
        if location is None or structure.parents([location], self.graph.basic_RVs):
            return np.zeros(())
        return models.evaluate(location, {}).astype(float)

    @cached_property
    def initial(self) -> dict[Any, Array]:
        """PyMC's initial point, on the unconstrained scale, for every free variable."""
        graph = self.graph
        with pytensor.config.change_flags(cxx=""):
            values = make_initial_point_expression(
                free_rvs=graph.free_RVs,
                rvs_to_transforms=graph.rvs_to_transforms,
                initval_strategies=graph.rvs_to_initial_values,
                return_transformed=True,
            )
            plain, _ = models.detach(values, {})
            point = compile_graph([], with_own_generators(plain), 0, mode=Mode("py", None))()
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


def _outcome(graph: Any, name: str, rv: Any) -> Outcome:
    models.refuse_minibatches(rv)
    gaps = models.values_with_gaps(graph, rv)
    if models.is_partial(rv) and rv.owner.inputs[0].owner.op.ndim_supp:
        raise ValueError(
            f"Some rows of {name!r} are partly missing, and PyMC scores them together with their "
            "imputed cells. Refit the model on the complete rows."
        )
    return Outcome(rv, np.array(models.observed_values(graph, rv, {})), gaps)
