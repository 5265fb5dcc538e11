"""Messages and progress, on standard error so that results can be piped."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from sdrsic.runtime.devices import rank

LOG_INTERVAL = 20.0  # seconds between progress lines when there is no terminal
FOLLOWED = "_SDRSIC_FOLLOWED"  # set when `follow` shows one progress for all the stages, in place of their own
DEFERRED = "_SDRSIC_PRINTS_RESULTS"  # set when `sdrsic` prints the results, once DVC has had its last word
EXTRACTING, TRAINING, SCORING = "Extracting features", "Training", "Scoring"  # the steps of a followed run
MARK = "\x1e"  # starts a line that is meant for `follow`
LINES = 5  # that `follow` writes for a whole run when there is no terminal, beside one for each step

T = TypeVar("T")


def say(message: str) -> None:
    """Tell the user something. The first rank speaks for all."""
    if rank() == 0:
        print(message, file=sys.stderr, flush=True)


def log(message: str) -> None:
    """Say how the work is going, unless the whole run is being followed."""
    if FOLLOWED not in os.environ:
        say(message)


def report_share(step: str, share: float) -> None:
    """Tell ``follow`` how much of a step is done."""
    if FOLLOWED in os.environ:
        say(f"{MARK}{share} {step}")


def wording(text: str) -> str:
    """Return the text as it is. Wrapping a part of a message in this keeps it out of the code's fingerprints."""
    return text


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(label: str, total: int, step: str = "") -> Iterator[Callable[[int], None]]:
    """Yield ``advance(n)``, and show the time left: as a bar on a terminal, or as an occasional line in a log.

    ``step`` names the step of a followed run that this work is.
    """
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
        if step and total:
            report_share(step, done / total)
        if now - last >= LOG_INTERVAL and 0 < done < total:
            last = now
            log(f"{label}: {done / total:.0%}, {clock((now - start) * (total - done) / done)} left")

    if step and total:
        report_share(step, 0)
    yield advance


def counted(label: str, items: Sequence[T]) -> Iterator[T]:
    """Yield the items, while showing their ``progress``."""
    with progress(label, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


class Forecast:
    """This estimates the time left in a run of several steps, whose ``costs`` are in any one unit.

    The step under way is timed, and those after it are taken to go at its pace.
    """

    def __init__(self, costs: Mapping[str, float]) -> None:
        self._costs, self._step, self._first = costs, "", (0.0, 0.0)
        self._pace: float | None = None

    def update(self, step: str, share: float, now: float) -> tuple[float, float | None]:
        """Return the share of the whole run that is done, and the seconds left once there is a pace."""
        if step != self._step or share < self._first[0]:
            self._step, self._first = step, (share, now)
        steps = list(self._costs)
        left = (1 - share) * self._costs[step] + sum(self._costs[later] for later in steps[steps.index(step) + 1 :])
        if timed := (share - self._first[0]) * self._costs[step]:
            self._pace = (now - self._first[1]) / timed
        return 1 - left / sum(self._costs.values()), self._pace and self._pace * left


@contextmanager
def follow(costs: Mapping[str, float]) -> Iterator[Callable[[str], None]]:
    """Show one progress bar for a whole run, and yield a listener for the lines that its stages write."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    console, forecast, said = Console(stderr=True), Forecast(costs), ("", 0)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), "{task.fields[left]}"
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Preparing", total=1, left="")

        def listen(line: str) -> None:
            nonlocal said
            if not line.startswith(MARK):
                return say(line)
            share, step = line[1:].split(" ", 1)
            done, seconds = forecast.update(step, float(share), time.monotonic())
            left = "" if seconds is None else f"about {clock(seconds)} left in all"
            bar.update(task, description=step, completed=done, left=left)
            if left and done < 1 and not console.is_terminal and (step != said[0] or int(done * LINES) > said[1]):
                said = step, int(done * LINES)
                say(f"{step}: {done:.0%} of the run done, {left}")

        yield listen
