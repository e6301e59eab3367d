"""Which strengths of a prior a path should visit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm

from pp_bvd.ensembles.traces import listed
from pp_bvd.expressions import Array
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
    """Zero, then even steps in log strength from almost no shrinkage to almost total."""
    count, little = _RESOLUTION[fitter.fit]
    path = _Path(fitter)
    known = (
        [decade for decade in range(_MOST_DECADES) if path.at(decade)][:1]
        if not path.at(0)
        else [0]
    )
    if not known:
        raise path.errors[0]
    high = known[0]
    weakest = path.at(-np.inf)
    reference = weakest or path.at(high - 3) or path.at(high)
    assert reference
    # Walk up to where the estimates have gone, and back down to the weakest strength that is so.
    while high < _MOST_DECADES and path.share(high, reference, 0) > little:
        high += 1
    while high > -_MOST_DECADES and path.share(high - 1, reference, 0) <= little:
        high -= 1
    low = high - 1
    floor = high - (_MOST_DECADES if weakest else _DECADES_WITHOUT_MLE)
    while low > floor and path.at(low - 1):
        if weakest and path.share(low, reference, reference[0]) <= little:
            break
        low -= 1
    end = float(high)
    if fitter.fit == "map":
        end -= 0.5 * (path.share(high - 0.5, reference, 0) <= little)
    return [0.0, *(float(f"{each:.3g}") for each in np.logspace(low, end, count - 1))]


class _Path:
    """Fits to one data set: the scaled variables' distances from their priors' centres."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitter, self.errors = fitter, list[FitError]()
        self._known: dict[float, tuple[Array, Array] | None] = {}

    def at(self, decade: float) -> tuple[Array, Array] | None:
        """The distances, and how sharply the fit knows each. None if there is no fit."""
        if decade not in self._known:
            try:
                self._known[decade] = self._distances(*self._fitter.reference(10.0**decade))
            except FitError as error:
                self.errors.append(error)
                self._known[decade] = None
        return self._known[decade]

    def _distances(self, theta: Array, sharpness: Array) -> tuple[Array, Array]:
        density = self._fitter.density
        problem, (names, constrain) = density.problem, density.reported
        values = dict(zip(names, constrain(theta, density.own_data()), strict=True))
        sharp = dict(zip(density.layout.names, density.layout.split(sharpness), strict=True))
        distances, weights = [], []
        for rv in problem.scaled:
            distances.append(np.ravel(values[rv.name].mean(-1) - problem.centre(rv)))
            plain = problem.graph.rvs_to_transforms[rv] is None
            weights.append(sharp[rv.name].ravel() if plain else np.ones(len(distances[-1])))
        return np.concatenate(distances), np.concatenate(weights)

    def share(self, decade: float, reference: Sequence[Array], origin: Any) -> float:
        """How far a fit is from ``origin``, as a share of the reference fit's size.

        A small coefficient of a wide predictor matters too, so both plain and weighted sizes count.
        """
        if (found := self.at(decade)) is None:
            return np.inf
        both = np.array([found[0] - origin, reference[0]])
        sizes = [np.linalg.norm(each, axis=1) for each in (both, both * reference[1])]
        return float(max(size / whole if whole else 0 for size, whole in sizes))
