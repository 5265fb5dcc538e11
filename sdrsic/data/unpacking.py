"""Turning the published files of each download into a dataset or a corpus folder.

Every file but Sydney's archive has matched a pinned checksum by now, so only that archive needs checks.
"""

import gzip
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow.parquet as pq

from sdrsic.data.tokenizer import tokenize, without_marks
from sdrsic.formats.dataset import SPLITS
from sdrsic.imagery.images import SUFFIXES
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import write_json, write_text
from sdrsic.runtime.progress import counted, say

MAX_EXPANSION = 50  # of an archive's size. Images barely compress, and text about fivefold
UCM_CAPTIONS = [f"caption_{number}" for number in range(1, 6)]
BATCH = 32  # rows


def unpack_sydney(files: list[Path], folder: Path) -> None:
    """Take only the annotations and the images, since no checksum is known for this archive."""
    _unzip(files[0], folder, ("dataset.json", *SUFFIXES))
    if not any(folder.rglob("dataset.json")):
        raise _unusable(files[0], "it holds no dataset.json")


def unpack_flickr8k(files: list[Path], folder: Path) -> None:
    for archive in files:
        _unzip(archive, folder, ("",))


def _unzip(path: Path, folder: Path, endings: tuple[str, ...]) -> None:
    """Extract the members with these endings. zipfile keeps every name inside the folder, and makes no link."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [one for one in archive.infolist() if one.filename.lower().endswith(endings)]
            members = [one for one in members if "__MACOSX" not in one.filename]
            if sum(one.file_size for one in members) > MAX_EXPANSION * path.stat().st_size:
                raise _unusable(path, "it would expand further than any real copy does")
            for member in counted(f"Unpacking {path.name}", members):
                archive.extract(member, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise _unusable(path, f"it is damaged ({error})") from None


def _unusable(path: Path, why: str) -> SdrsicError:
    return SdrsicError(f"{path} cannot be unpacked: {why}. Delete it and get it again, from elsewhere if this recurs.")


def unpack_ucm(files: list[Path], folder: Path) -> None:
    """Join the train, val and test tables. Images are numbered in the order of their names, as in the authors' JSON."""
    found = []
    for split, path in zip(SPLITS, files, strict=True):
        for name, row in _write_images(path, folder / "imgs", "file_name", UCM_CAPTIONS):
            sentences = [{"raw": row[column]} for column in UCM_CAPTIONS if row[column]]
            found.append({"filename": name, "split": split, "sentences": sentences})
    found.sort(key=lambda image: re.sub(r"\d+", lambda digits: digits[0].zfill(9), str(image["filename"])))
    write_json(folder / "dataset.json", {"images": [{"imgid": n, **image} for n, image in enumerate(found)]}, indent=1)


def unpack_rsicd(files: list[Path], folder: Path) -> None:
    """Take captions and splits from the authors' JSON, which is the first file, and only images from the tables."""
    captions, *tables = files
    shutil.copyfile(captions, folder / captions.name)
    for path in tables:
        _write_images(path, folder / "RSICD_images", "filename")


def _write_images(
    path: Path, folder: Path, name_column: str, others: Sequence[str] = ()
) -> list[tuple[str, dict[str, Any]]]:
    """Write each image of a Parquet table to a file, and return the file names with the rest of their rows."""
    say(f"Unpacking {path.name}")
    folder.mkdir(exist_ok=True)
    written = []
    with pq.ParquetFile(path) as table:
        for batch in table.iter_batches(BATCH, columns=[name_column, "image", *others]):
            for row in batch.to_pylist():
                name = PurePosixPath(row[name_column]).name
                (folder / name).write_bytes(row.pop("image")["bytes"])
                written.append((name, row))
    return written


def unpack_headlines(files: list[Path], folder: Path) -> None:
    """Write sentences and headlines in Gigaword's layout. The first file, the evaluation set, is for validation."""
    for split, paths in (("valid", files[:1]), ("train", files[1:])):
        pairs = [pair for path in counted("Tokenizing", paths) for pair in _pairs(path)]
        # The summarizer will later get captions in this form: tokenized, and with a closing full stop.
        write_text(folder / f"{split}.article.txt", "".join(f"{text} .\n" for text, _ in pairs))
        write_text(folder / f"{split}.title.txt", "".join(f"{title}\n" for _, title in pairs))


def _pairs(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the sentence and headline of each JSON record, unless one is empty. Blank lines separate the records."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        for is_blank, lines in groupby(file, str.isspace):
            if not is_blank:
                record = json.loads("".join(lines))
                sides = record["graph"]["sentence"], record["headline"]
                text, title = (without_marks(tokenize(side)) for side in sides)
                if text and title:
                    yield text, title
