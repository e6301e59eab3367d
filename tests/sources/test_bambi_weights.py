"""Bambi's weighted responses."""

import numpy as np
import pandas as pd
import pytest
from helpers import normal_variance, trace_of

import pp_bvd as bvd

bmb = pytest.importorskip("bambi")


def test_weights_are_refused_with_a_way_out():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=20), "y": rng.normal(size=20), "w": [1, 2] * 10})
    slope = rng.normal(size=(1, 9))
    trace = trace_of({"x": slope, "sigma": np.ones((1, 9))})
    with pytest.raises(ValueError, match="without `weighted`"):
        bvd.decompose(trace, model=bmb.Model("weighted(y, w) ~ 0 + x", data))
    result = bvd.decompose(trace, model=bmb.Model("y ~ 0 + x", data))
    assert result.variance == pytest.approx(normal_variance(slope.T * data["x"].values, 1.0).sum())
