"""The guard on outputs: a command replaces only what it wrote itself and nobody has edited since.

A hidden record beside each output, ``.NAME.sdrsic``, holds the command that wrote it and a hash of what it wrote. For
a table it also holds each image's ``content``, so that a replaced image is noticed even if the table lacks that column.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import atomic, read_versioned, sha256, write_json
from sdrsic.runtime.progress import say

FORMAT = 1  # of the record


class Existing(NamedTuple):
    """What a write would replace."""

    digest: str
    description: str


class OwnedFile:
    """An output file. Creating this object makes every check, so that a command fails before its work."""

    def __init__(self, path: Path, command: str, overwrite: bool = False) -> None:
        self.name, self.command, self._overwrite = path, command, overwrite
        self.contents: dict[str, str] = {}  # of the images that the next write names
        self.path = Path(os.path.realpath(path))  # a link stays a link, and its target is written
        if path.exists() and not path.is_file():
            raise SdrsicError(f"--output is {path}, which is not a plain file. Give the name of a file to write.")
        folder = next(parent for parent in self.path.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise SdrsicError(f"{path} cannot be written, since {folder} is not a folder that you may write in.")
        existing = self.existing()
        if existing and self._objection(existing) and overwrite:
            say(f"Replacing {existing.description}.")
        self._require_ours(existing)

    def existing(self) -> Existing | None:
        """Return what is there now, or None if nothing would be lost."""
        if not self.path.exists() or not (status := self.path.stat()).st_size:
            return None
        changed = datetime.fromtimestamp(status.st_mtime)
        return Existing(sha256(self.path), f"{self.name} ({status.st_size:,} bytes, saved {changed:%Y-%m-%d %H:%M})")

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield a scratch file, which replaces the output if the block succeeds."""
        with atomic(self.path) as scratch:
            yield scratch
            self.claim(sha256(scratch))

    def claim(self, digest: str) -> None:
        """Record the content that is about to be written, after checking that nobody edited the output meanwhile.

        The record names both the old content and the new, so the process may be killed on either side of the swap.
        """
        self._require_ours(existing := self.existing())
        ours = [existing.digest] if existing and not self._objection(existing) else []
        record = {"format": FORMAT, "command": self.command, "sha256": [*ours, digest], "contents": self.contents}
        write_json(_record_path(self.path), record, indent=None)
        self._overwrite = False  # the permission was for what was there at first, and not for later edits

    def _objection(self, existing: Existing) -> str | None:
        record = _read_record(self.path)
        if not record:
            return "sdrsic has no record of writing it"
        if existing.digest not in record.get("sha256", ()):
            return "it was changed after sdrsic wrote it"
        return None if record.get("command") == self.command else "another sdrsic command wrote it"

    def _require_ours(self, existing: Existing | None) -> None:
        if existing and not self._overwrite and (objection := self._objection(existing)):
            raise SdrsicError(
                f"This would replace {existing.description}, and {objection}. "
                "Give another --output, or replace it with --overwrite."
            )


def recorded_contents(path: Path) -> dict[str, str]:
    """Return the ``content`` that each of a table's images had when the table was written."""
    return _read_record(Path(os.path.realpath(path))).get("contents", {})


def _record_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sdrsic")


def _read_record(path: Path) -> dict[str, Any]:
    try:
        return read_versioned(_record_path(path), FORMAT)
    except SdrsicError:  # a missing or damaged record proves nothing
        return {}
