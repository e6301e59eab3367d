"""Bias from the model's form: what a correction of the held-out predictive gains was not noise.

Corrections are added one by one. Rao's score test screens all of them, the best few are fitted,
and one is kept if its likelihood ratio test passes with Bonferroni's allowance for the search.
Its gain is reported less its number of coefficients, which is Akaike's estimate for new rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from pp_bvd.arrays import Array
from pp_bvd.diagnosing.correction import SCALE, SHIFT, SKEW, TAILS, Correction, Corrector, Effect
from pp_bvd.diagnosing.covariates import Covariate
from pp_bvd.diagnosing.structure import Past, Slopes, are_rivals

_FALSE_ALARMS, _LEAST_GAIN = 0.03, 2.0
# Series and varying slopes each have this allowance, so that they cost the other tests no power.
_STRUCTURE_ALARMS = 0.005
# In nats: what each coefficient must gain when curves compete, and a trend that is none.
_CHARGE, _NO_TREND = 1.5, 0.2
_TOO_EVEN = 1e-3
_MOST_MISFITS, _FITTED = 8, 3
_MOVES = {"mean": SHIFT, "spread": SCALE}


@dataclass(frozen=True)
class Misfit:
    """``covariate`` is None for what is wrong in all rows alike."""

    aspect: str
    covariate: Covariate | None
    effects: Sequence[Effect]
    by_level: bool = False
    gain: float = 0.0

    @property
    def size(self) -> int:
        return sum(each.columns.shape[1] for each in self.effects)


# A misfit, and the correction that includes it.
type Trial = tuple[Misfit, Correction]


@dataclass(frozen=True)
class Found:
    """The misfits, largest first, and the correction that holds them all."""

    misfits: Sequence[Misfit]
    fit: Correction
    # By row, what the misfits gain. If there are none, what the best rejected one would.
    gains: Array
    # What undoing the prior's pull gains, if it was given.
    from_prior: float


class Search:
    """``leverage`` is the effective number of parameters for each row."""

    def __init__(
        self,
        corrector: Corrector,
        covariates: Sequence[Covariate],
        leverage: float,
        groups: Array | None,
        aspects: Sequence[str],
        structures: Sequence[Covariate] = (),
    ) -> None:
        self._structures = structures
        self._modelled: list[Covariate] = []
        self.corrector, self._covariates = corrector, covariates
        self._leverage, self._groups, self._aspects = min(leverage, 0.9), groups, aspects
        self._ones = np.ones((corrector.n_rows, 1))
        self._n_tests = 2 + len(covariates) * len(_MOVES.keys() & set(aspects)) * 2

    def run(self, pull: Sequence[Effect]) -> Found:
        """``pull`` undoes a prior that is too tight. It is fitted first, and so counts once."""
        extended = self.corrector.extended
        start = extended(self.corrector.nothing, pull)
        constants = [
            Misfit(aspect, None, [Effect(_MOVES[aspect], self._ones)])
            for aspect in _MOVES
            if aspect in self._aspects
        ]
        level = fit = extended(start, [each.effects[0] for each in constants])
        self._modelled = self._with_own_effects(level)
        misfits: list[Misfit] = []
        rejected = level.gains - start.gains
        while len(misfits) < _MOST_MISFITS:
            trials = [(x, extended(fit, x.effects)) for x in self._promising(fit, misfits)]
            trials.sort(key=lambda trial: _CHARGE * trial[0].size - trial[1].gain)
            passing = [trial for trial in trials if self._passes(*trial, fit)]
            if not passing:
                rejected = trials[0][1].gains - start.gains if trials else rejected
                break
            misfit, after = self._chosen(passing)
            # The choice of a covariate and its curve counts as one more coefficient.
            gain = after.gain - fit.gain - misfit.size - (misfit.covariate is not None)
            # Mending one thing moves the model's own slopes too. That is no second misfit.
            slopes = [] if misfits else self._own_slopes(level, misfit)
            fit = extended(after, slopes)
            gain += max(fit.gain - after.gain - len(slopes), 0)
            misfits.append(replace(misfit, gain=gain))
        misfits = self._with_constants(misfits, constants, start, level)
        misfits.sort(key=lambda each: -each.gain)
        return Found(misfits, fit, fit.gains - start.gains if misfits else rejected, start.gain)

    def _with_own_effects(self, fit: Correction) -> list[Covariate]:
        """Groupings whose levels differ far less than chance would have it. The model fits those.

        A correction along earlier rows would unsettle them again, which is no misfit.
        """
        test, found = _ScoreTest(self.corrector, fit, SHIFT), []
        for each in (*self._covariates, *self._structures):
            if each.kind == "label" and not isinstance(each, Slopes):
                columns = next(each.bases())[0]
                if stats.chi2.cdf(2 * test.gain(columns), columns.shape[1]) < _TOO_EVEN:
                    found.append(each)
        return found

    def _chosen(self, passing: Sequence[Trial]) -> Trial:
        """The best, unless the shape explains it: a curve can chase a heavy tail's outliers."""
        best, shape = passing[0], next((x for x in passing if x[0].aspect == "shape"), None)
        if shape is None or shape is best:
            return best
        both = self.corrector.extended(shape[1], best[0].effects)
        return best if self._passes(best[0], both, shape[1]) else shape

    def _own_slopes(self, fit: Correction, mended: Misfit) -> list[Effect]:
        """A line along each covariate in which the model has left no trend at all."""
        if "mean" not in self._aspects:
            return []
        test = _ScoreTest(self.corrector, fit, SHIFT)
        others = (x for x in self._covariates if (x, "mean") != (mended.covariate, mended.aspect))
        lines = (next(each.bases())[0] for each in others)
        own = [line for line in lines if line.shape[1] == 1 and test.gain(line) < _NO_TREND]
        return [Effect(SHIFT, whitened(line)) for line in own[: len(self._ones) // 10]]

    def _promising(self, fit: Correction, known: Sequence[Misfit]) -> Iterator[Misfit]:
        done = {(each.aspect, each.covariate) for each in known}
        if "shape" in self._aspects and ("shape", None) not in done:
            yield Misfit("shape", None, [Effect(SKEW, self._ones), Effect(TAILS, self._ones)])
        for aspect in [each for each in _MOVES if each in self._aspects]:
            test = _ScoreTest(self.corrector, fit, _MOVES[aspect])
            every = (*self._covariates, *(self._structures if aspect == "mean" else ()))
            left = [each for each in every if (aspect, each) not in done]
            left = [x for x in left if not any(are_rivals(x, y.covariate) for y in known)]
            if aspect == "mean":
                left = [each for each in left if each not in self._modelled]
            worth = [max(test.worth(columns) for columns, _ in each.bases()) for each in left]
            for rank, k in enumerate(np.argsort(worth)[::-1][:_FITTED]):
                bases = sorted(left[k].bases(), key=lambda basis: -test.worth(basis[0]))
                # The test is rough far from the null, so the leader is fitted in all its forms.
                for columns, by_level in bases if not rank and worth[k] > 2 else bases[:1]:
                    if not rank or worth[k] > 0:
                        effect = Effect(_MOVES[aspect], whitened(columns))
                        yield Misfit(aspect, left[k], [effect], by_level)

    def _passes(self, misfit: Misfit, after: Correction, before: Correction) -> bool:
        gain = after.gain - before.gain
        # Held-out scores of rows that share a parameter are correlated, and so are their squares.
        statistic = 2 * gain * (1 if misfit.aspect == "mean" else 1 - self._leverage)
        if misfit.aspect == "spread" and misfit.covariate:
            # Heavy tails inflate a test of scales, by the ratio in White's (1982) sandwich.
            bread = self.corrector.curvature(after, SCALE).sum()
            statistic *= min(abs(bread) / np.square(after.slopes[SCALE]).sum(), 1)
        level, size, along = _FALSE_ALARMS / self._n_tests, misfit.size, misfit.covariate
        if not self._is_the_clustering(along):
            statistic /= self._design_effect(misfit, before)
        if along in self._structures:
            level = _STRUCTURE_ALARMS / sum(type(x) is type(along) for x in self._structures)
        chance = stats.chi2.sf(statistic, size)
        if isinstance(along, Past):
            follows = size == 1 and after.values_of(misfit.effects[0]) @ along.values > 0
            # A fit that leans on its neighbours makes their held-out scores oppose each other, by
            # up to this much. And the number of lags is chosen too.
            leaning = 0 if follows else self._leverage / (1 - self._leverage)
            chance = 2 * stats.ncx2.sf(statistic, size, len(self._ones) * size * leaning**2 + 1e-9)
        return bool(gain - size > _LEAST_GAIN and chance < level)

    def _is_the_clustering(self, along: Covariate | None) -> bool:
        """Allowing for the clusters would explain away a correction that is made for each."""
        if (
            self._groups is None
            or along is None
            or along not in self._structures
            or along.kind != "label"
        ):
            return False
        return bool(pd.Series(self._groups).groupby(along.values).nunique().max() == 1)

    def _design_effect(self, misfit: Misfit, fit: Correction) -> float:
        """How far clusters inflate the test (Rao and Scott 1981)."""
        if self._groups is None:
            return 1.0
        slopes = np.hstack([fit.slopes[x.moves][:, None] * x.columns for x in misfit.effects])
        sums = np.stack([np.bincount(self._groups, each - each.mean()) for each in slopes.T])
        return max(float(np.square(sums).sum() / (len(slopes) * slopes.var(0).sum() + 1e-300)), 1)

    def _with_constants(
        self, misfits: list[Misfit], constants: list[Misfit], start: Correction, level: Correction
    ) -> list[Misfit]:
        """Every correction includes a constant shift and scale. Credit what those gain alone."""
        extended = self.corrector.extended
        alone = max(constants, key=lambda each: extended(start, each.effects).gain)
        gain = level.gain - start.gain - len(constants)
        if not self._passes(
            replace(alone, effects=[x.effects[0] for x in constants]), level, start
        ):
            heir = next(iter(misfits), None)
        elif alone.aspect == "spread" and (heir := self._cause_of_spread(misfits, start, level)):
            pass
        else:
            return [*misfits, replace(alone, gain=gain)]
        return [replace(x, gain=x.gain + max(gain, 0)) if x is heir else x for x in misfits]

    def _cause_of_spread(
        self, misfits: Sequence[Misfit], start: Correction, level: Correction
    ) -> Misfit | None:
        """Any misfit widens the scores. It is the cause if mending it removes most of that."""
        for aspect in _MOVES:
            if own := [each for each in misfits if each.aspect == aspect]:
                mended = self.corrector.extended(level, [each.effects[0] for each in own])
                before, after = (
                    np.expm1(2 * (x.parameters[SCALE] - start.parameters[SCALE]).mean())
                    for x in (level, mended)
                )
                if before > 0 and after < before / 3:
                    return own[0]
        return next((each for each in misfits if each.aspect == "shape"), None)


class _ScoreTest:
    """Of more columns for one parameter, given those that it has."""

    def __init__(self, corrector: Corrector, fit: Correction, moves: int) -> None:
        self._root = np.sqrt(corrector.information(fit, moves))[:, None]
        own = np.hstack([each.columns for each in fit.effects if each.moves == moves])
        self._own = whitened(own * self._root) / np.sqrt(len(own))
        self._residuals = fit.slopes[moves] / self._root[:, 0]

    def worth(self, columns: Array) -> float:
        return self.gain(columns) - _CHARGE * columns.shape[1]

    def gain(self, columns: Array) -> float:
        weighted = columns * self._root
        weighted -= self._own @ (self._own.T @ weighted)
        slope, information = self._residuals @ weighted, weighted.T @ weighted
        ridge = 1e-9 * (information.trace() + 1) * np.eye(len(slope))
        return float(slope @ np.linalg.solve(information + ridge, slope) / 2)


def whitened(columns: Array) -> Array:
    """Orthogonal columns with the same span, each with a mean square of one."""
    left, values, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(left[:, values > 1e-6 * values[0]] * np.sqrt(len(columns)))
