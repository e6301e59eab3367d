"""Choices among classes, and counts of them."""

from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np
from scipy import special, stats

from pp_bvd.arrays import Array, Params, kernels
from pp_bvd.arrays.averages import average, differs, heaviest, of_members, uniform
from pp_bvd.arrays.special import intensity_divergence, times
from pp_bvd.families.base import ClosedForm, Frozen, Natural, Signatures, logit_from, within
from pp_bvd.families.counts import is_count
from pp_bvd.integrate.members import Landmarks


class Categorical(ClosedForm):
    """Parameter: the log probability of each class."""

    discrete = of_classes = True
    signatures: Signatures = (("p",), ("logit_p",))
    core_ndims: ClassVar = {"p": 1, "logit_p": 1}

    def parametrize(self, given: dict[str, Array]) -> Params:
        if "logit_p" in given:
            return [kernels.log_softmax(given["logit_p"])]
        return [given["log_p"] if "log_p" in given else _normalised(np.log(given["p"]))]

    def logp(self, params: Params, y: Array) -> Array:
        valid = is_count(y) & (y < len(params[0]))
        chosen = np.where(valid, y, 0).astype(int)
        log_p = params[0][:, :, 0]
        return within(valid, log_p[chosen[..., 0], np.arange(log_p.shape[1])[:, None]])

    def centre(self, params: Params, weights: Array) -> Params:
        return [kernels.log_softmax(average(params[0], weights))]

    def divergence(self, first: Params, second: Params) -> Array:
        return intensity_divergence(first[0], second[0]).sum(0)

    def directions(self, params: Params, n_members: int) -> Iterable[Array]:
        weights = uniform(n_members)
        chances = np.exp(self.centre(params, weights)[0])
        steps = np.nan_to_num(params[0] - average(params[0], weights), posinf=0, neginf=0)
        trials = params[1][..., :1] if self.event_ndim else 1
        return ((steps - (chances * steps).sum(0)) * np.sqrt(chances * trials))[:, :, 0]

    def entropy(self, params: Params) -> Array:
        return -times(np.exp(params[0]), params[0]).sum(0)

    def mean(self, params: Params) -> Array:
        return np.tensordot(np.arange(len(params[0])), np.exp(params[0]), 1)

    def class_log_probabilities(self, params: Params) -> Array:
        return params[0]

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"p": np.exp(params[0])}

    def scipy(self, **keywords: Array) -> Frozen:
        """SciPy has none that takes a vector for each row, so the pool is summed instead."""
        return None


def _normalised(log_p: Array) -> Array:
    """Remove rounding from probabilities. Ones that are far from summing to one are invalid."""
    result = kernels.log_softmax(log_p)
    return np.where(np.abs(np.exp(log_p).sum(0) - 1) < 1e-3, result, np.nan)


class OrderedLogistic(Categorical):
    """Classes between cutpoints. Differences of probabilities are taken in logs."""

    ordered = True
    signatures: Signatures = (("eta", "cutpoints"),)
    core_ndims: ClassVar = {"cutpoints": 1}

    def parametrize(self, given: dict[str, Array]) -> Params:
        if "margins" in given:
            return [_between(self.log_cdf, given["margins"])]
        margins = (given["cutpoints"] - given["eta"]) / given.get("sigma", 1.0)
        return [_between(self.log_cdf, margins)]

    @staticmethod
    def log_cdf(x: Array) -> Array:
        return -kernels.softplus(-x)


class OrderedProbit(OrderedLogistic):
    signatures = (("eta", "cutpoints"), ("eta", "cutpoints", "sigma"))

    @staticmethod
    def log_cdf(x: Array) -> Array:
        return np.asarray(special.log_ndtr(x))


def _between(log_cdf: Callable[[Array], Array], margins: Array) -> Array:
    """``margins`` are the cutpoints less the predictor, in units of the scale."""
    lower, upper = margins[:-1], margins[1:]
    # By symmetry, work in whichever tail the class lies.
    flip = lower + upper > 0
    near, far = log_cdf(np.where(flip, -lower, upper)), log_cdf(np.where(flip, -upper, lower))
    inner = near + np.log(-np.expm1(far - near))
    return np.concatenate([log_cdf(margins[:1]), inner, log_cdf(-margins[-1:])])


class Multinomial(Categorical):
    """Parameters: the log probability of each class, and the number of trials."""

    event_ndim, of_classes = 1, False
    signatures = (("n", "p"),)

    def parametrize(self, given: dict[str, Array]) -> Params:
        return [*super().parametrize(given), given["n"]]

    def logp(self, params: Params, y: Array) -> Array:
        log_p, n = params
        ways = special.gammaln(y.sum(0) + 1) - special.gammaln(y + 1).sum(0)
        return within(is_count(y).all(0) & (y.sum(0) == n), ways + times(y, log_p).sum(0))

    def centre(self, params: Params, weights: Array) -> Params:
        n = of_members(params[1], heaviest(weights))
        shared = ~differs(params[1], weights)[:, None, None]
        return [*super().centre(params, weights), np.where(shared, n, np.nan)]

    def divergence(self, first: Params, second: Params) -> Array:
        return np.where(
            first[1] == second[1], times(first[1], super().divergence(first, second)), np.inf
        )

    def entropy(self, params: Params) -> Array:
        p, n = np.broadcast_arrays(np.exp(params[0]), params[1])
        entropy = np.vectorize(stats.multinomial.entropy, signature="(),(k)->()")
        return np.asarray(entropy(n[0].astype(int), np.moveaxis(p, 0, -1)))

    def mean(self, params: Params) -> Array:
        return params[1] * np.exp(params[0])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"n": params[1], "p": np.exp(params[0])}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.multinomial(int(keywords["n"]), keywords["p"])


class Binomial(Natural):
    """Parameters: the logit, and the number of trials."""

    discrete = True
    signatures: Signatures = (("n", "p"), ("n", "logit_p"))

    def parametrize(self, given: dict[str, Array]) -> Params:
        return [logit_from(given), given["n"]]

    def logp(self, params: Params, y: Array) -> Array:
        logit, n = params
        ways = -np.log1p(n) - special.betaln(y + 1, n - y + 1)
        rare = kernels.softplus(-np.abs(logit))
        misses = times(y, np.minimum(logit, 0)) - times(n - y, np.maximum(logit, 0))
        return within(is_count(y) & (y <= n), ways + misses - n * rare)

    def has_closed_form(self, params: Params, weights: Array) -> bool:
        return not differs(params[1], weights).any()

    def centre(self, params: Params, weights: Array) -> Params:
        return average(params[0], weights), of_members(params[1], heaviest(weights))

    def divergence(self, first: Params, second: Params) -> Array:
        # Seen from the rarer class, both terms are small together.
        side = np.where(first[0] > 0, -1.0, 1.0)
        rare = special.expit(side * first[0])
        step = second[0] - first[0]
        step *= side
        result = np.expm1(step)
        result *= rare
        np.log1p(result, out=result)
        step *= rare
        result -= step
        if not np.isfinite(result.sum()):
            classes = [self.class_log_probabilities(each) for each in (first, second)]
            result = np.where(np.isfinite(result), result, intensity_divergence(*classes).sum(0))
        return result if (first[1] == 1).all() else times(first[1], result)

    def class_log_probabilities(self, params: Params) -> Array:
        return -kernels.softplus(np.stack([params[0], -params[0]]))

    def mean(self, params: Params) -> Array:
        return params[1] * special.expit(params[0])

    def information(self, params: Params) -> Array:
        return self.mean(params) * special.expit(-params[0])

    def landmarks(self, params: Params) -> Landmarks:
        return Landmarks(breaks=[np.zeros((1, 1, 1)), params[1]])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"n": params[1], "p": special.expit(params[0]), "logit_p": params[0]}

    def scipy(self, **keywords: Array) -> Frozen:
        return stats.binom(keywords.get("n", np.ones(1)).astype(int), keywords["p"])


class Bernoulli(Binomial):
    """A Binomial of one trial."""

    of_classes = ordered = True
    signatures = (("p",), ("logit_p",))

    def parametrize(self, given: dict[str, Array]) -> Params:
        return super().parametrize({"n": np.ones((1, 1, 1)), **given})

    def logp(self, params: Params, y: Array) -> Array:
        result = kernels.softplus(params[0] * (1 - 2 * y))
        return within((y == 0) | (y == 1), np.negative(result, out=result))

    def entropy(self, params: Params) -> Array:
        return Categorical().entropy([self.class_log_probabilities(params)])

    def keywords(self, params: Params) -> dict[str, Array]:
        return {"p": special.expit(params[0]), "logit_p": params[0]}
