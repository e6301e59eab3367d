"""The arguments of ``refit``, checked before any work is done."""

import os
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, Self

import numpy as np

from pp_bvd.arguments import listed, one_of
from pp_bvd.sources.record import RESAMPLED
from pp_bvd.sources.request import NewData, Truth
from pp_bvd.workers import Workers

_MOST_DATASETS, _MOST_BYTES = 100_000, 2**31
# What `pm.sample` and nutpie call their seed.
SEEDS = ("random_seed", "seed")


@dataclass(kw_only=True)
class Options:
    n: int | None = None
    fit: str | None = None
    resample: str | None = None
    folds: object = None
    groups: object = None
    paired: bool | None = None
    block_length: int | None = None
    simulate_from: Truth | None = None
    datasets: Iterable[NewData] | None = None
    prior_potentials: Collection[str] = ()
    sample_kwargs: Mapping[str, Any] | None = None
    random_seed: int | np.random.Generator | None = None
    executor: Executor | None = None
    store: str | os.PathLike[str] | None = None
    progressbar: bool = True
    compile_kwargs: Mapping[str, object] | None = None

    @classmethod
    def of(cls, n: int | None, given: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        if unknown := given.keys() - known:
            raise TypeError(
                f"{listed(unknown)} is not an option. Those of `refit` are {listed(known, 20)}."
            )
        return cls(n=n, **given)

    def __post_init__(self) -> None:
        if self.fit is not None:
            self.fit = one_of("fit", self.fit, ("map", "nuts"))
        if self.resample is not None:
            self.resample = one_of("resample", self.resample, RESAMPLED)
        if isinstance(self.prior_potentials, str):
            self.prior_potentials = [self.prior_potentials]
        if self.fit == "map" and self.sample_kwargs:
            raise ValueError('`sample_kwargs` are for fit="nuts", not "map".')
        for key, seed in (self.sample_kwargs or {}).items():
            if key in SEEDS and seed is not None:
                if self.random_seed not in (None, seed):
                    raise ValueError(f"Give `random_seed` or sample_kwargs[{key!r}], not both.")
                self.random_seed = seed
        self._refuse_together("simulate_from", "datasets")
        self._refuse_together("groups", "block_length")
        self._refuse_together("folds", "resample")
        if self.paired not in (None, True, False):
            raise TypeError(f"`paired` must be True or False, not {self.paired!r}.")
        for source in ("simulate_from", "datasets"):
            for name in ("resample", "folds", "groups", "block_length", "paired"):
                self._refuse_together(source, name)
        for name, least in (("n", 2), ("block_length", 1)):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int | np.integer) or value < least):
                raise ValueError(f"`{name}` must be an integer of at least {least}, not {value!r}.")
        if self.datasets is not None:
            self._count_datasets()

    @property
    def workers(self) -> Workers:
        return Workers(self.executor, self.progressbar)

    @property
    def replaces_data(self) -> bool:
        """Whether each refit has data of its own, and not weights on the model's rows."""
        return self.simulate_from is not None or self.datasets is not None

    def _refuse_together(self, first: str, second: str) -> None:
        if getattr(self, first) is not None and getattr(self, second) is not None:
            raise ValueError(f"Give `{first}` or `{second}`, not both.")

    def _count_datasets(self) -> None:
        if isinstance(self.datasets, Mapping) or not isinstance(self.datasets, Iterable):
            raise TypeError("`datasets` must be a list with one dict of values for each refit.")
        may_be_endless = not self.n and not isinstance(self.datasets, Collection)
        given, self.datasets, size = islice(self.datasets, self.n or _MOST_DATASETS + 1), [], 0
        for each in given:
            self.datasets.append(each)
            size += _bytes_of(each)
            if may_be_endless and size > _MOST_BYTES:
                raise ValueError("`datasets` has made over 2 GiB, and goes on. Say how many: `n`.")
        if not self.n and len(self.datasets) > _MOST_DATASETS:
            raise ValueError(
                f"`datasets` has over {_MOST_DATASETS:,} data sets. Say how many: `n`."
            )
        if len(self.datasets) < max(self.n or 2, 2):
            raise ValueError(
                f"`datasets` has {len(self.datasets)} data set(s), and needs {self.n or 2}."
            )
        self.n = len(self.datasets)


def _bytes_of(dataset: NewData) -> int:
    columns = dataset.items() if hasattr(dataset, "items") else ()
    return sum(getattr(values, "nbytes", 0) for _, values in columns)
