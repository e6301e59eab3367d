"""Groups, data sets and truths as users hold them."""

import arviz_base
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from linear import data, in_bag, linear

import pp_bvd as bvd

COLUMNS = list("abcd")


def named_model(x, y, rows=None):
    with pm.Model(
        coords={"term": COLUMNS, "row": range(len(y)) if rows is None else rows}
    ) as model:
        mean = pm.Data("x", x, dims=("row", "term")) @ pm.Normal("beta", dims="term")
        pm.Normal("y", mean, 1, observed=pm.Data("target", y, dims="row"), dims="row")
    return model


def is_whole(refits, groups):
    seen = pd.DataFrame(in_bag(refits).T).groupby(np.asarray(groups)).nunique()
    return (seen == 1).all(axis=None)


def test_a_column_of_a_shuffled_frame_is_in_order():
    x, y = data()
    groups = pd.Series(np.arange(60) // 5, np.random.default_rng(0).permutation(60))
    for model in (named_model(x, y), linear(x, y)):
        assert is_whole(bvd.refit(model, 20, groups=groups, random_seed=0), groups)


def test_groups_follow_the_rows_labels():
    rows = [f"r{k}" for k in range(60)]
    groups = pd.Series(np.arange(60) // 5, rows)
    refits = bvd.refit(named_model(*data(), rows), 20, groups=groups.sample(frac=1, random_state=0))
    assert is_whole(refits, groups)


def test_groups_skip_the_rows_that_bambi_drops():
    bambi = pytest.importorskip("bambi")
    x, y = data()
    frame = pd.DataFrame({"x": x[:, 0], "y": y, "site": np.arange(60) // 5})
    frame.loc[[0, 7], "x"] = np.nan
    model = bambi.Model("y ~ x", frame, dropna=True)
    for groups in ("site", frame["site"], frame.dropna()["site"]):
        assert is_whole(bvd.refit(model, 20, groups=groups), frame.dropna()["site"])


def test_too_few_units_are_refused_and_few_are_noted():
    model = linear(*data())
    with pytest.raises(ValueError, match="at least 3 groups"):
        bvd.refit(model, groups=np.arange(60) // 30)
    notes = bvd.decompose(bvd.refit(model, 20, block_length=12), model=model).notes
    assert "only 5 blocks" in notes[0] and "larger `n`" in notes[1]
    assert not bvd.decompose(bvd.refit(model), model=model).notes


def test_data_sets_are_aligned_by_label():
    model, sets = named_model(*data()), [data(30, seed=seed) for seed in range(3)]
    expected = [np.linalg.solve(x.T @ x + np.eye(4), x.T @ y) for x, y in sets]
    frames = [(pd.DataFrame(x, columns=COLUMNS), pd.Series(y)) for x, y in sets]
    held = [
        {"x": frames[0][0][COLUMNS[::-1]], "target": frames[0][1].sample(frac=1, random_state=0)},
        {"x": xr.DataArray(frames[1][0], dims=("row", "term")).T, "target": frames[1][1]},
        {"x": frames[2][0], "target": frames[2][1].to_frame()},
    ]
    found = bvd.refit(model, datasets=held).posterior["beta"].values[0]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_bad_data_set_is_named():
    x, y = data()
    with pytest.raises(ValueError, match=r"data set 1.*numbers of rows"):
        bvd.refit(linear(x, y), datasets=[{"x": x, "target": y}, {"x": x, "target": y[:1]}])
    with pm.Model() as model:
        group = pm.Data("group", np.arange(60) % 3)
        pm.Normal("y", pm.Normal("a", shape=3)[group], 1, observed=y)
    with pytest.raises(ValueError, match=r"data set 2.*out of bounds"):
        bvd.refit(model, datasets=[{"group": np.arange(60) % n} for n in (3, 2, 4)])


def test_truths_are_aligned_by_label():
    with pm.Model(coords={"u": ["p", "q"], "v": ["r", "s"]}) as model:
        pm.Normal("y", pm.Flat("m", dims=("u", "v")), 0.01, observed=np.zeros((3, 2, 2)))
    plain = np.array([[1.0, 2], [3, 4]])
    named = xr.DataArray(plain, {"u": ["p", "q"], "v": ["r", "s"]})
    for held in (named.T, named.isel(v=[1, 0]), named.to_pandas().iloc[::-1, ::-1]):
        refits = bvd.refit(model, 20, simulate_from={"m": held}, random_seed=0)
        table = bvd.decompose_parameters(refits, {"m": held})
        np.testing.assert_allclose(table["mean"], plain.ravel(), atol=0.01)
        np.testing.assert_allclose(table["bias"], 0, atol=0.01)
    with pytest.raises(ValueError, match="no value for v = 's'"):
        bvd.refit(model, simulate_from={"m": named.assign_coords(v=["r", "S"])})


def test_joined_refits_are_refused():
    model = linear(*data())
    refits = bvd.refit(model, 10)
    refits = arviz_base.convert_to_datatree(refits)
    draws = refits["posterior"].to_dataset()
    refits["posterior"] = xr.concat([draws, draws], "draw").assign_coords(draw=range(20))
    with pytest.raises(ValueError, match="cannot be joined"):
        bvd.decompose(refits, model=model)


LIKELIHOODS = {
    "Normal": lambda mean, s, **kw: pm.Normal("y", mean, s, **kw),
    "StudentT": lambda mean, s, **kw: pm.StudentT("y", 1 + s, mu=mean, sigma=s, **kw),
    "Censored": lambda mean, s, **kw: pm.Censored("y", pm.Normal.dist(mean, s), upper=2, **kw),
    "Truncated": lambda mean, s, **kw: pm.TruncatedNormal("y", mean, s, upper=3, **kw),
    "Mixture": lambda mean, s, **kw: pm.Mixture(
        "y", [0.8, 0.2], [pm.Normal.dist(mean, s), pm.Normal.dist(mean, 3)], **kw
    ),
}


@pytest.mark.parametrize(
    ("name", "dims"), [("Normal", None), ("StudentT", None), *((k, "row") for k in LIKELIHOODS)]
)
def test_data_sets_of_another_length_than_a_fixed_outcome(name, dims):
    def build(x, y):
        with pm.Model(coords={"row": range(len(y))}) as model:
            mean = pm.Data("x", x) @ pm.Normal("beta", shape=4)
            LIKELIHOODS[name](mean, pm.HalfNormal("s"), observed=y, dims=dims)
        return model

    (x, y), (new_x, new_y) = ((x, y.clip(max=2)) for x, y in (data(60), data(35, seed=1)))
    sets = [{"x": new_x, "y": new_y}] * 2
    ours, theirs = (bvd.refit(build(*own), datasets=sets) for own in ((x, y), (new_x, new_y)))
    for each in ("beta", "s"):
        np.testing.assert_allclose(ours.posterior[each], theirs.posterior[each], atol=1e-6)


def test_groups_of_a_shuffled_bambi_frame():
    bambi = pytest.importorskip("bambi")
    x, y = data()
    frame = pd.DataFrame({"x": x[:, 0], "y": y, "site": np.arange(60) // 5})
    frame = frame.sample(frac=1, random_state=0)
    model = bambi.Model("y ~ x", frame)
    for groups in ("site", frame["site"], frame["site"].sort_index()):
        assert is_whole(bvd.refit(model, 20, groups=groups), frame["site"])
