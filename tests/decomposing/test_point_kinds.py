"""The squared and zero-one losses."""

import numpy as np
import pytest
from families.catalogue import CATALOGUE
from families.dense_grid import members, table
from mlxtend.evaluate import bias_variance_decomp

import pp_bvd as bvd


class Replay:
    """An estimator whose fits give predictions that were made beforehand."""

    def __init__(self, predictions):
        self._predictions = iter(predictions)

    def fit(self, x, y):
        return self

    def predict(self, x):
        return next(self._predictions)


def mlxtend(predictions, y, loss):
    x = np.zeros((len(y), 1))
    means = bias_variance_decomp(Replay(predictions), x, y, x, y, loss, len(predictions))
    return len(y) * np.array(means)


def test_the_squared_split_is_mlxtend_s():
    rng = np.random.default_rng(0)
    means, y = rng.normal(size=(12, 30)), rng.normal(size=30)
    for given in ({"point": means}, {"family": "Laplace", "mu": means, "b": 2.0}):
        result = bvd.decompose(bvd.from_predictions(y, **given), kind="squared")
        found = [result.error, result.bias_plus_noise, result.variance]
        np.testing.assert_allclose(found, mlxtend(means, y, "mse"))


def test_the_zero_one_variance_is_mlxtend_s():
    rng = np.random.default_rng(0)
    p, y = rng.dirichlet(np.ones(3), (6, 40)), rng.integers(0, 3, 40)
    votes = p.argmax(-1)
    shares = (votes[..., None] == np.arange(3)).mean(0)
    error, _, variance = mlxtend(votes, y, "0-1_loss")
    for given in ({"point": votes}, {"family": "Categorical", "p": p}):
        result = bvd.decompose(bvd.from_predictions(y, **given), kind="zero_one")
        np.testing.assert_allclose([result.error, result.variance], [error, variance])
        margins = shares.max(1) - shares[np.arange(40), y]
        np.testing.assert_allclose(result.pointwise["bias_plus_noise"], margins, atol=1e-12)
        np.testing.assert_array_equal(result.pointwise["majority_vote"], shares.argmax(1))


@pytest.mark.parametrize(
    "name", ["CensoredWeibull", "TruncatedPoisson", "HurdleLogNormal", "LogLogistic"]
)
def test_means_without_a_formula_are_integrated(name):
    entry, x = CATALOGUE[name], np.array([1.2])
    trace, e, s = members(50, 0.1, x)
    y, rule = entry.rule(e[0], s)
    means = (y * rule) @ np.exp(table(entry, y, e[0], s))
    result = bvd.decompose(trace, model=entry.model(x), kind="squared")
    assert result.variance == pytest.approx(means.var(), 1e-5)
    assert result.bias_plus_noise == pytest.approx((means.mean() - entry.outcome) ** 2, 1e-5)


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        ({"family": "Cauchy", "alpha": [[0], [1]], "beta": 1}, "squared", "no finite mean"),
        ({"family": "StudentT", "nu": [[4], [0.8]], "mu": 0, "sigma": 1}, "squared", "no finite"),
        ({"family": "Poisson", "mu": [[1], [2]]}, "zero_one", "Poisson has none"),
        ({"point": [[0.5], [1]]}, "zero_one", "needs class labels"),
        ({"point": [[0.5], [1]]}, "log", "no density"),
    ],
)
def test_a_kind_that_does_not_apply_is_refused(given, kind, message):
    with pytest.raises(ValueError, match=message):
        bvd.decompose(bvd.from_predictions([1], **given), kind=kind)
