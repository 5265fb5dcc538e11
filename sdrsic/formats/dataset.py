"""Ingestion and tokenizing store a dataset in several files, so that an edit reruns only what it affects."""

import csv
import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from sdrsic.formats.vocabulary import Vocabulary
from sdrsic.runtime.files import atomic, read_versioned, sha256, write_json
from sdrsic.runtime.progress import progress

FORMAT = 1
SPLITS = ("train", "val", "test")
HELD_OUT = ("val", "test")

Captions = dict[str, list[str]]  # image name -> its captions
Splits = dict[str, dict[str, int | str]]  # split -> image name -> its `image_id` in COCO results


def splits_in(predictions: Path) -> list[str]:
    """Return the splits that a folder of predictions has. Another system's may lack the validation split."""
    return [split for split in HELD_OUT if split == "test" or (predictions / f"{split}.json").exists()]


def write_captions(path: Path, captions: Captions, **by_image: Mapping[str, Any]) -> None:
    """Write the captions, with any images' ``tags``, training ``weights`` and the ``sources`` they were pooled from."""
    write_json(path, {"format": FORMAT, "captions": captions} | {k: v for k, v in by_image.items() if v}, indent=0)


def read_by_image(path: Path, key: Literal["weights", "sources", "tags"]) -> dict[str, Any]:
    return dict(read_versioned(path, FORMAT).get(key, {}))


def read_captions(path: Path) -> Captions:
    return dict(read_versioned(path, FORMAT)["captions"])


def write_splits(path: Path, splits: Splits) -> None:
    write_json(path, {"format": FORMAT, "splits": splits}, indent=0)


def read_splits(path: Path) -> Splits:
    return dict(read_versioned(path, FORMAT)["splits"])


def write_vocabulary(path: Path, vocabulary: Vocabulary) -> None:
    write_json(path, {"format": FORMAT, "words": vocabulary.words}, indent=0)


def read_vocabulary(path: Path) -> Vocabulary:
    return Vocabulary(read_versioned(path, FORMAT)["words"])


def write_image_list(
    path: Path, folder: Path, images: Mapping[str, str], digest: Callable[[Path], str] = sha256
) -> None:
    """Write each image's id, path and content hash. Captions and splits are left out, so an edit extracts nothing.

    ``images`` maps each id to its path within ``folder``.
    """
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
        progress("Hashing images", len(images)) as advance,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "path", "sha256"])
        for name in sorted(images):
            writer.writerow([name, images[name], digest(folder / images[name])])
            advance(1)


def read_image_list(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each image's id and path."""
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            yield row["id"], row["path"]


def read_hashes(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each image's id and the SHA-256 of its content."""
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            yield row["id"], row["sha256"]


def fingerprint(path: Path) -> str:
    """Return one hash of every image's id and content, wherever its file lies."""
    digest = hashlib.sha256()
    for name, content in read_hashes(path):
        digest.update(f"{name}\0{content}\0".encode())
    return digest.hexdigest()
