"""Writing captions a batch at a time, in each format: to standard output, or to a file that can be resumed."""

import hashlib
import json
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import (
    atomic,
    csv_line,
    exclusive,
    read_versioned,
    sha256,
    write_bytes,
    write_json,
    write_text,
)

FORMAT = 1  # of a progress record
TILE_COLUMNS = ("x", "y", "width", "height")
TOPIC_COLUMNS = ("topic", "words", "probability")
LAYERS = ("gpkg", "geoparquet")  # the formats that are not text
FEATURES = '{"type": "FeatureCollection", "features": [', ",", "\n]}\n"
FIX = "Give another --output, or replace it with --overwrite."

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


def columns_of(tiled: bool, by_topic: bool, confidence: bool) -> list[str]:
    score = TOPIC_COLUMNS if by_topic else ["confidence"] * (tiled or confidence)
    return ["image", *TILE_COLUMNS * tiled, "caption", *score]


def writer_for(
    style: str, tiled: bool, by_topic: bool, alone: bool, ids: Ids | None = None, confidence: bool = False
) -> Writer:
    """``alone`` is for a single file, whose name need not be shown as text. ``ids`` are for COCO's results."""
    columns = columns_of(tiled, by_topic, confidence)
    if style in LAYERS:  # the lines that a `Converted` is made from
        return Writer(lambda row: json.dumps({name: _flat(row[name]) for name in (*columns, "geometry")}) + "\n")
    return {
        "text": Writer(partial(_line, alone=alone, confidence=confidence)),
        "csv": Writer(lambda row: _csv([row[name] for name in columns]), _csv(columns)),
        "json": Writer(lambda row: _item({name: row[name] for name in columns}), "[", ",", "\n]\n"),
        "jsonl": Writer(lambda row: json.dumps({name: row[name] for name in columns}) + "\n"),
        "coco": Writer(partial(_result, ids), "[", ",", "\n]\n"),
        "geojson": Writer(partial(_feature, columns), *FEATURES),
    }[style]


def write_results(rows: Sequence[Row], style: str, path: Path | None) -> None:
    """A search's rows, all at once. A table has every column, and JSON only those that each row has."""
    columns = ["image", "score", "caption", "confidence", *TILE_COLUMNS]
    whole = [dict.fromkeys([*columns, "geometry"]) | row for row in rows]
    if style in LAYERS:
        from sdrsic.inference.gis import layers_in, write_layer

        assert path
        if style == "gpkg" and path.exists() and layers_in(path) != [path.stem]:
            raise SdrsicError(f"{path} holds other layers, which would be lost. Give another --output.")
        with atomic(path) as scratch:
            write_layer(scratch, style, path.stem, columns, lambda: whole)
        return
    writer = {
        "text": Writer(_ranked),
        "csv": Writer(lambda row: _csv([row[name] for name in columns]), _csv(columns)),
        "json": Writer(_item, "[", ",", "\n]\n"),
        "jsonl": Writer(lambda row: json.dumps(row) + "\n"),
        "geojson": Writer(partial(_feature, columns), *FEATURES),
    }[style]
    text = writer.head + writer.rows(whole if style in ("csv", "geojson") else rows, 0) + writer.tail
    if path:
        write_bytes(path, text.encode(errors="backslashreplace"))
    else:
        sys.stdout.write(text)


def _ranked(row: Row) -> str:
    return ("" if row["score"] is None else f"{row['score']:.3f}\t") + _line(row, False, False)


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
    return csv_line(map(_flat, values))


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

    tally, finished, added = Tally(), False, 0

    def __init__(self, head: str, tail: str) -> None:
        self._head, self._tail = head, tail

    def add(self, text: str, tally: Tally, last: bool = False) -> None:
        sys.stdout.write(self._head + text + self._tail * last)
        sys.stdout.flush()
        self._head = ""


class Inputs(NamedTuple):
    """What an output is made from."""

    images: Sequence[str]
    identity: Callable[[int], str]  # a hash of all that the rows of the first so many images depend on


def _beside(path: Path, kind: str) -> Path:
    return path.with_name(f".{path.name}.{kind}")


def earlier_first(path: Path, images: list[str]) -> list[str]:
    """The images in the order that lets an output go on: those that it was begun with, and then the new ones."""
    try:
        count = read_versioned(_beside(path, "progress"), FORMAT)["images"]
        earlier = read_versioned(_beside(path, "images"), FORMAT)["images"][:count]
    except (SdrsicError, KeyError):  # whether it can be resumed all the same is for `Saved` to say
        return images
    begun = any(file.exists() and file.stat().st_size for file in (path, _beside(path, "rows")))
    if not begun or Counter(earlier) - Counter(images):
        return images
    return [*earlier, *(Counter(images) - Counter(earlier)).elements()]


class Saved:
    """The file is a whole document after each batch. A hidden one beside it says whose it is and how far it got.

    That one is written second, and names the bytes that it vouches for. So a run may be killed at any moment, and if
    either cannot be written, the file is cut back to those bytes and closed. A third lists the images, so that a later
    run can tell which are new.
    """

    def __init__(
        self, path: Path, inputs: Inputs, head: str, tail: str, overwrite: bool, body: Path | None = None
    ) -> None:
        """The text goes to ``body``, if not to the file itself."""
        self._name, self._path, self._head, self._tail = path, body or path, head.encode(), tail.encode()
        self._record, self._inputs, self._job = _beside(path, "progress"), inputs, inputs.identity(len(inputs.images))
        self.tally, self.finished, self._size, self._digest = Tally(), False, 0, hashlib.sha256()
        self._made: list[str] = []  # the hashes of the files that a `Converted` knows for its own
        self.added = 0  # images that the file was not begun with
        is_new = not (self._path.exists() and self._path.stat().st_size)
        if is_new or overwrite:
            self._note(self.tally, b"", False)
            self._list_images()
        else:
            self._resume()
        if is_new:
            with self._kept_whole():
                self._path.write_bytes(self._head + self._tail)

    def _list_images(self) -> None:
        if self._inputs.images:
            write_text(_beside(self._name, "images"), json.dumps({"format": FORMAT, "images": self._inputs.images}))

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
        record |= {"images": len(self._inputs.images)} | ({"made": self._made} if self._made else {})
        write_json(self._record, {"format": FORMAT, **record, **tally._asdict()}, indent=None)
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
                f"{self._name} cannot be written ({error.strerror}). Mend that and run this again: it will resume."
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
        if not self._record.exists():
            raise SdrsicError(f"{self._name} already exists. {FIX}")
        total = len(self._inputs.images)
        try:
            record = read_versioned(self._record, FORMAT)
            job, digest, self._size, self.finished = (record[key] for key in ("job", "sha256", "size", "finished"))
            counts = (record[name] for name in ("steps", "rows", "empty", "failed"))
            self.tally = Tally._make([*counts, tuple(record["errors"]), record.get("unsure", 0)])
        except (SdrsicError, KeyError):
            raise SdrsicError(f"{self._name} cannot be resumed, as {self._record} is damaged. {FIX}") from None
        self.added, self._made = max(0, total - record.get("images", total)), record.get("made", [])
        if job != (self._inputs.identity(total - self.added) if self.added else self._job):
            raise SdrsicError(f"{self._name} was made with other images, another model or other options. {FIX}")
        with self._path.open("rb") as file:
            for start in range(0, self._size, 1 << 20):
                self._digest.update(file.read(min(1 << 20, self._size - start)))
            if self._digest.hexdigest() != digest or (self.finished and file.read() != self._tail) or self._is_edited():
                raise SdrsicError(f"{self._name} was changed after it was written, so it cannot be resumed. {FIX}")
        if self.added or "images" not in record:
            self._list_images()
            self._note(self.tally, b"", self.finished and not self.added)

    def _is_edited(self) -> bool:
        return self._name != self._path and self._name.exists() and sha256(self._name) not in self._made


class Converted(Saved):
    """A file that cannot grow a batch at a time. Its rows grow in a hidden one, from which it is made at the end."""

    def __init__(self, path: Path, inputs: Inputs, style: str, columns: Sequence[str], overwrite: bool) -> None:
        self._style, self._columns, rows = style, columns, _beside(path, "rows")
        if overwrite:
            path.unlink(missing_ok=True)
        elif not path.exists():
            with suppress(SdrsicError):  # without a sound record there is nothing to tell
                overwrite = read_versioned(_beside(path, "progress"), FORMAT).get("finished", False)  # it was deleted
        elif not rows.exists():
            raise SdrsicError(f"{path} already exists. {FIX}")
        super().__init__(path, inputs, "", "", overwrite, rows)

    def add(self, text: str, tally: Tally, last: bool = False) -> None:
        super().add(text, tally)
        if last:
            from sdrsic.inference.gis import write_layer

            with atomic(self._name) as scratch:
                write_layer(scratch, self._style, self._name.stem, self._columns, self._rows)
                self._made = [sha256(file) for file in (self._name, scratch) if file.exists()]
                super().add("", tally)  # both are known, so it may be killed on either side of the swap
            super().add("", tally, last=True)

    def _rows(self) -> Iterator[Row]:
        with self._path.open("rb") as lines:
            yield from map(json.loads, lines)


@contextmanager
def open_output(
    path: Path | None,
    job: str | Inputs,
    head: str,
    tail: str,
    overwrite: bool,
    layer: tuple[str, Sequence[str]] | None = None,
) -> Iterator[Printed | Saved]:
    """``job`` may be just a hash of all that the content depends on. ``layer`` is one of LAYERS, and its columns."""
    if path is None:
        yield Printed(head, tail)
        return
    inputs = job if isinstance(job, Inputs) else Inputs([], lambda _: job)
    lock = _beside(path.resolve(), "lock")
    with exclusive(lock, f"Another process is writing {path}. Wait for it, or end it and run this again to resume."):
        try:
            yield Converted(path, inputs, *layer, overwrite) if layer else Saved(path, inputs, head, tail, overwrite)
        finally:
            # While it is held, so that filelock has a waiting process start over. On Windows filelock removes it.
            with suppress(OSError):
                lock.unlink()
