"""Choose what is sound for some models, and refit them all on the same data sets."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from pp_bvd.arguments import listed
from pp_bvd.io.store import Store
from pp_bvd.refitting.datasets import DataSets, Simulated
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.errors import FitError, RoughError
from pp_bvd.refitting.fitters import Fits, Fitter, Result
from pp_bvd.refitting.map_fitter import MapFitter
from pp_bvd.refitting.options import Options
from pp_bvd.refitting.problem import Problem
from pp_bvd.refitting.resampling import Resampled
from pp_bvd.refitting.supplied import Supplied
from pp_bvd.workers import fast_arithmetic, progress, run_tasks

# A row's variance over m members is short by 1/m. These counts leave each row over 34 of them.
_MAP_COUNT, _NUTS_COUNTS = 200, {"bootstrap": 100, "halves": 72, "simulated": 50}
_MOST_VALUES, _MOST_CELLS = 2**29, 2**32


class Run:
    """``source`` is the model whose variables a truth names. By default it is the first."""

    def __init__(
        self, problems: Sequence[Problem], options: Options, source: Problem | None = None
    ) -> None:
        self.options, self._problems, self.source = options, problems, source or problems[0]
        self._store = None if options.store is None else Store(options.store)
        self._seed = self._choose_seed()
        self.notes: list[str] = []
        held = {each.name for problem in problems for each in problem.graph.potentials}
        if unknown := set(options.prior_potentials) - held:
            raise ValueError(f"`prior_potentials` names {listed(unknown)}, which is no Potential.")
        if options.datasets is None:
            for problem in problems:
                problem.check_potentials(options.prior_potentials)
            if potentials := sorted(held):
                self.notes.append(
                    f"Potentials are taken as part of the prior: {listed(potentials)}."
                )
        scales = list({rv.name: 0 for problem in problems for rv in problem.learned_scales})
        self._resample = options.resample or ("halves" if scales else "bootstrap")
        self._prepare(options.fit or ("nuts" if scales else "map"))
        if scales:
            self.notes.append(self._about_scales(scales))
        elif options.fit is None and any(map(_is_rough, self.fitters)):
            self.notes.append(
                "Each refit is a posterior from NUTS: the density is too rough to check a mode."
            )
            self._prepare("nuts")
        elif options.sample_kwargs and self.fit == "map":
            self.notes.append('`sample_kwargs` were not used: they are for fit="nuts".')
        self.notes += self.datasets.notes

    def _choose_seed(self) -> int:
        seed = self.options.random_seed
        if seed is None and self._store and self._store.seed is not None:
            return self._store.seed
        return int(np.random.default_rng(seed).integers(2**62))

    def _prepare(self, fit: str) -> None:
        self.fit = fit
        self.datasets = self._datasets(fit)
        self.fitters = [self._fitter(self._density(problem)) for problem in self._problems]

    def _density(self, problem: Problem) -> Density:
        if not isinstance(self.datasets, Supplied):
            return Density(problem, self.datasets.replaced)
        # Each model must have the arrays that the data sets name.
        Supplied(problem, self.options.datasets[:1])
        density = Density(problem, self.datasets.replaced)
        self.datasets.check_fit(density)
        return density

    def _fitter(self, density: Density) -> Fitter:
        if self.fit == "map":
            return MapFitter(density, self.datasets)
        from pp_bvd.refitting.nuts_fitter import NutsFitter

        return NutsFitter(density, self.datasets, self.options.sample_kwargs, self._seed)

    def _datasets(self, fit: str) -> DataSets:
        options, first = self.options, self._problems[0]
        kind = self._resample if options.simulate_from is None else "simulated"
        count = int(options.n or (_MAP_COUNT if fit == "map" else _NUTS_COUNTS[kind]))
        self._check_size(count)
        if options.datasets is not None:
            return Supplied(first, options.datasets)
        if options.simulate_from is not None:
            return Simulated(self.source, options.simulate_from, count, self._seed)
        return Resampled(first, kind, options.groups, options.block_length, count, self._seed)

    def _about_scales(self, scales: list[str]) -> str:
        sound, unsound = [], []
        if self.fit == "nuts":
            sound.append("each refit is a posterior from NUTS, since the joint mode is of no use")
        else:
            unsound.append('its joint mode misjudges that scale, unlike fit="nuts"')
        if self.datasets.kind == "halves":
            sound.append(
                "rows are halved, since repeated rows would inflate that scale (which "
                "about doubles the variance within a refit)"
            )
        elif self.datasets.kind == "bootstrap":
            unsound.append('repeated rows inflate that scale, unlike resample="halves"')
        start = f"The model learns a prior scale ({listed(scales)}): "
        if unsound:
            warnings.warn(start + "; ".join(unsound) + ".", stacklevel=4)
        return start + "; ".join(sound + unsound) + "."

    def _claim(self, strengths: Sequence[float]) -> None:
        """A model and its data are known by the density's value at one arbitrary point."""
        assert self._store
        probe = [float(each) for each in strengths]
        for fitter in self.fitters:
            density, rng = fitter.density, np.random.default_rng(0)
            data = {**density.own_data(), **self.datasets.take(np.zeros(1, int))}
            theta = density.layout.initial[:, None] + rng.normal(
                0, 0.01, (len(density.layout.initial), 1)
            )
            with fast_arithmetic():
                for each in (density.own_data(), data):
                    value, gradient = density.objective(each)(theta, each)
                    probe += [
                        float(value[0]),
                        float(np.abs(gradient[:, 0]) @ rng.random(len(theta))),
                    ]
        settings = {
            "seed": self._seed,
            "fit": self.fit,
            "kind of data sets": self.datasets.kind,
            "n": self.datasets.count,
            "sample_kwargs": self.options.sample_kwargs or {},
            "list of variables": [each.density.layout.names for each in self.fitters],
            "data": self.datasets.record.attrs["digest"],
        }
        self._store.claim(settings, probe)

    def refit_all(self, strengths: Sequence[float] = (1.0,)) -> Iterator[list[Fits | FitError]]:
        """For each model, its refits at each strength. The strongest must come first."""
        self._check_size(len(strengths) * self.datasets.count)
        if self._store:
            self._claim(strengths)
        for k, fitter in enumerate(self.fitters):
            with closing(self._results(k, fitter, strengths)) as results:
                fits = fitter.collect(results, strengths)
            yield fits

    def _check_size(self, count: int) -> None:
        """Of ``count`` fits of each model."""
        asked, draws = self.options.sample_kwargs or {}, 1
        if self.fit == "nuts":
            from pp_bvd.refitting.nuts import settings_of

            draws = settings_of(asked)["chains"] * settings_of(asked)["draws"]
        for problem in self._problems:
            values = count * draws * sum(problem.initial[rv].size for rv in problem.free)
            cells = count * max(each.n_rows for each in problem.outcomes.values())
            if values > _MOST_VALUES or cells > _MOST_CELLS:
                raise MemoryError(
                    f"{count:,} fits would hold {values * 8 / 2**30:.1f} GiB of parameters and "
                    f"visit {cells:,} rows. The limits are {_MOST_VALUES * 8 // 2**30} GiB and "
                    f"{_MOST_CELLS:,} rows. Use a smaller `n`, or fewer draws."
                )

    def _results(self, k: int, fitter: Fitter, strengths: Sequence[float]) -> Any:
        """Each task's result in order, from the store if it is there."""
        store, batches = self._store, fitter.batches()
        names = [f"model{k}_from{refits[0]}" for refits in batches]
        stored = [store.load(name) if store else None for name in names]
        todo = [task for task, result in enumerate(stored) if result is None]

        def keep(position: int, result: Result) -> None:
            if store:
                store.save(names[todo[position]], result)

        job = fitter.job(strengths)
        tasks = (fitter.arguments(batches[task], strengths) for task in todo)
        with closing(run_tasks(job, tasks, len(todo), self.options.executor, keep)) as fresh:
            shown = progress(fresh, len(todo), "Refitting", self.options.progressbar)
            with closing(shown):
                yield from (next(shown) if result is None else result for result in stored)


def _is_rough(fitter: Fitter) -> bool:
    """Other failures are left to the caller, who may want other strengths."""
    try:
        fitter.reference(1.0)
    except FitError as error:
        return isinstance(error, RoughError)
    return False
