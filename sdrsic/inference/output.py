"""Writing captions a batch at a time, in each format: to standard output, or to a file that can be resumed."""

import csv
import hashlib
import io
import json
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import exclusive, read_versioned, write_json

FORMAT = 1  # of a progress record
TILE_COLUMNS = ("x", "y", "width", "height")
TOPIC_COLUMNS = ("topic", "words", "probability")

Row = dict[str, Any]
Ids = dict[str, int | str]  # each image's in its annotations


class Writer(NamedTuple):
    """A document is ``head``, the rows with ``between`` among them, and ``tail``."""

    row: Callable[[Row], str]
    head: str = ""
    between: str = ""
    tail: str = ""

    def rows(self, rows: Iterable[Row], before: int) -> str:
        return "".join(self.between * bool(number) + self.row(row) for number, row in enumerate(rows, before))


def writer_for(
    style: str, tiled: bool, by_topic: bool, alone: bool, ids: Ids | None = None, confidence: bool = False
) -> Writer:
    """``alone`` is for a single file, whose name need not be shown as text. ``ids`` are for COCO's results."""
    score = TOPIC_COLUMNS if by_topic else ["confidence"] * (tiled or confidence)
    columns = ["image", *TILE_COLUMNS * tiled, "caption", *score]
    return {
        "text": Writer(partial(_line, alone=alone, confidence=confidence)),
        "csv": Writer(lambda row: _csv([row[name] for name in columns]), _csv(columns)),
        "json": Writer(lambda row: _item({name: row[name] for name in columns}), "[", ",", "\n]\n"),
        "jsonl": Writer(lambda row: json.dumps({name: row[name] for name in columns}) + "\n"),
        "coco": Writer(partial(_result, ids), "[", ",", "\n]\n"),
        "geojson": Writer(partial(_feature, columns), '{"type": "FeatureCollection", "features": [', ",", "\n]}\n"),
    }[style]


def _line(row: Row, alone: bool, confidence: bool) -> str:
    cells = [] if alone else [row["image"] if row["image"].isprintable() else ascii(row["image"])]
    if "x" in row:
        cells.append(f"{row['x']},{row['y']}")
    if "topic" in row:
        cells.append(f"topic {row['topic']} ({', '.join(row['words'][:3])}) {row['probability']:.2f}")
    if confidence:
        cells.append(f"{row['confidence']:.2f}")
    return "\t".join([*cells, row["caption"]]) + "\n"


def _csv(values: Sequence[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(_as_text(str(_flat(value))) for value in values)
    return line.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _flat(value: object) -> object:
    return " ".join(value) if isinstance(value, tuple) else value


def _item(row: Row) -> str:
    return "\n" + textwrap.indent(json.dumps(row, indent=2), "  ")


def _result(ids: Ids | None, row: Row) -> str:
    image = {"image_id": ids[row["image"]], "file_name": row["image"]} if ids else {"image_id": row["image"]}
    return _item(image | {"caption": row["caption"]})


def _feature(columns: Sequence[str], row: Row) -> str:
    properties = {name: _flat(row[name]) for name in columns}
    return "\n" + json.dumps({"type": "Feature", "properties": properties, "geometry": row["geometry"]})


class Tally(NamedTuple):
    """How far a run has got."""

    steps: int = 0  # that are done
    rows: int = 0
    empty: int = 0
    failed: int = 0
    errors: tuple[str, ...] = ()  # the first of each file
    unsure: int = 0  # rows whose caption was left empty


class Printed:
    """Standard output, which gets each batch as soon as it is done."""

    tally, finished = Tally(), False

    def __init__(self, head: str, tail: str) -> None:
        self._head, self._tail = head, tail

    def add(self, text: str, tally: Tally, last: bool = False) -> None:
        sys.stdout.write(self._head + text + self._tail * last)
        sys.stdout.flush()
        self._head = ""


class Saved:
    """The file is a whole document after each batch. A hidden one beside it says whose it is and how far it got.

    That one is written second, and names the bytes that it vouches for. So a run may be killed at any moment, and if
    either cannot be written, the file is cut back to those bytes and closed.
    """

    def __init__(self, path: Path, job: str, head: str, tail: str, overwrite: bool) -> None:
        self._path, self._job, self._head, self._tail = path, job, head.encode(), tail.encode()
        self._record = path.with_name(f".{path.name}.progress")
        self.tally, self.finished, self._size, self._digest = Tally(), False, 0, hashlib.sha256()
        if not (path.exists() and path.stat().st_size):
            self._note(self.tally, b"", False)
            with self._kept_whole():
                path.write_bytes(self._head + self._tail)
        elif overwrite:
            self._note(self.tally, b"", False)
        else:
            self._resume()

    def add(self, text: str, tally: Tally, last: bool = False) -> None:
        content = (b"" if self._size else self._head) + text.encode(errors="backslashreplace")
        with self._kept_whole():
            self._end_with(content + self._tail)
            self._note(tally, content, last)

    def _end_with(self, content: bytes) -> None:
        """Replace whatever follows the bytes that the record vouches for."""
        with self._path.open("r+b") as file:
            file.seek(self._size)
            file.write(content)
            file.truncate()
            os.fsync(file.fileno())

    def _note(self, tally: Tally, content: bytes, finished: bool) -> None:
        """Vouch for some more content."""
        size, digest = self._size + len(content), self._digest.copy()
        digest.update(content)
        record = {"job": self._job, "size": size, "sha256": digest.hexdigest(), "finished": finished}
        write_json(self._record, {"format": FORMAT, **record, **tally._asdict()})
        self.tally, self.finished, self._size, self._digest = tally, finished, size, digest

    @contextmanager
    def _kept_whole(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SdrsicError) as error:
            with suppress(OSError):  # the first error is the one to tell, and the next run cuts the file back too
                self._cut_back()
            if isinstance(error, SdrsicError):
                raise
            raise SdrsicError(
                f"{self._path} cannot be written ({error.strerror}). Mend that and run this again: it will resume."
            ) from None

    def _cut_back(self) -> None:
        """End the document after its last whole batch. That takes no room that the file did not have before."""
        ending = (b"" if self._size else self._head) + self._tail
        os.truncate(self._path, min(self._size + len(ending), self._path.stat().st_size))
        try:
            self._end_with(ending)
        except OSError:
            if not self._size:  # there is no room even for a document without rows
                self._path.unlink()
            raise

    def _resume(self) -> None:
        fix = "Give another --output, or replace it with --overwrite."
        if not self._record.exists():
            raise SdrsicError(f"{self._path} already exists. {fix}")
        try:
            record = read_versioned(self._record, FORMAT)
            job, digest, self._size, self.finished = (record[key] for key in ("job", "sha256", "size", "finished"))
            counts = (record[name] for name in ("steps", "rows", "empty", "failed"))
            self.tally = Tally._make([*counts, tuple(record["errors"]), record.get("unsure", 0)])
        except (SdrsicError, KeyError):
            raise SdrsicError(f"{self._path} cannot be resumed, as {self._record} is damaged. {fix}") from None
        if job != self._job:
            raise SdrsicError(f"{self._path} was made with other images, another model or other options. {fix}")
        with self._path.open("rb") as file:
            for start in range(0, self._size, 1 << 20):
                self._digest.update(file.read(min(1 << 20, self._size - start)))
            if self._digest.hexdigest() != digest or (self.finished and file.read() != self._tail):
                raise SdrsicError(f"{self._path} was changed after it was written, so it cannot be resumed. {fix}")


@contextmanager
def open_output(path: Path | None, job: str, head: str, tail: str, overwrite: bool) -> Iterator[Printed | Saved]:
    """``job`` is a hash of all that the content depends on."""
    if path is None:
        yield Printed(head, tail)
        return
    lock = path.resolve().with_name(f".{path.resolve().name}.lock")
    with exclusive(lock, f"Another process is writing {path}. Wait for it, or end it and run this again to resume."):
        try:
            yield Saved(path, job, head, tail, overwrite)
        finally:
            # While it is held, so that filelock has a waiting process start over. On Windows filelock removes it.
            with suppress(OSError):
                lock.unlink()
