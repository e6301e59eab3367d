"""What `compare` says in words."""

import numpy as np
import pandas as pd
import pytest
from helpers import trace_of

import pp_bvd as bvd


def compared(designs, y):
    """Of regressions with wide priors and known noise."""
    rng, traces = np.random.default_rng(1), {}
    for name, x in designs.items():
        covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]) / 100)
        mu = rng.multivariate_normal(covariance @ x.T @ y, covariance, (2, 1000)) @ x.T
        traces[name] = trace_of({"mu": mu}, {"mu": ["row"], "y": ["row"]}, observed_data={"y": y})
    return bvd.compare(traces, family="Normal", params={"mu": "mu", "sigma": 1.0})


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 50))
    return x, rng.normal(x[:, 0] + x[:, 1])


@pytest.mark.parametrize(("width", "reason"), [(1, "bias"), (50, "variance")])
def test_it_says_who_wins_by_how_much_and_why(data, width, reason):
    x, y = data
    table = compared({"wrong": x[:, :width], "right": x[:, :2]}, y)
    words = table.attrs["verdict"]
    assert words.startswith(f"'right' wins, {table['loss_diff']['wrong']:.2f} nats")
    assert f"It wins by {reason}" in words
    assert " ".join(repr(table).split()).endswith(words)
    assert f"It wins by {reason}" in table._repr_html_()


def test_it_names_no_winner_within_the_error(data):
    x, y = data
    assert "cannot tell" in compared({"a": x[:, :1], "b": x[:, 1:2]}, y).attrs["verdict"]


def test_a_useless_predictor_loses_by_variance(data):
    x, y = data
    assert "by bias" not in compared({"a": x[:, :2], "b": x[:, :3]}, y).attrs["verdict"]


def test_what_is_derived_from_the_table_has_no_verdict(data):
    x, y = data
    table = compared({"a": x[:, :2], "b": x[:, :1]}, y)
    assert isinstance(table, pd.DataFrame)
    assert "wins" not in repr(table[["loss"]]) + repr(table.iloc[1:])


def test_unreliable_rows_stop_only_a_verdict_that_they_could_overturn(data):
    x, y = data
    # Each of these columns fits one row, whose true loss is then far beyond what PSIS finds.
    own = np.c_[x[:, :2], 100 * np.eye(400, 12)]
    with pytest.warns(UserWarning, match="Pareto k"):
        close = compared({"own": own, "near": np.c_[x[:, 0], x[:, 1] + 0.45 * x[:, 2]]}, y)
        far = compared({"own": own[:, :3], "far": x[:, 2:4]}, y)
    assert close.index[0] == "own" and close["unreliable"]["own"] >= 6
    assert close.attrs["verdict"].startswith("No winner")
    assert far.attrs["verdict"].startswith("'own' wins")
