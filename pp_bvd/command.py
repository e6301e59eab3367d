"""The ``pp-bvd`` command."""

import argparse
import json
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pp_bvd as bvd
from pp_bvd.decomposing.decompose import count_high_k
from pp_bvd.scoring.kinds import SPLITS

# The library's messages speak of Python arguments. These say the same for a shell.
_HINTS = {
    "family=": "Here, use --family NAME --param KEYWORD=VALUE.",
    "`var_name`": "Here, use --var-name.",
    "`model=`": "A model can be passed only from Python.",
}


def _parameter(text: str) -> tuple[str, Any]:
    keyword, separator, value = (part.strip() for part in text.partition("="))
    if not (keyword and separator and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEYWORD=VALUE, such as mu=theta")
    try:
        numbers = [float(each) for each in value.strip("[]").split(",")]
    except ValueError:
        return keyword, value
    return keyword, numbers if len(numbers) > 1 else numbers[0]


def _option(text: str) -> str:
    return text.lower().replace("-", "_")


def _figure(text: str) -> Path:
    """Checked first, so that a long run does not end in a slip of the file's name."""
    path = Path(text).expanduser()
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {path.parent} does not exist")
    if path.suffix.lower() not in (".png", ".svg", ".pdf") and path.suffix != ".html":
        raise argparse.ArgumentTypeError("the file must end in .png, .svg, .pdf or .html")
    if path.suffix == ".html" and not (find_spec("plotly") and find_spec("webcolors")):
        raise argparse.ArgumentTypeError("an .html file needs `pip install 'arviz-plots[plotly]'`")
    return path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pp-bvd",
        description="Split a trace's log loss into bias plus noise, and variance. Several traces "
        "are ranked by leave-one-out loss instead, with its two parts.",
        epilog="Example: pp-bvd fit.nc --family Normal --param mu=theta --param sigma=2.5",
    )
    add = parser.add_argument
    add(
        "traces",
        nargs="+",
        metavar="TRACE",
        help="a NetCDF file, a Zarr store, or a trace that ArviZ bundles",
    )
    add("--var-name", help="the outcome, if the trace has several")
    add("--family", help="PyMC's name for the likelihood; by default it is read from the trace")
    add(
        "--param",
        action="append",
        type=_parameter,
        metavar="KEYWORD=VALUE",
        help="one of the family's parameters: a variable in the trace, a number, or numbers "
        "separated by commas (repeatable)",
    )
    add(
        "--evaluate",
        type=_option,
        choices=("in_sample", "loo"),
        help="score in sample (default), or leave-one-out",
    )
    add(
        "--kind",
        type=_option,
        choices=[kind for kind in SPLITS if kind != "reverse_kl"],
        default="log",
        help="the loss and its split (default: log)",
    )
    add(
        "--diagnose",
        action="store_true",
        help="split the held-out loss by its causes, and say what to do next",
    )
    add("--json", action="store_true", help="print JSON instead of a table")
    add(
        "--plot",
        metavar="FILE",
        type=_figure,
        help="also write the figure: .png, .svg, .pdf or .html",
    )
    add("--version", action="version", version=f"%(prog)s {bvd.__version__}")
    return parser


def _as_json(value: Any) -> Any:
    """JSON has no NaN or infinity: an unknown is null, and an infinite loss is the text "inf"."""
    if isinstance(value, dict):
        return {str(key): _as_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _summary(result: bvd.Decomposition) -> dict[str, Any]:
    names = ("var_name", "family", "kind", "evaluate", "ensemble", "n_members", "n_observations")
    summary = {name: getattr(result, name) for name in (*names, *result.se)}
    summary |= {"se": result.se, "mcse": result.mcse, "notes": result.notes}
    if result.pareto_k is not None:
        summary["high_pareto_k"] = count_high_k(result)
    return summary | {"effective_parameters": result.effective_parameters}


def _shared(options: argparse.Namespace) -> dict[str, Any]:
    return {
        "var_name": options.var_name,
        "family": options.family,
        "params": dict(options.param) if options.param else None,
        "progressbar": sys.stderr.isatty(),
    }


def _compare(options: argparse.Namespace) -> tuple[Any, str, Any]:
    if options.kind != "log" or options.evaluate == "in_sample":
        raise ValueError("Traces are ranked by held-out log loss. Drop --kind and --evaluate.")
    if len(set(options.traces)) < len(options.traces):
        raise ValueError("A trace is named twice.")
    table = bvd.compare({name: name for name in options.traces}, **_shared(options))
    return table, repr(table), table.to_dict("index")


def _decompose(options: argparse.Namespace) -> tuple[Any, str, Any]:
    (trace,) = options.traces
    result = bvd.decompose(trace, evaluate=options.evaluate, kind=options.kind, **_shared(options))
    return result, repr(result), _summary(result)


def _diagnose(options: argparse.Namespace) -> tuple[Any, str, Any]:
    if len(options.traces) > 1:
        raise ValueError("--diagnose takes one trace.")
    if options.kind != "log" or options.evaluate == "in_sample":
        raise ValueError("A diagnosis is of the held-out log loss. Drop --kind and --evaluate.")
    result = bvd.diagnose(options.traces[0], **_shared(options))
    names = ("var_name", "family", "ensemble", "n_rows", *result.se, "se", "missing", "notes")
    summary = {name: getattr(result, name) for name in (*names, "covariates")} | {
        "findings": [{"text": x, "code": x.code, "nats": x.nats} for x in result.findings],
        "misfit": result.misfit.to_dict("records"),
        "terms": result.terms.to_dict("index"),
        "parameters": result.parameters.to_dict("index"),
        "more_data": result.more_data().to_dict(),
    }
    return result, repr(result), summary


def _run(options: argparse.Namespace) -> None:
    plot: Callable[..., Any]
    if options.diagnose:
        analyse, plot = _diagnose, bvd.plot_diagnosis
    elif len(options.traces) > 1:
        analyse, plot = _compare, bvd.plot_compare
    else:
        analyse, plot = _decompose, bvd.plot_decomposition
    result, text, summary = analyse(options)
    print(json.dumps(_as_json(summary), indent=2) if options.json else text)
    if options.plot:
        backend = "plotly" if options.plot.suffix == ".html" else "matplotlib"
        plot(result, backend=backend).savefig(options.plot)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings(record=True) as caught:
            _run(options)
    except (ValueError, TypeError, OSError, MemoryError) as error:
        hint = next((f" {text}" for key, text in _HINTS.items() if key in str(error)), "")
        print(f"pp-bvd: error: {error}{hint}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("pp-bvd: interrupted", file=sys.stderr)
        return 130
    for warning in caught:
        if issubclass(warning.category, UserWarning):
            print(f"pp-bvd: warning: {warning.message}", file=sys.stderr)
    return 0
