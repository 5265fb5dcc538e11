"""A checked copy of each of a source's files: one at hand, or one from the mirror or the publisher."""

import re
from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.download.catalogue import Source
from sdrsic.download.remote import Remote
from sdrsic.download.transfer import TransferError, transfer
from sdrsic.runtime import say

Mirror = str | Path | None  # an address or a folder, either holding SOURCE/FILE


def parse_mirror(text: str | None) -> Mirror:
    if not text:
        return None
    if text.lower().startswith(("http://", "https://")):
        return text.rstrip("/")
    if not (folder := Path(text).expanduser()).is_dir():
        raise SdrsicError(
            f"The mirror {_shown(text)} is neither a folder nor an http:// or https:// address. "
            "Correct --mirror or SDRSIC_MIRROR."
        )
    return folder


def gather(source: Source, store: Path, mirror: Mirror) -> list[Path]:
    """The files, in the catalogue's order. Those of a mirror that is a folder are read where they lie."""
    paths = []
    for remote in source.files:
        if remote.checksum is None:
            say(f"No checksum is known for {remote.name}: damage will be noticed, but not a change made on purpose.")
        if path := _at_hand(source, remote, store, mirror):
            if fault := remote.fault(path):
                raise SdrsicError(f"{path} is not the published file: {fault}. Move it away and run the command again.")
            say(f"Using {path}")
        elif isinstance(mirror, Path):
            raise SdrsicError(
                f"{mirror / source.name / remote.name} does not exist.\n{_by_hand(source, store, mirror)}"
            )
        else:
            path = store / source.name / remote.name
            url = f"{mirror}/{source.name}/{remote.name}" if mirror else remote.url
            try:
                transfer(url, remote, path)
            except TransferError as error:
                advice = _by_hand(source, store, mirror)
                raise SdrsicError(f"Cannot download {_shown(url)}: {error}.\n{advice}") from None
        paths.append(path)
    return paths


def _at_hand(source: Source, remote: Remote, store: Path, mirror: Mirror) -> Path | None:
    copies = (root / source.name / remote.name for root in (store, mirror) if isinstance(root, Path))
    return next((copy for copy in copies if copy.exists()), None)


def _by_hand(source: Source, store: Path, mirror: Mirror) -> str:
    missing = [remote.url for remote in source.files if not _at_hand(source, remote, store, mirror)]
    add = f"--corpus {source.corpus}" if source.corpus else source.name
    return "\n".join(
        [
            f"Run the command again to carry on, or with {'another ' if mirror else ''}--mirror. "
            f"Or first save these files in {store / source.name} yourself:",
            *(f"  {_shown(url)}" for url in missing),
            f"If you have the data unpacked already, use `sdrsic add {add} PATH`.",
        ]
    )


def _shown(url: str) -> str:
    """Without a user and password."""
    return re.sub(r"//[^/]*@", "//", url, count=1)
