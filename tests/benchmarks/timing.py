"""Clocks and tables for the benchmarks."""

import subprocess
import sys
import time


def seconds(call, repeats=1):
    """The best wall-clock time of some calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def in_fresh_process(module, function, *args, env=None):
    """What a function of these benchmarks returns, as numbers, when it is the first thing run."""
    code = f"import {module}; print(*{module}.{function}(*{args!r}))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=sys.path[0], env=env, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return [float(each) for each in done.stdout.splitlines()[-1].split()]


def peak_megabytes(reset=False):
    """This process's highest resident memory, on Linux."""
    if reset:
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith("VmHWM")) / 1024


def header(*columns):
    print("\n| " + " | ".join(columns) + " |\n|" + " --- |" * len(columns))


def row(*cells):
    shown = (
        f"{each:,.0f}" if each >= 100 else f"{each:.3g}"
        for each in cells
        if not isinstance(each, str)
    )
    print(
        "| " + " | ".join(each if isinstance(each, str) else next(shown) for each in cells) + " |",
        flush=True,
    )
