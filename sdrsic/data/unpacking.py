"""From the published files of each download, which are ZIP archives, Parquet or gzip, to a dataset or corpus folder."""

import gzip
import json
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from rich.filesize import decimal

from sdrsic.data.tokenizer import tokenize, without_marks
from sdrsic.formats.dataset import SPLITS
from sdrsic.imagery.images import SUFFIXES
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import progress

MAX_BYTES = 4 << 30  # for one file, and for what a download unpacks to; Flickr8k, the largest, takes 1.1 GB
MAX_EXPANSION = 50  # images barely compress, and text about fivefold
MAX_FILES = 100_000

CHUNK = 1 << 20  # bytes
ENCRYPTED = 1  # a ZIP member's flag

UCM_CAPTIONS = [f"caption_{number}" for number in range(1, 6)]
BATCH = 32  # rows

TEXT_CHUNK = 1 << 20  # characters
MAX_RECORD = 16 << 20


def unusable(origin: Path, why: str) -> SdrsicError:
    return SdrsicError(
        f"{origin} cannot be unpacked: {why}. Delete it and get it again, from elsewhere if this recurs."
    )


def safe_name(name: str, origin: Path) -> PurePosixPath:
    """A name from inside ``origin``, as a path that stays below any folder."""
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or PureWindowsPath(name).drive or ".." in path.parts:
        raise unusable(origin, f"the name {name!r} leads out of the folder")
    if not name.isprintable() or not path.name:
        raise unusable(origin, f"{name!r} is not a file's name")
    return path


class Output:
    """A new folder that gets only plain files, each once. None lands outside it, and their size is bounded."""

    def __init__(self, folder: Path, packed_bytes: int) -> None:
        folder.mkdir()
        self.folder = folder
        self.allowance = min(MAX_EXPANSION * packed_bytes, MAX_BYTES)
        self.bytes = self.files = 0

    def require_room(self, origin: Path, size: int, files: int = 0) -> None:
        if self.bytes + size > self.allowance:
            raise unusable(origin, f"it would expand to over {decimal(self.allowance)}, which no real copy does")
        if self.files + files > MAX_FILES:
            raise unusable(origin, f"it holds over {MAX_FILES:,} files, which no real copy does")

    def write(self, name: str, chunks: Iterable[bytes], origin: Path) -> None:
        path = self.folder / safe_name(name, origin)
        self.files += 1
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("xb")
        except (FileExistsError, NotADirectoryError):
            raise unusable(origin, f"the name {name!r} clashes with an earlier one") from None
        with file:
            for chunk in chunks:
                self.require_room(origin, len(chunk))
                self.bytes += file.write(chunk)


def unpack_sydney(files: list[Path], output: Output) -> None:
    """No checksum vouches for this archive, so only its annotations and images are taken."""
    (archive,) = files
    _unzip(archive, output, lambda path: path.name == "dataset.json" or path.suffix.lower() in SUFFIXES)
    if not any(output.folder.rglob("dataset.json")):
        raise unusable(archive, "it holds no dataset.json")


def unpack_flickr8k(files: list[Path], output: Output) -> None:
    for archive in files:
        _unzip(archive, output, lambda path: True)


def _unzip(path: Path, output: Output, wanted: Callable[[PurePosixPath], bool]) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            files = {member: _checked(member, path) for member in archive.infolist() if not member.is_dir()}
            members = [member for member, name in files.items() if "__MACOSX" not in name.parts and wanted(name)]
            output.require_room(path, sum(member.file_size for member in members), len(members))
            with progress(f"Unpacking {path.name}", len(members)) as advance:
                for member in members:
                    with archive.open(member) as file:
                        output.write(member.filename, iter(partial(file.read, CHUNK), b""), path)
                    advance(1)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise unusable(path, f"it is damaged ({error})") from None


def _checked(member: zipfile.ZipInfo, archive: Path) -> PurePosixPath:
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
        raise unusable(archive, f"{member.filename!r} is a link or a device")
    # zipfile expands bzip2 and LZMA in memory, with no bound.
    if member.flag_bits & ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise unusable(archive, f"{member.filename!r} is encrypted, or compressed by another method than deflate")
    return safe_name(member.filename, archive)


def unpack_ucm(files: list[Path], output: Output) -> None:
    """``files`` are the train, val and test rows. Numbered in the order of their names, as the authors' JSON is."""
    found = []
    for split, path in zip(SPLITS, files, strict=True):
        for name, row in _write_images(path, output, "imgs", "file_name", UCM_CAPTIONS):
            sentences = [{"raw": row[column]} for column in UCM_CAPTIONS if row[column]]
            found.append({"filename": name, "split": split, "sentences": sentences})
    found.sort(key=lambda image: re.sub(r"\d+", lambda digits: digits[0].zfill(9), str(image["filename"])))
    images = [{"imgid": number, **image} for number, image in enumerate(found)]
    output.write("dataset.json", [json.dumps({"images": images}, indent=1).encode(), b"\n"], files[0])


def unpack_rsicd(files: list[Path], output: Output) -> None:
    """Captions and splits are those of the authors' JSON, the first file; the Parquet files give only the images."""
    captions, *tables = files
    output.write(captions.name, [captions.read_bytes()], captions)
    for path in tables:
        for _ in _write_images(path, output, "RSICD_images", "filename"):
            pass


def _write_images(
    path: Path, output: Output, folder: str, name_column: str, others: Sequence[str] = ()
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Write each row's image, and yield its file name, less any folder, with the row."""
    for number, row in enumerate(_rows(path, output, [name_column, "image", *others]), 1):
        match row[name_column], row["image"]:
            case str(given), {"bytes": bytes(content)}:
                name = safe_name(given, path).name
                output.write(f"{folder}/{name}", [content], path)
                yield name, row
            case _:
                raise unusable(path, f"row {number} lacks its name or its image")


def _rows(path: Path, output: Output, columns: list[str]) -> Iterator[dict[str, Any]]:
    try:
        with pq.ParquetFile(path) as table:
            if missing := [column for column in columns if column not in table.schema_arrow.names]:
                raise unusable(path, f"it has no column {missing[0]}")
            about = table.metadata
            size = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
            output.require_room(path, size, about.num_rows)
            with progress(f"Unpacking {path.name}", about.num_rows) as advance:
                for batch in table.iter_batches(BATCH, columns=columns):
                    yield from batch.to_pylist()
                    advance(len(batch))
    except pa.ArrowException as error:
        raise unusable(path, f"it is damaged ({error})") from None


def unpack_headlines(files: list[Path], output: Output) -> None:
    """Sentences and headlines in Gigaword's layout. The first file, the evaluation set, is the validation split."""
    with progress("Tokenizing", len(files)) as advance:
        for split, paths in (("valid", files[:1]), ("train", files[1:])):
            pairs: list[tuple[str, str]] = []
            for path in paths:
                pairs.extend(_pairs(path))
                advance(1)
            # The captions' tokenizer and a closing full stop: the form in which the summarizer will get captions.
            output.write(f"{split}.article.txt", (f"{text} .\n".encode() for text, _ in pairs), paths[0])
            output.write(f"{split}.title.txt", (f"{title}\n".encode() for _, title in pairs), paths[0])


def _pairs(path: Path) -> Iterator[tuple[str, str]]:
    """A pair with an empty side is left out, as the corpus's reader would."""
    for number, record in enumerate(filter(str.strip, _records(path)), 1):
        try:
            content = json.loads(record)
        except json.JSONDecodeError as error:
            raise unusable(path, f"record {number} is not valid JSON ({error})") from None
        match content:
            case {"graph": {"sentence": str(sentence)}, "headline": str(headline)}:
                text, title = (without_marks(tokenize(side)) for side in (sentence, headline))
                if text and title:
                    yield text, title
            case _:
                raise unusable(path, f"record {number} lacks its `graph.sentence` or its `headline`")


def _records(path: Path) -> Iterator[str]:
    """The texts between blank lines. They are mostly parse trees, too large to keep."""
    rest, size = "", 0
    try:
        with gzip.open(path, "rt", encoding="utf-8") as file:
            while chunk := file.read(TEXT_CHUNK):
                *whole, rest = (rest + chunk).split("\n\n")
                size += len(chunk)
                if len(rest) > MAX_RECORD or size > MAX_BYTES:
                    raise unusable(path, "it expands further than any real copy does")
                yield from whole
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise unusable(path, f"it is damaged ({error})") from None
    yield rest
