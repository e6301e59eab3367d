from concurrent.futures import CancelledError
from types import SimpleNamespace

import numpy as np
import pytest
from families.catalogue import CATALOGUE
from families.dense_grid import members

import pp_bvd as bvd
from pp_bvd.workers import tasks


@pytest.mark.parametrize("calls", [0, 5, 20])
def test_an_abandoned_integral_stops_at_its_next_step(calls, monkeypatch):
    x, answers = np.array([-1.0, 1.2]), iter([False] * calls + [True])
    over = SimpleNamespace(is_set=lambda: next(answers))
    monkeypatch.setattr(tasks, "_thread", SimpleNamespace(over=over))
    with pytest.raises(CancelledError):
        bvd.decompose(members(400, 1.0, x)[0], model=CATALOGUE["StudentT"].model(x))
