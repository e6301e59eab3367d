"""The arguments of ``refit``, checked before any work is done."""

from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, Self

import numpy as np

from pp_bvd.arguments import listed, one_of
from pp_bvd.sources.record import RESAMPLED

_MOST_DATASETS = 100_000


@dataclass
class Options:
    n: int | None = None
    fit: str | None = None
    resample: str | None = None
    groups: Any = None
    block_length: int | None = None
    simulate_from: Any = None
    datasets: Any = None
    prior_potentials: Collection[str] = ()
    sample_kwargs: Mapping[str, Any] | None = None
    random_seed: int | np.random.Generator | None = None
    executor: Executor | None = None
    store: Any = None
    progressbar: bool = True

    @classmethod
    def of(cls, n: int | None, given: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        if unknown := given.keys() - known:
            raise TypeError(
                f"{listed(unknown)} is not an option. Those of `refit` are {listed(known, 20)}."
            )
        return cls(n, **given)

    def __post_init__(self) -> None:
        if self.fit is not None:
            self.fit = one_of("fit", self.fit, ("map", "nuts"))
        if self.resample is not None:
            self.resample = one_of("resample", self.resample, RESAMPLED)
        if isinstance(self.prior_potentials, str):
            self.prior_potentials = [self.prior_potentials]
        if self.fit == "map" and self.sample_kwargs:
            raise ValueError('`sample_kwargs` are for fit="nuts", not "map".')
        self._refuse_together("simulate_from", "datasets")
        self._refuse_together("groups", "block_length")
        for source in ("simulate_from", "datasets"):
            for name in ("resample", "groups", "block_length"):
                self._refuse_together(source, name)
        for name, least in (("n", 2), ("block_length", 1)):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int | np.integer) or value < least):
                raise ValueError(f"`{name}` must be an integer of at least {least}, not {value!r}.")
        if self.datasets is not None:
            self._count_datasets()

    def _refuse_together(self, first: str, second: str) -> None:
        if getattr(self, first) is not None and getattr(self, second) is not None:
            raise ValueError(f"Give `{first}` or `{second}`, not both.")

    def _count_datasets(self) -> None:
        if isinstance(self.datasets, Mapping) or not np.iterable(self.datasets):
            raise TypeError("`datasets` must be a list with one dict of values for each refit.")
        self.datasets = list(islice(self.datasets, self.n or _MOST_DATASETS + 1))
        if not self.n and len(self.datasets) > _MOST_DATASETS:
            raise ValueError(
                f"`datasets` has over {_MOST_DATASETS:,} data sets. Say how many: `n`."
            )
        if len(self.datasets) < max(self.n or 2, 2):
            raise ValueError(
                f"`datasets` has {len(self.datasets)} data set(s), and needs {self.n or 2}."
            )
        self.n = len(self.datasets)
