"""The image list: id, path and content hash. It has no captions or splits, so editing those never re-extracts."""

import csv
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from sdrsic.core.files import atomic, sha256
from sdrsic.runtime import progress


def write_image_list(path: Path, folder: Path, images: Mapping[str, str]) -> None:
    """``images`` maps each id to its path within ``folder``."""
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
        progress("Hashing images", len(images)) as advance,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "path", "sha256"])
        for name in sorted(images):
            writer.writerow([name, images[name], sha256(folder / images[name])])
            advance(1)


def read_image_list(path: Path) -> Iterator[tuple[str, str]]:
    """Each id and path, one at a time."""
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            yield row["id"], row["path"]


def fingerprint(path: Path) -> str:
    """One hash of every image's id and content, wherever its file lies."""
    digest = hashlib.sha256()
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            digest.update(f"{row['id']}\0{row['sha256']}\0".encode())
    return digest.hexdigest()
