"""Choose what is sound for some models, and set them up to be refit on the same data sets."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from pp_bvd.arguments import listed, warn
from pp_bvd.arrays import Seed
from pp_bvd.io.store import Store
from pp_bvd.model.rows import has_effects_within
from pp_bvd.model.view import ModelView
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.designs.design import Design
from pp_bvd.refitting.designs.folds import folds_of
from pp_bvd.refitting.designs.resampled import Resampled
from pp_bvd.refitting.designs.simulated import Simulated
from pp_bvd.refitting.designs.supplied import Supplied
from pp_bvd.refitting.designs.units import Units
from pp_bvd.refitting.errors import FitError, RoughError
from pp_bvd.refitting.fitters import Fits, Fitter
from pp_bvd.refitting.map_fitter import MapFitter
from pp_bvd.refitting.options import Options
from pp_bvd.refitting.problem import Problem

# A row's variance over m members is short by 1/m. These counts leave each row over 34 of them.
_MAP_COUNT, _NUTS_COUNTS = 200, {"bootstrap": 100, "halves": 72, "simulated": 50}
_MOST_VALUES, _MOST_CELLS = 2**29, 2**32
# Each of many refits needs few draws. One posterior that is reweighted needs more.
FOR_MANY = {"draws": 250, "tune": 400, "chains": 2}
FOR_ONE = {"draws": 1000, "tune": 500, "chains": 2}


@dataclass(frozen=True)
class Job:
    """Some models, and how they are to be refit."""

    problems: Sequence[Problem]
    options: Options
    # The model whose variables a truth names. By default it is the first.
    source: Problem | None = None
    # The sampler's settings, where the user gives none.
    sampling: Mapping[str, int] = field(default_factory=FOR_MANY.copy)
    # What is left out as a whole, if the options do not say it.
    units: Units | None = None
    # Whether the fits will be ranked by their loss on what they left out.
    ranks: bool = False

    def run[T](self, work: Callable[[Run], T]) -> T:
        """By modes where those are known to be sound and can be found, and otherwise by NUTS."""
        options = self.options
        _check_potentials(self.problems, options)
        store = None if options.store is None else Store(options.store)
        seed = store.seed if store and options.random_seed is None else None
        seed = (
            int(np.random.default_rng(options.random_seed).integers(2**62))
            if seed is None
            else seed
        )
        run = Run(
            self,
            options.fit or ("nuts" if self.scales or self.lacks_effects else "map"),
            seed,
            store,
        )
        try:
            return work(run)
        except RoughError:
            if options.fit or run.fit != "map":
                raise
        return work(Run(self, "nuts", seed, store and run.fallback_store(), rough=True))

    @cached_property
    def lacks_effects(self) -> bool:
        """Whether the groups that are left out have effects of their own, which a mode zeroes."""
        options, first = self.options, self.problems[0]
        if not self.ranks or options.groups is None:
            return False
        groups = Units.of(first.view, options.paired, options.groups).clusters
        assert groups is not None
        outcomes = ((each.view, x) for each in self.problems for x in each.outcomes.values())
        return any(has_effects_within(*each, groups) for each in outcomes)

    @cached_property
    def scales(self) -> list[str]:
        """The prior scales that the models learn."""
        return list(dict.fromkeys(rv.name for each in self.problems for rv in each.learned_scales))


@dataclass(frozen=True)
class Run:
    """A job with its kind of fit. It prepares its parts when they are first asked for."""

    job: Job
    fit: str
    seed: int
    store: Store | None = None
    # Whether NUTS stands in for modes that could not be checked.
    rough: bool = False

    @property
    def source(self) -> Problem:
        return self.job.source or self.job.problems[0]

    @cached_property
    def units(self) -> Units:
        options = self.job.options
        return self.job.units or Units.of(
            self.job.problems[0].view, options.paired, options.groups, options.block_length
        )

    @cached_property
    def design(self) -> Design:
        """The data sets that the options ask for."""
        options, first = self.job.options, self.job.problems[0]
        if options.folds is not None:
            return folds_of(first.view, self.units, options.folds, self.seed, self.check_size)
        if options.datasets is not None:
            self.check_size(options.n or 0)
            return Supplied(first, list(options.datasets))
        if options.simulate_from is None:
            return self.resamples()
        return Simulated(self.source, options.simulate_from, self._count("simulated"), self.seed)

    def resamples(self) -> Resampled:
        kind = self.job.options.resample or ("halves" if self.job.scales else "bootstrap")
        return Resampled(kind, self.units, self._count(kind), self.seed)

    def _count(self, kind: str) -> int:
        count = int(self.job.options.n or (_MAP_COUNT if self.fit == "map" else _NUTS_COUNTS[kind]))
        self.check_size(count)
        return count

    @cached_property
    def fitters(self) -> Sequence[Fitter]:
        densities = [self._density(problem) for problem in self.job.problems]
        first = self.design.take(np.zeros(1, int)) if self.job.options.replaces_data else {}
        data = [{**each.own_data(), **first} for each in densities]
        if self.fit == "map":
            return list(map(MapFitter, densities, data, strict=True))
        from pp_bvd.refitting.nuts_fitter import NutsFitter

        return NutsFitter.for_all(densities, data, self._sampling, self.seed)

    @property
    def _sampling(self) -> dict[str, Any]:
        from pp_bvd.refitting.nuts import settings_of

        return settings_of(self.job.options.sample_kwargs, self.job.sampling)

    def _density(self, problem: Problem) -> Density:
        if not self.job.options.replaces_data:
            return Density(problem, row_sets=self.sets_of(problem))
        density = Density(problem, self.design.replaced)
        if isinstance(self.design, Supplied):
            # Each model must have the arrays that the data sets name.
            Supplied(problem, list(self.job.options.datasets or ())[:1])
            self.design.check_fit(density)
        return density

    def sets_of(self, problem: Problem) -> dict[str, int]:
        """A model's only outcome may have another name than the first model's."""
        return dict.fromkeys(problem.outcomes, 0) if len(problem.outcomes) == 1 else self.units.sets

    def refit(
        self, model: int, design: Design, strengths: Sequence[float] = (1.0,), name: str = "model"
    ) -> list[Fits | FitError]:
        """For one of the models, its refits at each strength. ``name`` marks their files."""
        self.check_size(len(strengths) * design.count)
        store = (self.store, f"{name}{model}") if self.store else None
        return self.fitters[model].refit(design, strengths, self.job.options.workers, store)

    def check_size(self, count: int) -> None:
        """Of ``count`` fits of each model."""
        draws = 1 if self.fit == "map" else self._sampling["chains"] * self._sampling["draws"]
        for problem in self.job.problems:
            _check_size(problem, count, draws, "Use a smaller `n`, or fewer folds or draws.")

    def claim(self, design: Design, strengths: Sequence[float] = (1.0,)) -> None:
        """Start the store for this design, or make sure that it is this run's."""
        if self.store is None:
            return
        probe = [float(each) for each in strengths]
        for density in (each.density for each in self.fitters):
            rng, own = np.random.default_rng(0), density.own_data()
            theta = density.layout.initial[:, None] + rng.normal(
                0, 0.01, (len(density.layout.initial), 1)
            )
            for data in (own, {**own, **design.take(np.zeros(1, int))}):
                value, gradient = density.objective(data)(theta, data)
                probe += [float(value[0]), float(np.abs(gradient[:, 0]) @ rng.random(len(theta)))]
        settings = {
            "seed": self.seed,
            "fit": self.fit,
            "kind of data sets": design.kind,
            "n": design.count,
            "sample_kwargs": self.job.options.sample_kwargs or {},
            "list of variables": [each.density.layout.names for each in self.fitters],
            "data": design.record.attrs["digest"],
        }
        libraries = ", ".join(f"{name} {version(name)}" for name in ("pp_bvd", "pymc", "pytensor"))
        graphs = " ".join(each.density.fingerprint() for each in self.fitters)
        self.store.claim(settings, probe, {libraries: graphs})

    def fallback_store(self) -> Store | None:
        """If the modes have claimed the folder, the posteriors get one inside it."""
        return self.store and (self.store.within("nuts") if self.store.fit == "map" else self.store)

    def notes(self, design: Design | None) -> list[str]:
        """What a reader should know of this run, on that design or on all rows."""
        options, notes = self.job.options, []
        if options.prior_potentials and options.datasets is None:
            notes.append(
                "Potentials are taken as part of the prior: "
                f"{listed(sorted(options.prior_potentials))}."
            )
        if self.job.scales:
            notes.append(self._about_scales(design.kind if design else ""))
        elif self.job.lacks_effects:
            notes.append(
                "A mode takes a new group's effects for zero, which favours tight priors. "
                + ('fit="nuts" does not.' if self.fit == "map" else "So each fit is a posterior.")
            )
        elif self.rough:
            notes.append(
                "Each fit is a posterior from NUTS: the density is too rough to check a mode."
            )
        elif options.sample_kwargs and self.fit == "map":
            notes.append('`sample_kwargs` were not used: they are for fit="nuts".')
        return [*notes, *(design.notes if design else ())]

    def _about_scales(self, kind: str) -> str:
        sound, unsound = [], []
        if self.fit == "nuts":
            sound.append("each fit is a posterior from NUTS, since the joint mode is of no use")
        else:
            unsound.append('its joint mode misjudges that scale, unlike fit="nuts"')
        if kind == "halves":
            sound.append(
                "rows are halved, since repeated rows would inflate that scale (which "
                "about doubles the variance within a refit)"
            )
        elif kind == "bootstrap":
            unsound.append('repeated rows inflate that scale, unlike resample="halves"')
        start = f"The model learns a prior scale ({listed(self.job.scales)}): "
        if unsound:
            warn(start + "; ".join(unsound) + ".")
        return start + "; ".join(sound + unsound) + "."


def _check_size(problem: Problem, count: int, draws: int, advice: str) -> None:
    values = count * draws * sum(problem.initial[rv].size for rv in problem.free)
    cells = count * max(each.n_rows for each in problem.outcomes.values())
    if values > _MOST_VALUES or cells > _MOST_CELLS:
        raise MemoryError(
            f"{count:,} fits would hold {math.ceil(values * 80 / 2**30) / 10:,} GiB of parameters "
            f"and visit {cells:,} rows. The limits are {_MOST_VALUES * 8 // 2**30} GiB and "
            f"{_MOST_CELLS:,} rows. {advice}"
        )


def _check_potentials(problems: Sequence[Problem], options: Options) -> None:
    held = {each.name for problem in problems for each in problem.graph.potentials}
    if unknown := set(options.prior_potentials) - held:
        raise ValueError(f"`prior_potentials` names {listed(unknown)}, which is no Potential.")
    if options.datasets is None and (undeclared := sorted(held - set(options.prior_potentials))):
        raise ValueError(
            f"The Potential {listed(undeclared)} may hold data, which would stay the same in every "
            "refit. If it does, write it with `observed=` (`pm.CustomDist`, `pm.Censored`), or put "
            "the data in `pm.Data` and pass `datasets=`. If it is part of the prior, say so: "
            f"prior_potentials={undeclared}."
        )


def sampler_for(view: ModelView, seed: Seed, count: int) -> Fitter:
    """NUTS on a model as it is written, for ``count`` refits that leave out some of its terms."""
    from pp_bvd.refitting.nuts import settings_of
    from pp_bvd.refitting.nuts_fitter import NutsFitter

    problem = Problem(view)
    # Each draw is held twice: as it is sampled, and under the model's names.
    _check_size(
        problem, count, 2 * FOR_ONE["chains"] * FOR_ONE["draws"], "Test on `new_data=` instead."
    )
    density = Density(problem, row_sets={name: k for k, name in enumerate(view.outcomes)})
    integer = int(np.random.default_rng(seed).integers(2**62))
    return NutsFitter.for_all([density], [density.own_data()], settings_of(None, FOR_ONE), integer)[
        0
    ]
