"""What the two kinds of fit share: what to run for each task, and what it gave."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.refitting.datasets import DataSets
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.objective import Data

# With this many rows for each parameter, other modes have no weight to speak of.
_AMPLE_ROWS = 10

Result = dict[str, Array]


@dataclass(frozen=True)
class Fits:
    """The refits at one strength, as (parameters, refits, draws). A mode is one draw."""

    theta: Array
    refits: Array
    diagnostics: dict[str, Array] = field(default_factory=dict)
    notes: Sequence[str] = ()


class Fitter(ABC):
    fit: str

    def __init__(self, density: Density, datasets: DataSets) -> None:
        self.density, self.datasets = density, datasets

    @property
    def reference_data(self) -> Data:
        """The model's own rows, or the first data set, since its own outcomes may be stand-ins."""
        own = self.density.own_data()
        return {**own, **self.datasets.take(np.zeros(1, int))} if self.datasets.replaced else own

    @property
    def has_ample_rows(self) -> bool:
        n_values = sum(each.values.size for each in self.density.problem.outcomes.values())
        return n_values >= _AMPLE_ROWS * len(self.density.layout.initial)

    @abstractmethod
    def reference(self, strength: float) -> tuple[Array, Array]:
        """The fit to ``reference_data``, as (parameters, draws), and each parameter's precision."""

    @abstractmethod
    def full_fit(self, strength: float) -> Array:
        """The fit to the model's own data, as (parameters, draws)."""

    @abstractmethod
    def batches(self) -> list[Array]:
        """The refits of each task."""

    @abstractmethod
    def job(self, strengths: Sequence[float]) -> Callable[..., Result]: ...

    @abstractmethod
    def arguments(self, refits: Array, strengths: Sequence[float]) -> tuple[Any, ...]: ...

    @abstractmethod
    def collect(
        self, results: Iterator[Result], strengths: Sequence[float]
    ) -> list[Fits | FitError]:
        """For each strength its refits, or the reason why some have no mode."""
