"""What a trace offers as evidence, and the test that any guess has to pass."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from pp_bvd.arrays import Array, Axes, Params
from pp_bvd.arrays.averages import uniform
from pp_bvd.arrays.readers import Reader
from pp_bvd.families.agreement import disagreement
from pp_bvd.families.family import Family
from pp_bvd.families.likelihood import Likelihood
from pp_bvd.io.traces import group
from pp_bvd.sources.ensemble import Observations
from pp_bvd.sources.from_params import Recipe
from pp_bvd.sources.request import Request
from pp_bvd.sources.stored import own_dims, read, read_by_row, rounding

_PROBE_ROWS = 48
_SMALL_VECTOR = 4


@dataclass(frozen=True, eq=False)
class Guess:
    family: str
    given: dict[str, Reader]
    description: str
    mirrored: bool = False


class Evidence:
    def __init__(self, tree: xr.DataTree, observations: Observations, request: Request) -> None:
        assert observations.targets is not None and observations.stored is not None
        self.tree, self.observations = tree, observations
        self._request = request
        self.stored, self.targets = observations.stored, observations.targets
        self.posterior = group(tree, "posterior")
        self.n_rows, self.n_members = observations.rows.count, observations.draws.count
        self.y = self.at(self.targets, np.arange(self.n_rows))[..., 0]
        self.counts = bool(((self.y >= 0) & (self.y % 1 == 0)).all())
        drawn = [each for each in self.posterior.data_vars.values() if each.dtype.kind == "f"]
        self.rounding = max(observations.rounding, min(map(rounding, drawn), default=0))
        # The rows are spread over the outcomes' range, so that both zeros and large counts show.
        order = np.argsort(self.y.reshape(-1, self.n_rows)[0], kind="stable")
        self.probe = np.unique(order[np.linspace(0, self.n_rows - 1, _PROBE_ROWS).astype(int)])
        self.logp = self.at(self.stored, self.probe).astype(float)
        if (broken := np.isnan(self.logp).any(1)).any():
            if broken.all():
                raise ValueError(
                    f"The log-likelihood is NaN for {observations.rows.names(self.probe)}."
                )
            self.probe, self.logp = self.probe[~broken], self.logp[~broken]
        self._variables: dict[int, dict[str, Reader]] = {}
        self._likelihoods: dict[Guess, Likelihood] = {}

    def at(self, reader: Reader, rows: Array) -> Array:
        """Values as (..., rows, members). There is one column if members agree."""
        with np.errstate(all="ignore"):
            values = reader(rows)
        return np.broadcast_to(values[..., 0, :], (*reader.shape, len(rows), values.shape[-1]))

    @cached_property
    def _arrays(self) -> dict[str, xr.DataArray]:
        outcome = (self.observations.var_name, f"{self.observations.var_name}_observed")
        groups = (
            group(self.tree, name) for name in ("observed_data", "constant_data", "posterior")
        )
        return {
            str(name): array
            for dataset in groups
            for name, array in dataset.data_vars.items()
            if array.dtype.kind in "iuf" and name not in outcome
        }

    def variables(self, core_ndim: int = 0) -> dict[str, Reader]:
        """The trace's variables that could be a parameter with this many dimensions for a row."""
        if core_ndim in self._variables:
            return self._variables[core_ndim]
        draws, found = self.observations.draws, self._variables.setdefault(core_ndim, {})
        for name, array in self._arrays.items():
            try:
                found[name] = read_by_row(array, draws, self.observations.rows, core_ndim)
            except ValueError:
                dims = own_dims(array, draws)
                if not core_ndim and len(dims) == 1 and array.sizes[dims[0]] <= _SMALL_VECTOR:
                    for k in range(array.sizes[dims[0]]):
                        found[f"{name}[{k}]"] = read(array, draws, {dims[0]: np.array([k])})
        return found

    def by_row(self) -> dict[str, Reader]:
        return {k: v for k, v in self.variables().items() if v.varies == Axes.ROW | Axes.MEMBER}

    def likelihood(self, guess: Guess) -> Likelihood:
        if guess not in self._likelihoods:
            made = Recipe(guess.family).likelihood(guess.given, self.observations, self._request)
            self._likelihoods[guess] = made
        return self._likelihoods[guess]

    def _params(self, guess: Guess, lines: slice = slice(None)) -> tuple[Family, Params]:
        likelihood = self.likelihood(guess)
        with np.errstate(all="ignore"):
            return likelihood.family, likelihood(self.probe[lines])

    def reproduces(self, guess: Guess) -> bool:
        """On one probe row, and then on all. The decomposition itself checks the rest."""
        return all(self._agrees(guess, lines) for lines in (slice(1), slice(None)))

    def _agrees(self, guess: Guess, lines: slice) -> bool:
        try:
            family, params = self._params(guess, lines)
            y, stored = self.y[..., self.probe[lines], None, None], self.logp[lines, None]
            with np.errstate(all="ignore"):
                wrong = disagreement(
                    family.logp(params, y), stored, family, params, y, self.rounding
                )
        except ValueError, IndexError:
            return False
        return not wrong.any()

    def same_answer(self, first: Guess, second: Guess) -> bool:
        """Two guesses may be one distribution under two names."""
        variances = []
        for guess in (first, second):
            family, params = self._params(guess)
            few = [each[..., :64] for each in params]
            with np.errstate(all="ignore"):
                variances.append(family.pool(few, uniform(min(self.n_members, 64))).variance)
        return np.allclose(variances[0], variances[1], 1e-4 + 1e3 * self.rounding, 1e-12)
