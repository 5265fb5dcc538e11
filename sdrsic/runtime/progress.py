"""Messages and progress, on standard error so that results can be piped."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from sdrsic.runtime.devices import rank

LOG_INTERVAL = 20.0  # seconds between progress lines when there is no terminal


def say(message: str) -> None:
    """Tell the user something, on standard error so that results can be piped. The first rank speaks for all."""
    if rank() == 0:
        print(message, file=sys.stderr, flush=True)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield ``advance(n)``. Shows the time left: a bar on a terminal, a line now and then in a log."""
    if sys.stderr.isatty() and rank() == 0:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=2) as bar:
            task = bar.add_task(escape(label), total=total)
            yield lambda count: bar.advance(task, count)
        return

    start = last = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, last
        done += count
        now = time.monotonic()
        if now - last >= LOG_INTERVAL and 0 < done < total:
            last = now
            say(f"{label}: {done / total:.0%}, {clock((now - start) * (total - done) / done)} left")

    yield advance
