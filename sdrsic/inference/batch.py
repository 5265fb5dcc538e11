"""Captioning many things at once, be they files or tiles, as numbered steps so that a run can start at any of them."""

import io
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import batch_size, encode_batches, prefetch
from sdrsic.imagery.sources import files_of, is_url
from sdrsic.inference.describing import Describe, draw_attention
from sdrsic.inference.output import Printed, Row, Saved, Tally, Writer
from sdrsic.runtime.devices import rank, world
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import write_bytes
from sdrsic.runtime.progress import progress, say
from sdrsic.runtime.torchrun import from_all, from_first

SUFFIX = ".attention.png"

Wanted = Callable[[int], bool]  # picks steps by their numbers


class Step(NamedTuple):
    place: Row  # the columns that say what was captioned: `image`, and more for a tile
    pixels: np.ndarray | SdrsicError | None  # None for an empty tile


class Done(NamedTuple):
    place: Row
    rows: list[Row] | SdrsicError | None  # None for an empty tile


class Job(Protocol):
    def __len__(self) -> int: ...

    def steps(self, start: int, wanted: Wanted = ...) -> Iterator[Step]: ...

    def identity(self, files: int) -> object:
        """Equal for two jobs only if the steps of their first so many files are."""


class Files:
    """Each file is one image."""

    def __init__(self, paths: Sequence[str], encoder: Encoder) -> None:
        self._paths, self._encoder = paths, encoder

    def __len__(self) -> int:
        return len(self._paths)

    def steps(self, start: int, wanted: Wanted = lambda _: True) -> Iterator[Step]:
        paths = (self._paths[number] for number in filter(wanted, range(start, len(self))))
        return prefetch(self._read, paths, 2 * batch_size(self._encoder))

    def identity(self, files: int) -> object:
        return [stamp(path) for path in self._paths[:files]]

    def _read(self, path: str) -> Step:
        try:
            return Step({"image": path}, self._encoder.pixels(path))
        except SdrsicError as error:
            return Step({"image": path}, error)


def name_of(place: Row) -> str:
    return f"{place['image']} at x={place['x']}, y={place['y']}" if "x" in place else place["image"]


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


def described(
    steps: Iterable[Step], encoder: Encoder, describe: Describe, pictures: Pictures | None = None
) -> Iterator[list[Done]]:
    """The steps in order, as far as the end of each batch, and then any that follow the last."""
    read: list[Done] = []

    def readable() -> Iterator[tuple[Done, np.ndarray]]:
        for place, pixels in steps:
            read.append(Done(place, [] if isinstance(pixels, np.ndarray) else pixels))
            if isinstance(pixels, np.ndarray):
                yield read[-1], pixels

    for batch, features in encode_batches(encoder, readable(), lambda done: name_of(done.place)):
        for (place, rows), found in zip(batch, describe(features), strict=True):
            assert isinstance(rows, list)
            rows += [place | row for row in found]
            for row in rows:
                if pictures and row["caption"]:
                    pictures.save(row)
        end = 1 + next(number for number, done in enumerate(read) if done is batch[-1])
        yield read[:end]
        del read[:end]
    if read:
        yield read


def _shared(
    job: Job, start: int, size: int, work: Callable[[Iterable[Step]], Iterator[list[Done]]]
) -> Iterator[list[Done]]:
    """The ranks take ``size`` steps each in turn, and all learn what each turn gave."""
    own = job.steps(start, lambda number: (number - start) // size % world() == rank())
    for _ in range(start, len(job), size * world()):
        yield list(chain(*from_all(list(chain(*work(islice(own, size)))))))


def run(
    job: Job,
    encoder: Encoder,
    describe: Describe,
    writer: Writer,
    output: Printed | Saved | None,
    lengths: Counter[int],
    pictures: Pictures | None = None,
) -> Tally:
    """Go on from where the output is. That is the end of a batch, so the batches are those of an unbroken run.

    Only the first rank has an output. ``lengths`` counts the captions by their number of words.
    """
    tally, finished = from_first(lambda: (output.tally, output.finished) if output else (Tally(), False))
    for message in tally.errors:
        say(f"Error: {message}")
    if finished:
        return tally

    work = partial(described, encoder=encoder, describe=describe, pictures=pictures)
    batches = work(job.steps(tally.steps)) if world() == 1 else _shared(job, tally.steps, batch_size(encoder), work)
    on_screen = isinstance(output, Printed) and sys.stdout.isatty()  # the captions show the progress themselves
    with nullcontext(lambda _: None) if on_screen else progress("Captioning", len(job) - tally.steps) as advance:
        for batch in batches:
            rows = [row for _, found in batch if isinstance(found, list) for row in found]
            lengths.update(len(row["caption"].split()) for row in rows)
            text, tally = writer.rows(rows, tally.rows), reduce(_counted, batch, tally)
            if output:
                output.add(text, tally)
            advance(len(batch))
    if output:
        output.add("", tally, last=True)
    return tally


def _counted(tally: Tally, done: Done) -> Tally:
    """With one more step. Of a scene's errors, only the first is told."""
    (place, rows), tally = done, tally._replace(steps=tally.steps + 1)
    if rows is None:
        return tally._replace(empty=tally.empty + 1)
    if isinstance(rows, list):
        return tally._replace(
            rows=tally.rows + len(rows), unsure=tally.unsure + sum(not row["caption"] for row in rows)
        )
    is_new = not ("x" in place and tally.errors and tally.errors[-1].startswith(f"{place['image']} "))
    if is_new:
        say(f"Error: {rows}")
    return tally._replace(failed=tally.failed + 1, errors=tally.errors + (str(rows),) * is_new)
