"""What the two kinds of fit share: what to run for each task, and what it gave."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from pp_bvd.arrays import Array
from pp_bvd.io.store import Store
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.designs.design import Design
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.objective import Data
from pp_bvd.workers import Workers, progress, run_tasks

type Result = dict[str, Array]


@dataclass(frozen=True)
class Fits:
    """The refits at one strength, as (parameters, refits, draws). A mode is one draw."""

    theta: Array
    refits: Array
    diagnostics: dict[str, Array] = field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Tasks:
    """How to fit a design: a job, the refits of each task, and the job's arguments for those."""

    job: Callable[..., Result]
    batches: list[Array]
    arguments: Callable[[Array], tuple[object, ...]]


class Fitter(ABC):
    """``reference_data`` are the model's own rows, or the first data set if those replace them."""

    fit: str

    def __init__(self, density: Density, reference_data: Data) -> None:
        self.density, self.reference_data = density, reference_data

    @abstractmethod
    def reference(self, strength: float) -> tuple[Array, Array]:
        """The fit to ``reference_data``, as (parameters, draws), and each parameter's precision."""

    @abstractmethod
    def tasks(self, design: Design, strengths: Sequence[float]) -> Tasks: ...

    @abstractmethod
    def collect(
        self, design: Design, results: Iterator[Result], strengths: Sequence[float]
    ) -> list[Fits | FitError]:
        """For each strength its refits, or the reason why some have no mode."""

    def refit(
        self,
        design: Design,
        strengths: Sequence[float] = (1.0,),
        workers: Workers | None = None,
        store: tuple[Store, str] | None = None,
    ) -> list[Fits | FitError]:
        """The strongest prior must come first. ``store`` comes with a name for the files."""
        with closing(
            _results(self.tasks(design, strengths), workers or Workers(), store)
        ) as results:
            return self.collect(design, results, strengths)


def _results(tasks: Tasks, workers: Workers, store: tuple[Store, str] | None) -> Generator[Result]:
    """Each task's result in order, from the store if it is there."""
    names = [f"{store and store[1]}_from{refits[0]}" for refits in tasks.batches]
    stored = [store[0].load(name) if store else None for name in names]
    todo = [task for task, result in enumerate(stored) if result is None]

    def keep(position: int, result: Result) -> None:
        if store:
            store[0].save(names[todo[position]], result)

    arguments = (tasks.arguments(tasks.batches[task]) for task in todo)
    with closing(run_tasks(tasks.job, arguments, len(todo), workers.executor, keep)) as fresh:
        shown = progress(fresh, len(todo), "Refitting", workers.progressbar)
        with closing(shown):
            yield from (next(shown) if result is None else result for result in stored)


def succeeded(result: Fits | FitError) -> Fits:
    if isinstance(result, FitError):
        raise result
    return result
