"""``from_predictions``, with arrays, pandas and labels."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import normal_variance
from numpy.testing import assert_allclose
from scipy import special, stats

import pp_bvd as bvd

RNG = np.random.default_rng
MU, Y = RNG(0).normal(size=(7, 5)), RNG(1).normal(size=5)
P = special.softmax(RNG(2).normal(size=(7, 5, 3)), -1)
CODES, NAMES = np.array([2, 0, 1, 1, 0]), np.array(["ant", "bee", "cat"])
INDEXES = {
    "shuffled numbers": pd.Index([3, 0, 4, 1, 2]),
    "a test split": pd.Index([31, 7, 12, 90, 2]),
    "text": pd.Index(list("edcba"), name="id"),
    "dates": pd.date_range("2020", periods=5, tz="UTC"),
    "pairs": pd.MultiIndex.from_arrays([list("aabbc"), [1, 2, 1, 2, 1]], names=["site", "visit"]),
}


def check(trace, mu=MU, sigma=1.0, **kwargs):
    found = bvd.decompose(trace, **kwargs).pointwise
    assert_allclose(found["variance"], normal_variance(mu, sigma), rtol=1e-6)
    assert_allclose(found["error"], -stats.norm.logpdf(Y, mu, sigma).mean(0), rtol=1e-6)
    return found


@pytest.mark.parametrize(
    "y", [Y, list(Y), Y[:, None], pd.DataFrame({"t": Y}), pd.Series(Y, dtype="Float64")]
)
@pytest.mark.parametrize(
    "mu", [MU, MU.tolist(), MU.astype("float32"), MU[..., None], list(MU), pd.DataFrame(MU.T)]
)
def test_targets_and_members_in_any_container(y, mu):
    check(bvd.from_predictions(y, "normal", mu=mu, sigma=1))


@pytest.mark.parametrize("sigma", [np.arange(1.0, 6), np.arange(1.0, 8)[:, None], np.exp(MU)])
def test_a_scale_for_each_row_or_member(sigma):
    check(bvd.from_predictions(Y, "Normal", mu=MU, sigma=sigma), sigma=sigma)


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("n_members", [5, 7])
def test_pandas_is_aligned_by_label(index, n_members, tmp_path):
    index, mu, sigma = INDEXES[index], MU[:n_members], np.arange(1.0, 6)
    y, order = pd.Series(Y, index), [4, 2, 0, 1, 3]
    frame = pd.DataFrame(mu.T, index, [f"m{k}" for k in range(n_members)]).iloc[order]
    for given in (frame, frame.T, [frame[name] for name in frame], dict(frame)):
        trace = bvd.from_predictions(y, "Normal", mu=given, sigma=pd.Series(sigma, index)[::-1])
        assert list(check(trace, mu, sigma).get_index("observation")) == list(index)
    trace.to_netcdf(tmp_path / "members.nc")
    check(tmp_path / "members.nc", mu, sigma)


def test_fresh_row_numbers_beside_a_shuffled_index_are_not_guessed_at():
    y = pd.Series(Y, INDEXES["a test split"])
    with pytest.raises(ValueError, match="match only in part"):
        bvd.from_predictions(y, "Normal", mu=pd.DataFrame(MU.T), sigma=1)
    check(bvd.from_predictions(y.rename(lambda k: k + 9), "Normal", mu=pd.DataFrame(MU.T), sigma=1))
    with pytest.raises(ValueError, match="no value for 31, 7, 12, 90"):
        bvd.from_predictions(y, "Normal", mu=pd.DataFrame(MU.T, [2, 3, 4, 5, 6]), sigma=1)


def test_a_square_frame_whose_labels_do_not_tell_is_refused():
    with pytest.raises(ValueError, match="which axis"):
        bvd.from_predictions(pd.Series(Y), "Normal", mu=pd.DataFrame(MU[:5]), sigma=1)


def test_xarray_is_aligned_by_name():
    y = xr.DataArray(Y, dims="case")
    mu = xr.DataArray(MU[:5].T, dims=["case", "member"])
    sigma = xr.DataArray(np.arange(1.0, 6), dims="member")
    check(bvd.from_predictions(y, "Normal", mu=mu, sigma=sigma), MU[:5], sigma.values[:, None])


def test_a_repeated_index_is_fine_in_one_order():
    index = list("aabbc")
    frame = pd.DataFrame(MU.T, index)
    check(bvd.from_predictions(pd.Series(Y, index), "Normal", mu=frame, sigma=1))
    with pytest.raises(ValueError, match="repeat"):
        bvd.from_predictions(pd.Series(Y, index), "Normal", mu=frame[::-1], sigma=1)


CLASSES = {
    "codes": (CODES, P, None),
    "text": (NAMES[CODES], P, None),
    "pandas text": (pd.Series(NAMES[CODES], dtype="string"), P, None),
    "one column": (pd.DataFrame({"t": NAMES[CODES]}), P, None),
    "categories": (pd.Series(pd.Categorical(NAMES[CODES])), P, None),
    "own order": (NAMES[CODES], P[..., ::-1], NAMES[::-1]),
    "numbers from one": (CODES + 1, P, None),
    "numbers with gaps": (CODES * 10 - 5, P, None),
    "floats against integers": (CODES + 1.0, P, [1, 2, 3]),
    "frames with named classes": (
        NAMES[CODES],
        [pd.DataFrame(each, columns=NAMES).iloc[:, ::-1] for each in P],
        None,
    ),
    "shuffled frames": (pd.Series(CODES), [pd.DataFrame(each)[::-1] for each in P], None),
    "named classes": (
        NAMES[CODES],
        xr.DataArray(P, {"class": NAMES}, ["member", "row", "class"])[..., ::-1],
        None,
    ),
    "float32": (CODES, P.astype("float32"), None),
}


@pytest.mark.parametrize("case", CLASSES)
def test_class_labels(case):
    y, p, classes = CLASSES[case]
    found = bvd.decompose(bvd.from_predictions(y, "Categorical", p=p, classes=classes)).pointwise
    assert_allclose(found["error"], -np.log(P[:, range(5), CODES]).mean(0), rtol=1e-6)
    assert_allclose(found["variance"], -np.log(stats.gmean(P).sum(-1)), rtol=1e-5)


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (-1, 1), (1, 2), (0.0, 1.0)])
def test_two_classes(labels):
    success, p = CODES > 0, P[..., 0]
    trace = bvd.from_predictions(np.take(labels, success * 1), "Bernoulli", p=p)
    expected = -stats.bernoulli.logpmf(success, p).mean(0)
    assert_allclose(bvd.decompose(trace).pointwise["error"], expected)


def test_point_predictions():
    squared = bvd.decompose(bvd.from_predictions(Y[:, None], point=MU), kind="squared")
    assert_allclose(squared.pointwise["variance"], MU.var(0))
    assert_allclose(squared.pointwise["error"], np.square(MU - Y).mean(0))
    votes = P.argmax(-1)
    for y, point in ((CODES, votes), (NAMES[CODES], NAMES[votes].astype(object))):
        result = bvd.decompose(bvd.from_predictions(y, point=point), kind="zero_one")
        assert_allclose(result.pointwise["error"], (votes != CODES).mean(0))
        assert_allclose(result.pointwise["variance"], 1 - stats.mode(votes).count / 7)


@pytest.mark.parametrize(
    "y", [[0, None, 1, 2, 3], pd.Series([0, None, 1, 2, 3], dtype="Int64"), [0, pd.NA, 1, 2, 3]]
)
def test_missing_targets_are_left_out(y):
    result = bvd.decompose(bvd.from_predictions(y, "Normal", mu=MU, sigma=1))
    assert result.variance == pytest.approx(np.delete(MU, 1, 1).var(0).sum() / 2)


def test_one_observation_and_vector_outcomes():
    one = bvd.from_predictions([0.5], "Normal", mu=MU[:, :1], sigma=1)
    assert bvd.decompose(one).variance == pytest.approx(MU[:, 0].var() / 2)
    y = pd.DataFrame(P[0], list("abcde"))
    result = bvd.decompose(bvd.from_predictions(y, "MvNormal", mu=P, cov=np.eye(3)))
    assert_allclose(result.pointwise["error"], -stats.norm.logpdf(P[0], P).sum(-1).mean(0))


@pytest.mark.parametrize(
    ("y", "family", "params", "message"),
    [
        (Y, "Normal", {"mu": MU.T, "sigma": 1}, "members by observations"),
        (Y, "Normal", {"mu": MU, "sigma": np.ones(7)}, r"\(members, 1\)"),
        (Y, "Normal", {"mu": MU, "sigma": np.ones((3, 5))}, "one number of members"),
        (Y, "Normal", {"mu": Y, "sigma": 1}, "members by observations"),
        (Y, "Normal", {"mu": MU, "sigma": Y[:, None] ** 2}, "one number of members"),
        (Y, "Normal", {"loc": MU}, "Normal takes"),
        (Y, "Normal", {"mu": MU, "sigma": "s"}, "'sigma' must hold numbers"),
        (Y, None, {"mu": MU}, "either a family"),
        (np.c_[Y, Y], "Normal", {"mu": MU, "sigma": 1}, "`y` needs 1 dim"),
        (NAMES[CODES], "Normal", {"mu": MU, "sigma": 1}, "holds labels"),
        (NAMES[CODES % 2], "Categorical", {"p": P}, "Pass `classes=`"),
        (pd.Categorical(NAMES[CODES], NAMES[::-1]), "Categorical", {"p": P}, "Pass `classes=`"),
        (CODES % 2 + 2, "Categorical", {"p": P}, "Pass `classes=`"),
        (NAMES[CODES], "Categorical", {"p": P, "classes": list("xyz")}, "not among `classes`"),
        (CODES, "Categorical", {"p": 2 * P}, "add up to one"),
        (Y, "Normal", {"mu": np.where(Y[3] == Y, np.nan, MU), "sigma": 1}, "observation = 3"),
    ],
)
def test_bad_predictions_name_the_cause(y, family, params, message):
    with pytest.raises(ValueError, match=message):
        bvd.decompose(bvd.from_predictions(y, family, **params))
