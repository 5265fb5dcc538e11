"""Calling a function on every rank of the torchrun that the environment asks for, as if it ran in this process."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from sdrsic.runtime.devices import LAUNCHED, rank
from sdrsic.runtime.errors import SdrsicError, exit_on_error
from sdrsic.runtime.files import write_bytes, write_text
from sdrsic.runtime.torchrun import FAILURES, OPTIONS, PREFIX, launch, process_group

T = TypeVar("T")


def run_on_ranks(work: Callable[[], T]) -> T:
    """Call the picklable ``work`` on every rank. Return the first rank's result, or raise the earliest error."""
    if not os.environ.get(OPTIONS) or LAUNCHED in os.environ:
        return work()
    shared = Path.cwd() if os.environ.get(PREFIX) else None  # other machines do not see this one's scratch folder
    with tempfile.TemporaryDirectory(prefix=".sdrsic-", dir=shared) as name:
        folder = Path(name)
        (folder / "work").write_bytes(pickle.dumps(work))
        status = launch(__name__, [name], {FAILURES: name})
        if failures := sorted(folder.glob("*.failure"), key=lambda file: file.stat().st_mtime_ns):
            raise SdrsicError(failures[0].read_text(encoding="utf-8"))
        if status:
            raise SdrsicError(f"torchrun ended with status {status}. Check {OPTIONS}, and run this again to resume.")
        return pickle.loads((folder / "result").read_bytes())


@contextmanager
def _reported(folder: Path) -> Iterator[None]:
    """Write an error to a file for the caller, so that it is shown once however many ranks meet it."""
    try:
        yield
    except SdrsicError as error:
        write_text(folder / f"{rank()}.failure", str(error))
        raise SystemExit(1) from None


def _work(folder: Path) -> None:
    # The inner one reports before the group ends, which the other ranks would take for the cause.
    with _reported(folder), process_group(), _reported(folder):
        result = pickle.loads((folder / "work").read_bytes())()
        if rank() == 0:
            write_bytes(folder / "result", pickle.dumps(result))


if __name__ == "__main__":
    with exit_on_error():
        _work(Path(sys.argv[1]))
