"""Captioning many things at once, be they files or tiles, as numbered steps so that a run can start at any of them."""

import io
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import batch_size, encode_batches, prefetch
from sdrsic.imagery.sources import files_of, is_url
from sdrsic.inference.describing import Describe, draw_attention
from sdrsic.inference.output import Printed, Row, Saved, Tally, Writer
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import write_bytes
from sdrsic.runtime.progress import progress, say

SUFFIX = ".attention.png"


class Step(NamedTuple):
    place: Row  # the columns that say what was captioned: `image`, and more for a tile
    pixels: np.ndarray | SdrsicError | None  # None for an empty tile


class Job(Protocol):
    def __len__(self) -> int: ...

    def steps(self, start: int) -> Iterator[Step]: ...

    def identity(self) -> object:
        """Equal for two jobs only if their steps are."""


class Files:
    """Each file is one image."""

    def __init__(self, paths: Sequence[str], encoder: Encoder) -> None:
        self._paths, self._encoder = paths, encoder

    def __len__(self) -> int:
        return len(self._paths)

    def steps(self, start: int) -> Iterator[Step]:
        return prefetch(self._read, self._paths[start:], 2 * batch_size(self._encoder))

    def identity(self) -> object:
        return [stamp(path) for path in self._paths]

    def _read(self, path: str) -> Step:
        try:
            return Step({"image": path}, self._encoder.pixels(path))
        except SdrsicError as error:
            return Step({"image": path}, error)


def stamp(path: str) -> tuple[object, ...]:
    """It changes when the file does, or one that its pixels depend on, and needs no decoding."""
    if is_url(path) or not Path(path).is_file():
        return (path,)
    try:
        files = [Path(path), *files_of(Path(path))]
    except SdrsicError:  # which its step reports
        files = [Path(path)]
    return path, *(number for status in map(Path.stat, files) for number in (status.st_size, status.st_mtime_ns))


class Pictures:
    """Saves a picture of each caption's attention. They keep the images' names and subfolders, so none clash."""

    def __init__(self, folder: Path, images: Sequence[str], encoder: Encoder) -> None:
        self._folder, self._encoder = folder, encoder
        self._root = os.path.commonpath([_whole(image).parent for image in images])

    def save(self, row: Row) -> None:
        image, content = Image.fromarray(self._encoder.pixels(row["image"])), io.BytesIO()
        draw_attention(image, row["caption"], row["attention"]).save(content, "PNG")
        write_bytes(self._folder / f"{_whole(row['image']).relative_to(self._root)}{SUFFIX}", content.getvalue())


def _whole(path: str) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))


def counting(describe: Describe, lengths: Counter[int]) -> Describe:
    """The same, while it counts the captions by their number of words."""

    def counted(batch: np.ndarray) -> list[list[Row]]:
        found = describe(batch)
        lengths.update(len(row["caption"].split()) for rows in found for row in rows)
        return found

    return counted


def run(
    job: Job,
    encoder: Encoder,
    describe: Describe,
    writer: Writer,
    output: Printed | Saved,
    pictures: Pictures | None = None,
) -> Tally:
    """Go on from where the output is. That is the end of a batch, so the batches are those of an unbroken run."""
    read, rows, unsure = output.tally, output.tally.rows, output.tally.unsure
    for message in read.errors:
        say(f"Error: {message}")
    if output.finished:
        return read

    def readable(advance: Callable[[int], None]) -> Iterator[tuple[tuple[Row, Tally], np.ndarray]]:
        nonlocal read
        for place, pixels in job.steps(read.steps):
            advance(1)
            read = read._replace(steps=read.steps + 1, empty=read.empty + (pixels is None))
            if isinstance(pixels, SdrsicError):
                is_new = not ("x" in place and read.errors and read.errors[-1].startswith(f"{place['image']} "))
                if is_new:
                    say(f"Error: {pixels}")
                read = read._replace(failed=read.failed + 1, errors=read.errors + (str(pixels),) * is_new)
            elif pixels is not None:
                yield (place, read), pixels

    on_screen = isinstance(output, Printed) and sys.stdout.isatty()  # the captions show the progress themselves
    with nullcontext(lambda _: None) if on_screen else progress("Captioning", len(job) - read.steps) as advance:
        for labels, features in encode_batches(encoder, readable(advance)):
            captions = zip(labels, describe(features), strict=True)
            batch = [place | row for (place, _), found in captions for row in found]
            if pictures:
                for row in (row for row in batch if row["caption"]):
                    pictures.save(row)
            text, rows = writer.rows(batch, rows), rows + len(batch)
            unsure += sum(not row["caption"] for row in batch)
            output.add(text, labels[-1][1]._replace(rows=rows, unsure=unsure))
    output.add("", read := read._replace(rows=rows, unsure=unsure), last=True)
    return read
