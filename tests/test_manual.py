"""The manual's examples run, and the output that it quotes is today's."""

import re
from pathlib import Path

import matplotlib
import pytest

import pp_bvd as bvd

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["traces", "refits", "comparing", "diagnosing", "plots"])
def test_examples_run(page, tmp_path, monkeypatch):
    import pymc as pm

    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    sample = pm.sample
    # The examples' own sampler would fork the test process, and take most of the time.
    quick = {"draws": 300, "tune": 300, "chains": 2, "cores": 1, "progressbar": False}
    monkeypatch.setattr(pm, "sample", lambda **given: sample(**given | quick))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.S)
    assert blocks
    with matplotlib.rc_context():
        exec("\n".join(blocks), {})


@pytest.mark.parametrize("page", ["README.md", "docs/reading.md"])
def test_quoted_output(page):
    assert repr(bvd.decompose("centered_eight")) in (ROOT / page).read_text()
