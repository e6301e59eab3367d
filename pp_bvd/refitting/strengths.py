"""Which strengths of a prior, or values of a scale, a path should visit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.model.variables import evaluate
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.fitters import Fitter
from pp_bvd.refitting.problem import Problem

_MOST_DECADES = 16
_FARTHEST_SHIFT, _MOST_VALUES = 14, 14
# Without an MLE, estimates may grow for ever as the prior weakens.
_DECADES_WITHOUT_MLE = 5
# For each kind of fit: the number of strengths, and what counts as almost none or almost total.
_RESOLUTION = {"map": (20, 0.02), "nuts": (8, 0.1)}


def check_scalable(problem: Problem) -> None:
    if not problem.scaled:
        raise ValueError("Name the variables whose prior is to be scaled.")
    for rv in problem.scaled:
        if rv not in problem.free:
            raise ValueError(f"No observation depends on {rv.name!r}, so nothing would shrink.")
        if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat | pm.Uniform):
            raise ValueError(
                f"The prior on {rv.name!r} is flat at every strength. Give it a Normal prior for "
                "the ridge path, or a Laplace prior for the lasso path."
            )


def checked(name: str, given: ArrayLike, least: float = 0.0) -> list[float]:
    values = np.atleast_1d(np.asarray(given, dtype=float))
    if values.ndim > 1 or not values.size or not (np.isfinite(values) & (values >= least)).all():
        raise ValueError(
            f"`{name}` must be finite{' and not negative' * (not least)}; got {given!r}."
        )
    return np.unique(values).tolist()


def scale_to_hold(
    problem: Problem, strengths: ArrayLike | None, values: ArrayLike | None
) -> Variable | None:
    """The variable that a path holds at each value. None for a path of strengths."""
    named, learned = problem.scaled, problem.learned_scales
    if values is not None:
        if strengths is not None:
            raise ValueError("Give `strengths` or `values`, not both.")
        if len(named) == 1 and not any(named[0] in effects for effects in learned.values()):
            return named[0]
    scales = [s for s, effects in learned.items() if s in named or effects.intersection(named)]
    if not scales:
        if values is not None:
            raise ValueError("`values` holds one variable. Name only that, such as a scale.")
        return None
    if strengths is not None:
        if all(rv in learned and not any(rv in x for x in learned.values()) for rv in named):
            return None
        raise ValueError(
            f"The scale of the prior on {listed(rv.name for rv in named)} is learned "
            f"({listed(s.name for s in scales)}), and would undo any strength. Drop `strengths`, "
            "or pass `values=` for the scale, or compare whole models with `compare_priors`."
        )
    # A horseshoe's one global scale sets how much all effects shrink.
    chosen = [s for s in scales if s in named] or [s for s in scales if not s.ndim] or scales
    if len(chosen) > 1:
        raise ValueError(
            f"Several scales are learned: {listed(s.name for s in chosen)}. Name the one to hold, "
            f"as in shrinkage_path(model, {chosen[0].name!r})."
        )
    return chosen[0]


def checked_values(problem: Problem, values: ArrayLike) -> list[float]:
    asked = checked("values", values, -np.inf)
    ends = sorted(_held_value(problem, end) for end in (-1e300, 1e300))
    if outside := [each for each in asked if not ends[0] < each < ends[1]]:
        raise ValueError(
            f"`values` must lie between {ends[0]:g} and {ends[1]:g}, unlike {listed(outside)}."
        )
    return asked


def _held_value(problem: Problem, shift: float) -> float:
    """At some distance from its initial point, on the unconstrained scale."""
    rv, graph = problem.held, problem.graph
    assert rv is not None
    given = {
        graph.rvs_to_values[each]: x + (each is rv) * shift for each, x in problem.initial.items()
    }
    return float(evaluate(graph.replace_rvs_by_values([rv])[0], given).flat[0])


def default_values(fitter: Fitter) -> list[float]:
    """From almost no shrinkage to almost total, evenly on the unconstrained scale."""
    (count, little), density = _RESOLUTION[fitter.fit], fitter.density
    step, noise = (1.0, 1e-3) if fitter.fit == "map" else (1.5, _noise(fitter))

    def loss_at(shift: float) -> float:
        value = _held_value(density.problem, shift)
        return float(
            density.training_loss(fitter.reference(value)[0], fitter.reference_data, value).mean()
        )

    losses = {0.0: loss_at(0.0)}
    # Walk outward on both sides in turn, until each has levelled off after the loss has moved.
    ends = {-step: 0.0, step: 0.0}
    while ends:
        for side, last in list(ends.items()):
            try:
                losses[last + side] = loss_at(ends.pop(side) + side)
            except FitError:
                continue
            span = np.ptp(list(losses.values()))
            level = (
                abs(losses[last + side] - losses[last]) < little / 2 * span + noise
                and span > 10 * noise + 1
            )
            if not level and abs(last) < _FARTHEST_SHIFT:
                ends[side] = last + side
    shifts, values = np.array(sorted(losses.items())).T
    inside = np.abs(values - values[[0, -1], None]) > little * np.ptp(values)
    low, high = (
        max(inside[0].argmax() - 1, 0),
        min(len(values) - inside[1, ::-1].argmax(), len(values) - 1),
    )
    grid = np.linspace(shifts[low], shifts[high], min(count, _MOST_VALUES))
    return sorted({float(f"{_held_value(density.problem, each):.3g}") for each in grid})


def _noise(fitter: Fitter) -> float:
    """A posterior's mean loss has a Monte Carlo error."""
    return 1e-9 if fitter.fit == "map" else 0.3 * len(fitter.density.layout.initial) ** 0.5


def default_strengths(fitter: Fitter) -> list[float]:
    """Zero, then from almost no shrinkage to almost total, closest where the fit changes most."""
    count, little = _RESOLUTION[fitter.fit]
    path = _Path(fitter)
    start = next((decade for decade in range(_MOST_DECADES) if path.at(decade)), None)
    if start is None:
        raise path.errors[0]
    mle = path.at(-np.inf)
    reference = mle or path.at(start - 3) or path[start]
    # Collinear predictors make the MLE huge, so its length alone would end the path too soon.
    top = start
    while top < _MOST_DECADES and path.at(top + 1):
        gone = path[top].share(0, reference) <= little
        rise, top = path[top + 1].loss - path[top].loss, top + 1
        if gone and rise <= little * (path[top].loss - reference.loss) + path.noise:
            break
    slack = little * (path[top].loss - reference.loss) + path.noise

    def is_total(decade: float) -> bool:
        fit = path.at(decade)
        return bool(
            fit and fit.share(0, reference) <= little and path[top].loss - fit.loss <= slack
        )

    high = top
    while high > -_MOST_DECADES and is_total(high - 1):
        high -= 1
    low, floor = high - 1, high - (_MOST_DECADES if mle else _DECADES_WITHOUT_MLE)
    while low > floor and path.at(low - 1):
        if mle and path[low].share(mle.distances, mle) <= little:
            break
        low -= 1
    decades = np.arange(low, high + 1.0)
    if fitter.fit == "map" and is_total(high - 0.5):
        decades[-1] -= 0.5
    decades = decades[[path.at(each) is not None for each in decades]]
    way = _way(decades, [path[each] for each in decades])
    strengths = 10 ** np.interp(np.linspace(0, way[-1], count - 1), way, decades)
    return sorted({0.0, *(float(f"{each:.3g}") for each in strengths)})


def _way(decades: Array, fits: Sequence[_Fit]) -> Array:
    """How far along each fit is, by log strength and by the root of the training loss given up."""
    # The root puts many strengths where the fit first gives way, which is where the best lies.
    given_up = np.sqrt(np.maximum.accumulate([each.loss - fits[0].loss for each in fits]))
    return (decades - decades[0]) / (np.ptp(decades) or 1) + given_up / (given_up[-1] or 1)


@dataclass(frozen=True)
class _Fit:
    # The scaled variables' distances from their priors' centres, and how sharply each is known.
    distances: Array
    sharpness: Array
    loss: float

    def share(self, origin: Array | float, reference: _Fit) -> float:
        """How far this fit is from ``origin``, as a share of the reference fit's size.

        A small coefficient of a wide predictor matters too, so both plain and weighted sizes count.
        """
        both = np.array([self.distances - origin, reference.distances])
        sizes = [np.linalg.norm(each, axis=1) for each in (both, both * reference.sharpness)]
        return float(max(size / whole if whole else 0 for size, whole in sizes))


class _Path:
    """Fits to one data set, by the decimal logarithm of the strength."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitter, self.errors = fitter, list[FitError]()
        self._known: dict[float, _Fit | None] = {}
        self.noise = _noise(fitter)

    def __getitem__(self, decade: float) -> _Fit:
        found = self.at(decade)
        assert found
        return found

    def at(self, decade: float) -> _Fit | None:
        """None if there is no fit."""
        if decade not in self._known:
            try:
                self._known[decade] = self._fit(10.0**decade)
            except FitError as error:
                self.errors.append(error)
                self._known[decade] = None
        return self._known[decade]

    def _fit(self, strength: float) -> _Fit:
        density, (theta, sharpness) = self._fitter.density, self._fitter.reference(strength)
        problem, (names, constrain) = density.problem, density.reported
        values = dict(zip(names, constrain(theta, density.own_data()), strict=True))
        sharp = dict(zip(density.layout.names, density.layout.split(sharpness), strict=True))
        distances, weights = [], []
        for rv in problem.scaled:
            distances.append(np.ravel(values[rv.name].mean(-1) - problem.centre(rv)))
            plain = problem.graph.rvs_to_transforms[rv] is None
            weights.append(sharp[rv.name].ravel() if plain else np.ones(len(distances[-1])))
        loss = float(density.training_loss(theta, self._fitter.reference_data).mean())
        return _Fit(np.concatenate(distances), np.concatenate(weights), loss)
