"""Keeping two processes from one piece of work."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sdrsic.core.errors import SdrsicError


@contextmanager
def exclusive(path: Path, refusal: str) -> Iterator[None]:
    """Hold a lock that ends with the process, however that ends. Where files cannot be locked, go on without."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SdrsicError(refusal) from None
            except OSError:
                pass
        yield
