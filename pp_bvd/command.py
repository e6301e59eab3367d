"""The ``pp-bvd`` command."""

import argparse
import json
import math
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import pp_bvd as bvd
from pp_bvd.analysis.kinds import SPLITS
from pp_bvd.analysis.plan import EVALUATIONS


def _parameter(text: str) -> tuple[str, Any]:
    keyword, separator, value = (part.strip() for part in text.partition("="))
    if not (keyword and separator and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEYWORD=VALUE, such as mu=theta")
    try:
        numbers = [float(each) for each in value.strip("[]").split(",")]
    except ValueError:
        return keyword, value
    return keyword, numbers if len(numbers) > 1 else numbers[0]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pp-bvd",
        description="Split a trace's log loss into bias plus noise, and variance.",
        epilog="Example: pp-bvd centered_eight --family Normal --param mu=theta --param sigma=sigma",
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
    add("--evaluate", choices=EVALUATIONS[:2], help="score in sample (default), or leave-one-out")
    add(
        "--kind",
        choices=[kind for kind in SPLITS if kind != "reverse_kl"],
        default="log",
        help="the loss and its split (default: log)",
    )
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--version", action="version", version=f"%(prog)s {bvd.__version__}")
    return parser


def _as_json(value: Any) -> Any:
    """JSON has no NaN or infinity: an unknown is null, and an infinite loss is the text "inf"."""
    if isinstance(value, dict):
        return {str(key): _as_json(each) for key, each in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _summary(result: bvd.Decomposition) -> dict[str, Any]:
    names = ("var_name", "family", "kind", "evaluate", "ensemble", "n_members", "n_observations")
    summary = {name: getattr(result, name) for name in (*names, *result.se)}
    summary |= {"se": result.se, "mcse": result.mcse, "notes": result.notes}
    if result.pareto_k is not None:
        summary["high_pareto_k"] = int((result.pareto_k > result.good_k).sum())
    return summary | {"effective_parameters": result.effective_parameters}


def _run(options: argparse.Namespace) -> str:
    params = dict(options.param) if options.param else None
    result = bvd.decompose(
        options.traces[0],
        var_name=options.var_name,
        family=options.family,
        params=params,
        evaluate=options.evaluate,
        kind=options.kind,
        progressbar=sys.stderr.isatty(),
    )
    return json.dumps(_as_json(_summary(result)), indent=2) if options.json else repr(result)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings(record=True) as caught:
            print(_run(options))
    except (ValueError, TypeError, OSError, MemoryError) as error:
        hint = " Here, use --family NAME --param KEYWORD=VALUE." if "family=" in str(error) else ""
        hint = hint or (" Here, use --var-name." if "`var_name`" in str(error) else "")
        print(f"pp-bvd: error: {error}{hint}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("pp-bvd: interrupted", file=sys.stderr)
        return 130
    for warning in caught:
        if "Pareto k" in str(warning.message):
            print(f"pp-bvd: warning: {warning.message}", file=sys.stderr)
    return 0
