"""From a source to its finished folder, which appears whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.core.locks import exclusive
from sdrsic.download.catalogue import Source
from sdrsic.download.gather import Mirror, gather
from sdrsic.download.output import Output
from sdrsic.runtime import say

STORE = "files"  # the published files, laid out as a mirror is
RECEIPT = "SDRSIC_DOWNLOAD"  # holds the terms, and tells a finished folder from one of the user's


def prepare(source: Source, root: Path, mirror: Mirror) -> Path:
    """Fetch and unpack under ``root``, unless that is done already. Returns the folder."""
    say(f"Terms of use: {source.terms}")
    folder = root / source.name
    if (folder / RECEIPT).is_file():
        say(f"{folder} is already there, so nothing is downloaded.")
        return folder
    if root.exists() and not root.is_dir():
        raise SdrsicError(f"{root} is not a folder. Give --to another place.")

    lock = root / f".{source.name}.lock"
    with exclusive(lock, f"Another `sdrsic download` holds {lock}. Wait for it to end."):
        if folder.is_symlink() or folder.exists():
            raise SdrsicError(
                f"{folder} already exists, and `sdrsic download` did not make it. "
                "Move it away, give --to another folder, or use it as it is with `sdrsic add`."
            )
        files = gather(source, root / STORE, mirror)
        say(f"Unpacking into {folder}")
        with _staged(folder) as scratch:
            output = Output(scratch, sum(file.stat().st_size for file in files))
            source.unpack(files, output)
            (scratch / RECEIPT).write_text(f"{source.terms}\n", encoding="utf-8")
    return folder


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """Yield a free path that becomes ``folder`` only if the block succeeds."""
    scratch = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
    try:
        yield scratch
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
