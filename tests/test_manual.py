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


@pytest.fixture
def run(tmp_path, monkeypatch):
    import pymc as pm

    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    sample = pm.sample
    # The examples' own sampler would fork the test process, and take most of the time.
    quick = {"draws": 300, "tune": 300, "chains": 2, "cores": 1, "progressbar": False}
    monkeypatch.setattr(pm, "sample", lambda **given: sample(**given | quick))

    def run(page):
        names = {"__name__": "__main__"}
        exec("\n".join(examples(page)), names)
        return names

    with matplotlib.rc_context():
        yield run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, run):
    run(page)


def test_readme_quotes_what_its_examples_print(run):
    """Draws differ between machines, so the numbers need only be close."""
    names, text = run(ROOT / "README.md"), (ROOT / "README.md").read_text()
    diagnosis, table = names["diagnosis"], names["table"]
    for part, value in diagnosis.to_frame()["estimate"].items():
        quoted = re.search(rf"^ *{part} +(\S+)", text, re.M)[1]
        assert float(quoted) == pytest.approx(value, rel=0.1, abs=1)
    for name, value in table["loss"].items():
        quoted = re.search(rf"^{name} +\d +(\S+)", text, re.M)[1]
        assert float(quoted) == pytest.approx(value, abs=1)
    bend = next(each for each in diagnosis.findings if each.code == "mean")
    for sentence in (bend, table.attrs["verdict"].split(":")[0]):
        assert words(sentence) in words(text)


def words(text):
    return " ".join(re.findall("[A-Za-z]+", text))


def test_quoted_output():
    assert repr(bvd.decompose("centered_eight")) in (ROOT / "docs" / "reading.md").read_text()
