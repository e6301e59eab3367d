import json
from pathlib import Path

import numpy as np
import pytest
from helpers import trace_of
from oracle.models import build

import pp_bvd as bvd
from pp_bvd.families import FAMILIES, ClosedForm

CASES = json.loads((Path(__file__).parent / "oracle" / "cases.json").read_text())
PLAIN = [
    case
    for case in CASES
    if "params" in case["likelihood"] and "components" not in case["likelihood"]
]


def check(result, case):
    closed = isinstance(FAMILIES.get(case["likelihood"]["dist"]), ClosedForm)
    gap = 0 if closed else case.get("pymc_gap") or 0
    relative, absolute = (1e-8, 1e-14) if closed else (1e-4, 1e-12 + gap)
    assert abs(result.variance - case["variance"]) <= relative * case["variance"] + absolute
    assert result.error == pytest.approx(case["error"], rel=1e-8, abs=1e-7 + gap)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_from_a_model(case):
    model, posterior = build(case)
    check(bvd.decompose(trace_of(posterior), model=model), case)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_repeating_every_member_changes_nothing(case):
    model, posterior = build(case)
    many = {name: np.repeat(draws, 50, 1) for name, draws in posterior.items()}
    check(bvd.decompose(trace_of(many), model=model), case)


@pytest.mark.parametrize("case", PLAIN, ids=lambda case: case["name"])
def test_from_arrays(case):
    spec = case["likelihood"]
    params = {name: np.asarray(values)[:, None] for name, values in spec["params"].items()}
    trace = bvd.from_predictions(
        [case["observed"]], spec["dist"], **params, **spec.get("fixed", {})
    )
    check(bvd.decompose(trace), case)
