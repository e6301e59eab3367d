"""Which strengths of a prior a path should visit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pp_bvd.arguments import listed
from pp_bvd.arrays import Array
from pp_bvd.refitting.errors import FitError
from pp_bvd.refitting.fitters import Fitter
from pp_bvd.refitting.problem import Problem

_MOST_DECADES = 16
# Without an MLE, estimates may grow for ever as the prior weakens.
_DECADES_WITHOUT_MLE = 5
# For each kind of fit: the number of strengths, and what counts as almost none or almost total.
_RESOLUTION = {"map": (20, 0.02), "nuts": (8, 0.1)}


def check_scalable(problem: Problem) -> None:
    if not problem.scaled:
        raise ValueError("Name the variables whose prior is to be scaled.")
    for rv in problem.scaled:
        if scales := [s.name for s, effects in problem.learned_scales.items() if rv in effects]:
            raise ValueError(
                f"The scale of the prior on {rv.name!r} is learned ({listed(scales)}), and would "
                "undo any strength. Compare whole models with `compare_priors`."
            )
        if rv not in problem.free:
            raise ValueError(f"No observation depends on {rv.name!r}, so nothing would shrink.")
        if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat | pm.Uniform):
            raise ValueError(
                f"The prior on {rv.name!r} is flat at every strength. Give it a Normal prior for "
                "the ridge path, or a Laplace prior for the lasso path."
            )


def checked(strengths: Any) -> list[float]:
    values = np.atleast_1d(np.asarray(strengths, dtype=float))
    if values.ndim > 1 or not values.size or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"`strengths` must be finite and not negative; got {strengths!r}.")
    return np.unique(values).tolist()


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


def _way(decades: Array, fits: Sequence["_Fit"]) -> Array:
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

    def share(self, origin: Any, reference: "_Fit") -> float:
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
        # A posterior's mean loss has a Monte Carlo error.
        self.noise = (
            1e-9 if fitter.fit == "map" else 0.3 * len(fitter.density.layout.initial) ** 0.5
        )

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
