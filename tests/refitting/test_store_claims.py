"""A store belongs to one model, and to one of several jobs that start on it."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pp_bvd as bvd
from pp_bvd.io.store import Store


@pytest.mark.parametrize("attempt", range(5))
def test_one_of_several_jobs_claims_a_new_folder(tmp_path, attempt):
    ready = Barrier(6)

    def claim(seed):
        store = Store(tmp_path / "store")
        ready.wait()
        try:
            store.claim({"seed": seed}, [], {})
        except ValueError:
            return None
        return seed

    with ThreadPoolExecutor(6) as pool:
        winners = [each for each in pool.map(claim, range(6)) if each is not None]
    assert winners == [Store(tmp_path / "store").seed]
    assert {x.name for x in (tmp_path / "store").iterdir()} - {".lock"} == {"pp_bvd_store.json"}


def test_an_edit_that_only_matters_far_from_the_start_is_seen(tmp_path):
    def model(cap):
        with pm.Model() as made:
            pm.Normal("y", pt.minimum(pm.Normal("mu", 0, 99), cap), 1, observed=np.arange(45.0, 55))
        return made

    first = bvd.refit(model(90), 5, store=tmp_path, random_seed=0)
    assert bvd.refit(model(90), 5, store=tmp_path).posterior.equals(first.posterior)
    with pytest.raises(ValueError, match="model or data differs"):
        bvd.refit(model(80), 5, store=tmp_path, random_seed=0)
