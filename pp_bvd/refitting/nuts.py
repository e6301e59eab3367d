"""Run nutpie on each data set, from one compilation, and judge each run."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pyarrow
import pymc as pm
import pytensor
from arviz_stats.base import array_stats
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace

from pp_bvd.arrays import Array
from pp_bvd.graphs.evaluation import Evaluator
from pp_bvd.graphs.outline import as_bytes, outline
from pp_bvd.graphs.rewriting import building, rebuild, stabilised
from pp_bvd.graphs.simplify import input_like
from pp_bvd.refitting.density import Density
from pp_bvd.refitting.frames import Frame
from pp_bvd.refitting.objective import Data, Layout, with_strength
from pp_bvd.refitting.options import SEEDS
from pp_bvd.workers import stop_if_abandoned

# Settings of `pm.sample` and nutpie that cannot change the draws here.
_IDLE = ("progress_bar", "progressbar", "cores", "nuts_sampler")
# Each further attempt aims at a higher acceptance rate, and runs this many times as long.
_ATTEMPTS = ((0.0, 1), (0.95, 3), (0.99, 6))
# The tuning of a run that starts adapted, unless the user chose it, and its key in the settings.
_BRIEF_TUNING, _TUNE_IF_ADAPTED = 100, "/tune"
# A run has failed beyond these. R-hat is that of the log density, which switched labels spare.
_MOST_DIVERGENT, _HIGHEST_RHAT = 0.1, 1.2


def settings_of(
    sample_kwargs: Mapping[str, Any] | None, defaults: Mapping[str, int]
) -> dict[str, Any]:
    """The user's settings, over the defaults."""
    if (sampler := (sample_kwargs or {}).get("nuts_sampler", "nutpie")) != "nutpie":
        raise ValueError(f"Refits are sampled by nutpie. Drop nuts_sampler={sampler!r}.")
    settings = dict(defaults) | {
        k: v for k, v in (sample_kwargs or {}).items() if k not in (*_IDLE, *SEEDS)
    }
    for name, least in (("draws", 4), ("chains", 1), ("tune", 1)):
        if not isinstance(settings[name], int | np.integer) or settings[name] < least:
            raise ValueError(f"sample_kwargs[{name!r}] must be an integer of at least {least}.")
        settings[name] = int(settings[name])
    brief = settings["tune"] if "tune" in (sample_kwargs or {}) else _BRIEF_TUNING
    return settings | {_TUNE_IF_ADAPTED: brief}


class Sampler:
    """It compiles on first use, so once in each process.

    Densities that differ only in some numbers share one, and give those as data.
    """

    def __init__(self, density: Density, logp: Variable, numbers: Sequence[Variable]) -> None:
        lifted = {var: input_like(np.asarray(Evaluator()(var), float)) for var in numbers}
        (logp,) = stabilised(rebuild([logp], lambda *_: None, dict(lifted)))
        inputs = (
            density.inputs
            | density.cells
            | {_number_key(k): var for k, var in enumerate(lifted.values())}
        )
        self._defaults = {key: np.ones(var.type.shape) for key, var in density.cells.items()}
        self._graph = (
            logp,
            density.parameters,
            inputs,
            self._defaults | density.own | _numbers(numbers),
        )
        self._layout = density.layout
        self._compiled: tuple[Any, dict[str, str]] | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_compiled": None}

    def model(self, data: Mapping[str, Array], frame: Frame) -> Any:
        """nutpie's model of one data set."""
        if self._compiled is None:
            with building():
                self._compiled = self._compiled or self._compile()
        model, names = self._compiled
        data = {**self._defaults, **data}
        given = {name: data[key] for key, name in names.items()}
        given |= {"pp_bvd_origin": frame.origin, "pp_bvd_axes": frame.axes}
        return model.with_data(**given)

    def _compile(self) -> tuple[Any, dict[str, str]]:
        """nutpie's model, and its names for the data."""
        logp, parameters, inputs, own = self._graph
        shared = {
            key: pytensor.shared(own[key].astype(x.dtype), f"pp_bvd_{k}", shape=x.type.shape)
            for k, (key, x) in enumerate(inputs.items())
        }
        frame, sizes = Frame.plain(self._layout.initial), self._layout.sizes
        # Fast math rounds differently once Numba's cache is warm, so a seed would not repeat.
        flags = pytensor.config.change_flags(numba__fastmath=False)
        with building(), flags, pm.Model(model=None) as bare:
            z, axes = pm.Flat("z", shape=sum(sizes)), pytensor.shared(frame.axes, "pp_bvd_axes")
            theta = pytensor.shared(frame.origin, "pp_bvd_origin")
            theta += axes @ z if axes.ndim == 2 else axes * z
            pieces = zip(parameters, np.cumsum(sizes), sizes, strict=True)
            given = {x: theta[end - size : end].reshape(x.type.shape) for x, end, size in pieces}
            given |= {inputs[key]: var for key, var in shared.items()}
            pm.Potential("logp", graph_replace(logp, given, strict=False))
            model = nutpie.compile_pymc_model(bare)
        return model, {key: var.name for key, var in shared.items() if _reads(model, var)}


def _number_key(position: int) -> str:
    return f"/number/{position}"


def _numbers(variables: Sequence[Variable]) -> dict[str, Array]:
    return {_number_key(k): np.asarray(Evaluator()(var), float) for k, var in enumerate(variables)}


@building()
def jobs_for(densities: Sequence[Density], settings: dict[str, Any]) -> list[NutsJob]:
    """A job for each density, with as few compilations as will do."""
    graphs = [each.log_posterior() for each in densities]
    outlines = [
        outline([logp], [*each.parameters, *each.inputs.values(), *each.cells.values()])
        for logp, each in zip(graphs, densities, strict=True)
    ]
    alike: dict[Hashable, list[int]] = {}
    for k, each in enumerate(outlines):
        alike.setdefault((each.steps, each.inner), []).append(k)
    jobs: dict[int, NutsJob] = {}
    for first, *others in alike.values():
        columns = zip(*(outlines[k].numbers for k in (first, *others)), strict=True)
        differing = [each for each in columns if others and len(set(map(as_bytes, each))) > 1]
        try:
            sampler = Sampler(densities[first], graphs[first], [x[0] for x in differing])
        except TypeError, ValueError, IndexError:
            # An index or a length differs, which no number can stand for.
            samplers = {k: Sampler(densities[k], graphs[k], ()) for k in (first, *others)}
            jobs |= {
                k: NutsJob(each, {}, densities[k].layout, settings) for k, each in samplers.items()
            }
            continue
        for column, k in enumerate((first, *others)):
            jobs[k] = NutsJob(
                sampler, _numbers([x[column] for x in differing]), densities[k].layout, settings
            )
    return [jobs[k] for k in range(len(densities))]


@dataclass(frozen=True)
class NutsJob:
    sampler: Sampler
    numbers: dict[str, Array]
    layout: Layout
    settings: dict[str, Any]

    def __call__(
        self, data: Data, frames: Mapping[float, Frame], seed: Sequence[int]
    ) -> dict[str, Array]:
        """For each strength in ``frames``, draws as (parameters, draws), with diagnostics."""
        runs = []
        for strength, frame in frames.items():
            given = {key: x[..., 0] for key, x in with_strength(data, strength).items()}
            model = self.sampler.model(given | self.numbers, frame)
            runs.append(self._sample(model, frame, np.random.default_rng(seed)))
        return {name: np.array([run[name] for run in runs]) for name in runs[0]}

    def _sample(self, model: Any, frame: Frame, rng: np.random.Generator) -> dict[str, Any]:
        """The draws are NaN if every attempt fails."""
        asked = dict(self.settings)
        brief = asked.pop(_TUNE_IF_ADAPTED)
        shape = (len(self.layout.initial), asked["chains"] * asked["draws"])
        report = {"theta": np.full(shape, np.nan), "divergences": 0, "r_hat": np.nan}
        for attempt, (target, factor) in enumerate(_ATTEMPTS, 1):
            settings = asked | {
                "draws": asked["draws"] * factor,
                "tune": asked["tune"] * min(factor, 3),
            }
            if frame.is_adapted and attempt == 1:
                settings["tune"] = brief
            if target > asked.get("target_accept", 0):
                settings["target_accept"] = target
            try:
                theta, diverging, logp = _run(model, int(rng.integers(2**62)), settings)
            except RuntimeError as error:
                report |= {"attempts": attempt, "failure": str(error).partition("\n")[0]}
                continue
            theta = frame.parameters(theta)
            r_hat = np.nan_to_num(_r_hat(logp), nan=np.inf)
            report |= {"attempts": attempt, "divergences": diverging[:, ::factor].sum()}
            report["r_hat"] = np.max(_r_hat(theta))
            if diverging.mean() <= _MOST_DIVERGENT and r_hat <= _HIGHEST_RHAT:
                return report | {"theta": theta[..., ::factor].reshape(shape), "failure": ""}
            report["failure"] = f"{diverging.mean():.0%} divergences, and R-hat {r_hat:.2f}"
        return report


def _reads(model: Any, var: Variable) -> bool:
    """nutpie knows only the data that are left in the graph after its rewrites."""
    try:
        model.with_data(**{var.name: var.get_value()})
    except KeyError:
        return False
    return True


def _run(model: Any, seed: int, settings: dict[str, Any]) -> tuple[Array, Array, Array]:
    """Draws as (parameters, chains, draws), whether each diverged, and its log density."""
    try:
        # A blocking call would swallow an interrupt, and return the draws so far as if complete.
        sampler = nutpie.sample(
            model,
            seed=seed,
            progress_bar=False,
            blocking=False,
            return_raw_trace=True,
            **{"cores": 1, "save_warmup": False} | settings,
        )
    except (AttributeError, TypeError) as error:
        raise ValueError(f"nutpie does not take these `sample_kwargs`: {error}") from None
    draws, stats = _finished(sampler).get_arrow_trace()

    def column(batches: Any, name: str) -> Array:
        arrays = (pyarrow.array(each.column(name))[-settings["draws"] :] for each in batches)
        flat = [(x.flatten() if hasattr(x, "flatten") else x).to_numpy(False) for x in arrays]
        return np.reshape(flat, (len(flat), settings["draws"], -1))

    theta = np.moveaxis(column(draws, "z"), -1, 0)
    return theta, column(stats, "diverging")[..., 0], column(stats, "logp")[..., 0]


def _finished(sampler: Any) -> Any:
    try:
        while True:
            stop_if_abandoned()
            with suppress(TimeoutError):
                return sampler.wait(timeout=0.2)
    except CancelledError, KeyboardInterrupt:
        # It returns only after the current trajectory, which takes seconds in a large model.
        cancelling = threading.Thread(target=sampler.cancel)
        cancelling.start()
        cancelling.join(0.3)
        raise


def _r_hat(values: Array) -> Array:
    """Over the last two axes. One chain is compared with itself, half against half."""
    if values.shape[-2] == 1:
        half = values.shape[-1] // 2
        values = values[..., : 2 * half].reshape(*values.shape[:-2], 2, half)
    if values.shape[-1] < 4:
        return np.ones(values.shape[:-2])
    with np.errstate(all="ignore"):
        return np.asarray(array_stats.rhat(values, method="split"))
