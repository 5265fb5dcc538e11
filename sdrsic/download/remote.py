"""A published file, and how to tell that a copy is the right one."""

import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path

MAX_BYTES = 4 << 30  # for one file, and for what a download unpacks to; Flickr8k, the largest, takes 1.1 GB


@dataclass(frozen=True)
class Remote:
    url: str
    checksum: str | None  # as in `sha256:HEX`; only a ZIP archive, which has checks of its own, may lack one

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def fault(self, copy: Path) -> str | None:
        """Why ``copy`` is not this file, or None if it is."""
        if self.checksum is None:
            return None if zipfile.is_zipfile(copy) else "it is not a whole ZIP archive"
        algorithm, _, expected = self.checksum.partition(":")
        with copy.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
        return None if found == expected else f"its {algorithm} is {found}, not {expected}"
