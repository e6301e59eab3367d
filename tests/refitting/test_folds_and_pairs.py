"""Which rows each refit sees: folds, several outcomes, and Potentials."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from linear import data, in_bag, linear
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import pp_bvd as bvd


def ridge_loss(x, y, splits):
    design, penalty, total = np.c_[np.ones(len(y)), x], np.diag([0] + [1] * x.shape[1]), 0
    for train, test in splits:
        seen = design[train]
        fitted = np.linalg.solve(seen.T @ seen + penalty, seen.T @ y[train])
        total += (np.square(y[test] - design[test] @ fitted) + np.log(2 * np.pi)).sum() / 2
    return total


@pytest.mark.parametrize("splitter", [KFold(4), TimeSeriesSplit(3, gap=2), GroupKFold(3)])
def test_a_splitter_scores_the_rows_that_it_tests(splitter):
    (x, y), groups = data(), np.arange(60) // 5 if isinstance(splitter, GroupKFold) else None
    model, expected = linear(x, y), ridge_loss(x, y, splitter.split(x, y, groups))
    refits = bvd.refit(model, folds=splitter, groups=groups)
    result = bvd.decompose(refits, model=model)
    assert result.error == pytest.approx(expected) and result.variance is None
    assert bvd.compare({"a": refits}, model)["loss"].item() == pytest.approx(expected)
    path = bvd.shrinkage_path(model, "beta", [1, 50], 5, folds=splitter, groups=groups)
    assert path.table.loc[1, "loss"] == pytest.approx(expected)


def test_labels_as_users_hold_them():
    (x, y), codes = data(), np.arange(60) % 3
    expected = ridge_loss(x, y, [(codes != k, codes == k) for k in range(3)])
    for labels in (
        codes,
        list(codes * 0.5),
        pd.Series(np.array(list("xyz"))[codes], dtype="category"),
    ):
        refits = bvd.refit(linear(x, y), folds=labels)
        assert bvd.decompose(refits, model=linear(x, y)).error == pytest.approx(expected)


def test_folds_keep_groups_whole():
    model, groups = linear(*data()), np.arange(60) // 5
    seen = in_bag(bvd.refit(model, folds=4, groups=groups, random_seed=0)).reshape(4, 12, 5)
    assert (seen == seen[..., :1]).all() and (seen.sum(0) == 3).all()
    with pytest.raises(ValueError, match="group"):
        bvd.refit(model, folds=np.arange(60) % 4, groups=groups)


@pytest.mark.parametrize("folds", [1, 61, np.arange(59) % 3, np.zeros(60), True, 2.5])
def test_folds_that_cannot_be(folds):
    with pytest.raises((ValueError, TypeError), match="folds"):
        bvd.refit(linear(*data()), folds=folds)


def two_outcomes(dims=(None, None), covariate=False):
    rng = np.random.default_rng(0)
    first = rng.normal(size=40)
    with pm.Model(coords={"a": range(40), "b": range(40)}) as model:
        mu = pm.Flat("mu")
        if covariate:
            mu = mu + pm.Normal("slope", 0, 1e-3) * pm.Data("x", rng.normal(size=40))
        pm.Normal("before", mu, 1, observed=first, dims=dims[0])
        pm.Normal("after", mu + pm.Flat("effect"), 1, observed=first + 1, dims=dims[1])
    return model, first.std() * np.sqrt(2 / 40)


@pytest.mark.parametrize(
    ("form", "paired", "together"),
    [
        ({"dims": "aa"}, None, True),
        ({"dims": "ab"}, None, False),
        ({"covariate": True}, None, True),
        ({}, True, True),
        ({}, False, False),
        ({"dims": "aa"}, False, False),
    ],
)
def test_outcomes_are_resampled_together_only_if_they_share_rows(form, paired, together):
    model, apart = two_outcomes(**form)
    refits = bvd.refit(model, 400, paired=paired, resample="bootstrap", random_seed=0)
    expected = 0 if together else apart
    assert float(refits.posterior["effect"].std()) == pytest.approx(expected, rel=0.12, abs=1e-4)


def test_where_nothing_says_so_it_asks():
    with pytest.raises(ValueError, match="paired="):
        bvd.refit(two_outcomes()[0])


def test_every_potential_is_declared():
    y = data()[1]
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Potential("penalty", -30 * mu**2)
        pm.Normal("y", mu, 1, observed=y)
    for call in (bvd.refit, lambda m: bvd.compare_priors({"a": m})):
        with pytest.raises(ValueError, match=r"'penalty'.*prior_potentials"):
            call(model)
    refits = bvd.refit(model, folds=np.arange(60) % 2, prior_potentials=["penalty"])
    np.testing.assert_allclose(refits.posterior["mu"][0], [y[1::2].sum() / 90, y[::2].sum() / 90])
