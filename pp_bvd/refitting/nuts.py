"""A posterior for each data set, from one compilation by nutpie."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import nutpie
import pyarrow
import pymc as pm
import pytensor
from arviz_stats.base import array_stats
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from pp_bvd.expressions import Array
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.objective import Data, with_strength

DEFAULTS = {"draws": 250, "tune": 400, "chains": 2}
_OURS = ("seed", "random_seed", "progress_bar", "progressbar", "cores", "nuts_sampler")
# Each further attempt aims at a higher acceptance rate, and runs this many times as long.
_ATTEMPTS = ((0.0, 1), (0.95, 3), (0.99, 6))
# A run has failed beyond these. R-hat is that of the log density, which switched labels spare.
_MOST_DIVERGENT, _HIGHEST_RHAT = 0.1, 1.2
# PyTensor's configuration is global, and compiling changes it.
_COMPILING = threading.Lock()


def settings_of(sample_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """The user's settings, less those that ``refit`` has arguments for."""
    settings = DEFAULTS | {k: v for k, v in (sample_kwargs or {}).items() if k not in _OURS}
    for name, least in (("draws", 4), ("chains", 1), ("tune", 1)):
        if not isinstance(settings[name], int | np.integer) or settings[name] < least:
            raise ValueError(f"sample_kwargs[{name!r}] must be an integer of at least {least}.")
        settings[name] = int(settings[name])
    return settings


class NutsJob:
    """It compiles on first use, so once in each process."""

    def __init__(self, density: Density, settings: dict[str, Any]) -> None:
        self.settings, self._layout = settings, density.layout
        self._graph = density.log_posterior(), density.parameters, density.inputs, density.own
        self._compiled: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_compiled": None}

    def _compile(self) -> tuple[Any, dict[str, Any]]:
        logp, parameters, inputs, own = self._graph
        used = set(ancestors([logp]))
        shared = {
            key: pytensor.shared(
                own[key].astype(var.dtype), f"pp_bvd_input_{k}", shape=var.type.shape
            )
            for k, (key, var) in enumerate(inputs.items())
            if var in used
        }
        # Fast math rounds differently once Numba's cache is warm, so a seed would not repeat.
        flags = pytensor.config.change_flags(cxx="", numba__fastmath=False)
        with pm.Model(model=None) as bare, flags:
            theta = pm.Flat("theta", shape=len(self._layout.initial))
            ends = np.cumsum(self._layout.sizes)
            pieces = zip(parameters, ends - self._layout.sizes, ends, strict=True)
            replacements = {x: theta[start:end].reshape(x.type.shape) for x, start, end in pieces}
            replacements |= {inputs[key]: var for key, var in shared.items()}
            pm.Potential("logp", graph_replace(logp, replacements, strict=False))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                model = nutpie.compile_pymc_model(
                    bare, initial_points={"theta": self._layout.initial}
                )
        return model, {key: var.name for key, var in shared.items() if var in model.shared_var_keys}

    def __call__(
        self, data: Data, strengths: Sequence[float], seed: Sequence[int]
    ) -> dict[str, Array]:
        """Draws as (strengths, parameters, draws), with diagnostics. Failed runs give NaN."""
        with _COMPILING:
            self._compiled = self._compiled or self._compile()
        model, names = self._compiled
        runs = []
        for strength in strengths:
            values = with_strength(data, strength)
            changed = model.with_data(**{name: values[key][..., 0] for key, name in names.items()})
            runs.append(self._sample(changed, np.random.default_rng(seed)))
        return {name: np.array([run[name] for run in runs]) for name in runs[0]}

    def _sample(self, model: Any, rng: np.random.Generator) -> dict[str, Any]:
        asked = self.settings
        shape = (len(self._layout.initial), asked["chains"] * asked["draws"])
        report = {"theta": np.full(shape, np.nan), "divergences": 0, "r_hat": np.nan}
        for attempt, (target, factor) in enumerate(_ATTEMPTS, 1):
            settings = asked | {
                "draws": asked["draws"] * factor,
                "tune": asked["tune"] * min(factor, 3),
            }
            if target > asked.get("target_accept", 0):
                settings["target_accept"] = target
            try:
                theta, diverging, logp = _run(model, int(rng.integers(2**62)), settings)
            except RuntimeError as error:
                report |= {"attempts": attempt, "failure": str(error).partition("\n")[0]}
                continue
            r_hat = np.nan_to_num(_r_hat(logp), nan=np.inf)
            report |= {"attempts": attempt, "divergences": diverging[:, ::factor].sum()}
            report["r_hat"] = np.max(_r_hat(theta))
            if diverging.mean() <= _MOST_DIVERGENT and r_hat <= _HIGHEST_RHAT:
                return report | {"theta": theta[..., ::factor].reshape(shape), "failure": ""}
            report["failure"] = f"{diverging.mean():.0%} divergences, and R-hat {r_hat:.2f}"
        return report


def _run(model: Any, seed: int, settings: dict[str, Any]) -> tuple[Array, Array, Array]:
    """Draws as (parameters, chains, draws), whether each diverged, and its log density."""
    try:
        # A blocking call would swallow an interrupt, and return the draws so far as if complete.
        sampler = nutpie.sample(
            model,
            seed=seed,
            cores=1,
            progress_bar=False,
            blocking=False,
            return_raw_trace=True,
            **settings,
        )
    except (AttributeError, TypeError) as error:
        raise ValueError(f"nutpie does not take these `sample_kwargs`: {error}") from None
    draws, stats = sampler.wait().get_arrow_trace()

    def column(batches: Any, name: str) -> Array:
        arrays = (pyarrow.array(each.column(name))[-settings["draws"] :] for each in batches)
        flat = [(x.flatten() if hasattr(x, "flatten") else x).to_numpy(False) for x in arrays]
        return np.reshape(flat, (len(flat), settings["draws"], -1))

    theta = np.moveaxis(column(draws, "theta"), -1, 0)
    return theta, column(stats, "diverging")[..., 0], column(stats, "logp")[..., 0]


def _r_hat(values: Array) -> Array:
    """Over the last two axes. One chain is compared with itself, half against half."""
    if values.shape[-2] == 1:
        half = values.shape[-1] // 2
        values = values[..., : 2 * half].reshape(*values.shape[:-2], 2, half)
    if values.shape[-1] < 4:
        return np.ones(values.shape[:-2])
    with np.errstate(all="ignore"):
        return np.asarray(array_stats.rhat(values, method="split"))
