"""The progress bar."""

import time
from collections.abc import Generator, Iterable

_QUIET_SECONDS = 1.0


def progress[T](results: Iterable[T], count: int, description: str, enabled: bool) -> Generator[T]:
    """Pass results through, with a bar on standard error once the run proves long."""
    results, start = iter(results), time.monotonic()
    for done, result in enumerate(results, 1):
        yield result
        if enabled and done < count and time.monotonic() - start > _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
                task = bar.add_task(description, total=count, completed=done)
                for later in results:
                    bar.advance(task)
                    yield later
