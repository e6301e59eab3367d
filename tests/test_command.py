import json
import subprocess
import sys
from pathlib import Path

import arviz_stats
import numpy as np
import pytest
from arviz_base import load_arviz_data
from helpers import normal_variance

from pp_bvd.command import main

SCALES = [15, 10, 16, 11, 9, 11, 10, 18]


def output_of(capsys, *arguments):
    assert main([str(each) for each in arguments]) == 0
    return capsys.readouterr().out


@pytest.fixture(scope="module")
def expected():
    theta = load_arviz_data("centered_eight").posterior["theta"].values.reshape(-1, 8)
    return normal_variance(theta, np.array(SCALES, float)).sum()


def test_the_installed_command(expected):
    command = Path(sys.executable).with_name("pp-bvd")
    done = subprocess.run([command, "centered_eight"], capture_output=True, text=True, check=True)
    assert f"{expected:.2f}" in done.stdout and "in-sample" in done.stdout and not done.stderr


def test_files_and_named_parameters(expected, tmp_path, capsys):
    trace = load_arviz_data("centered_eight")
    trace.to_netcdf(tmp_path / "a b.nc")
    trace.to_zarr(tmp_path / "a.zarr")
    named = [
        "--family",
        "normal",
        "--param",
        "mu=theta",
        "--param",
        f"sigma={SCALES}",
        "--var-name",
        "obs",
    ]
    for arguments in ([tmp_path / "a b.nc"], [tmp_path / "a.zarr", *named]):
        found = json.loads(output_of(capsys, *arguments, "--json"))
        assert found["variance"] == pytest.approx(expected) and found["se"]["variance"] > 0


def test_several_traces_are_ranked(capsys, tmp_path):
    names = ["centered_eight", "non_centered_eight"]
    table = json.loads(output_of(capsys, *names, "--json"))
    for name in names:
        assert table[name]["loss"] == pytest.approx(-arviz_stats.loo(load_arviz_data(name)).elpd)
    text = output_of(capsys, *names, "--plot", tmp_path / "ranks.svg")
    assert f"{table[names[0]]['loss']:.2f}" in text
    assert "from variance" in (tmp_path / "ranks.svg").read_text()


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("html", b"<")])
def test_plot(suffix, start, capsys, tmp_path):
    output_of(capsys, "centered_eight", "--plot", path := tmp_path / f"a.{suffix}")
    assert path.read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.nc"], "does not exist"),
        ([__file__], "not a NetCDF"),
        (["centered_eight", "--var-name", "y"], "It has 'obs'"),
        (
            ["centered_eight", "--family", "Normal", "--param", "mu=theta", "--param", "sigma=1"],
            "does not match",
        ),
        (["centered_eight", "non_centered_eight", "--kind", "squared"], "held-out log loss"),
    ],
)
def test_errors_are_one_message(arguments, message, capsys):
    assert main(arguments) == 1
    out, error = capsys.readouterr()
    assert not out and message in error and error.count("\n") == 1


@pytest.mark.parametrize(
    ("path", "message"), [("a.docx", "must end in"), ("no/a.png", "not exist")]
)
def test_a_bad_figure_is_refused_before_any_work(path, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["nowhere.nc", "--plot", path])
    assert message in capsys.readouterr().err


def test_importing_needs_no_plots_and_the_command_no_pymc():
    code = (
        "import sys, pp_bvd.command as c; early = {'matplotlib', 'arviz_plots'} & set(sys.modules);"
        "c.main(['centered_eight']);"
        "print(early | {'pymc', 'pytensor', 'bambi'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "set()"
