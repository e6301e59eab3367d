"""The manual's examples run, and the output that it quotes is today's."""

import re
from pathlib import Path

import matplotlib
import pytest

import pp_bvd as bvd

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.S)


PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    import pymc as pm

    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    sample = pm.sample
    # The examples' own sampler would fork the test process, and take most of the time.
    quick = {"draws": 300, "tune": 300, "chains": 2, "cores": 1, "progressbar": False}
    monkeypatch.setattr(pm, "sample", lambda **given: sample(**given | quick))
    with matplotlib.rc_context():
        exec("\n".join(examples(page)), {"__name__": "__main__"})


def test_quoted_output():
    assert repr(bvd.decompose("centered_eight")) in (ROOT / "docs" / "reading.md").read_text()
