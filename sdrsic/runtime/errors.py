"""The one exception that stands for a user's mistake, and how programs end on it."""

import shlex
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

NO_MEMORY = ("can't allocate memory", "out of memory")  # as torch says it of a CPU, and of a GPU


class SdrsicError(Exception):
    """The input or the settings are wrong. The message names the file, the cause and the fix."""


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
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(phrase in str(error) for phrase in NO_MEMORY):
            raise
        advice = "Lower the size that needs it, such as a model's `width` or `batch_size`, or a search's `beam`."
        print(f"Error: There is not enough memory for this. {advice}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def some(items: Sequence[object], limit: int = 3) -> str:
    """List the first few items for a message: ``a, b, c and 7 more``."""
    shown = ", ".join(map(str, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def plural(count: int, noun: str) -> str:
    """Return a count with its noun for a message, as in ``1 tile`` or ``2,048 tiles``."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def own_command() -> str:
    """Return how the user can call the command: ``sdrsic``, or its full path if the environment is not activated."""
    script, on_path = Path(sys.executable).with_name("sdrsic"), shutil.which("sdrsic")
    if Path(sys.argv[0]).name == "sdrsic":
        script = Path(sys.argv[0]).absolute()
    if not script.exists():
        return f"{shlex.quote(sys.executable)} -m sdrsic"
    return "sdrsic" if on_path and script.samefile(on_path) else shlex.quote(str(script))
