"""The one exception that stands for a user's mistake, and how programs end on it."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class SdrsicError(Exception):
    """Bad input or settings. The message names the file, the cause and the fix."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the program with one message and no traceback on a user's or the system's error.

    SIGTERM unwinds like Ctrl-C, so that scratch files are removed and child processes ended.
    """
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except BrokenPipeError:
        raise SystemExit(1) from None
    except (SdrsicError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def some(items: Sequence[object], limit: int = 3) -> str:
    """List the first few items for a message: ``a, b, c and 7 more``."""
    shown = ", ".join(map(str, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
