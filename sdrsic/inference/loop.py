"""The one loop from tiles to rows. Captioning, indexing and a model's own methods all run it."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import batch_size, encode_batches, prefetch
from sdrsic.imagery.plan import Piece, Scene, Source, find_imagery
from sdrsic.imagery.sources import is_url
from sdrsic.results.rows import Row
from sdrsic.runtime.devices import rank, workers, world
from sdrsic.runtime.errors import SdrsicError, plural
from sdrsic.runtime.progress import say
from sdrsic.runtime.torchrun import from_all

SMALL_SCENE = 4  # a scene with at most this many tiles is read all at once, side by side with others

T = TypeVar("T")
U = TypeVar("U")
Describe = Callable[[np.ndarray], list[list[Row]]]  # turns a batch of features into each image's rows


class Reader(Protocol):
    """A reader gives the loop its pictures. It is a plan, or the pairing of two dates."""

    def read(self, scene: Scene, numbers: Iterable[int]) -> Iterator[Piece]: ...


class Job(NamedTuple):
    """A job lists the numbers of one scene's tiles that are still to be done."""

    scene: Scene
    numbers: Sequence[int]


class Outcome(NamedTuple):
    """This says what became of one tile. A blank tile has no rows and no error."""

    rows: list[Row]
    features: np.ndarray | None = None
    error: SdrsicError | None = None


class Finished(NamedTuple):
    """A tile of a job, with its outcome."""

    scene: Scene
    number: int
    outcome: Outcome


def describe_pieces(pieces: Iterable[Piece], encoder: Encoder, describe: Describe) -> Iterator[list[Outcome]]:
    """Encode and describe pictures, and yield the outcome of every piece, in order and a batch at a time."""
    outcomes: dict[int, Outcome] = {}

    def pictures() -> Iterator[tuple[tuple[int, Row], np.ndarray]]:
        for number, (place, picture) in enumerate(pieces):
            outcomes[number] = Outcome([], error=picture if isinstance(picture, SdrsicError) else None)
            if picture is not None and not isinstance(picture, SdrsicError):
                yield (number, place), encoder.resized(picture)

    for labels, features in encode_batches(encoder, pictures(), lambda label: _name(label[1])):
        for (number, place), rows, own in zip(labels, describe(features), features, strict=True):
            known = {name: value for name, value in place.items() if name != "date" or value}
            outcomes[number] = Outcome([known | row for row in rows], own)
        yield [outcomes.pop(earlier) for earlier in list(outcomes) if earlier <= number]
    if outcomes:
        yield list(outcomes.values())


def _name(place: Row) -> str:
    return f"{place['image']} at x={place['x']}, y={place['y']}" if "x" in place else place.get("image", "an image")


def run_jobs(jobs: Sequence[Job], plan: Reader, encoder: Encoder, describe: Describe) -> Iterator[list[Finished]]:
    """Do every tile of the jobs, and yield them in order and a batch at a time.

    Under torchrun the ranks take a batch each in turn, and every rank is given all the outcomes.
    """
    size = batch_size(encoder)
    own = (tile for step, tile in enumerate(_tiles(jobs)) if step // size % world() == rank())
    with closing(_read_ahead(_read(own, plan), 2 * size)) as pieces:
        batches = describe_pieces(pieces, encoder, describe)
        if world() > 1:
            turns = range(0, count_tiles(jobs), size * world())
            shares = (list(chain(*describe_pieces(islice(pieces, size), encoder, describe))) for _ in turns)
            batches = (list(chain(*from_all(share))) for share in shares)
        tiles = _tiles(jobs)
        for batch in batches:
            yield [Finished(*next(tiles), outcome) for outcome in batch]


def count_tiles(jobs: Iterable[Job]) -> int:
    return sum(len(job.numbers) for job in jobs)


def _tiles(jobs: Iterable[Job]) -> Iterator[tuple[Scene, int]]:
    return ((job.scene, number) for job in jobs for number in job.numbers)


def _read(tiles: Iterable[tuple[Scene, int]], plan: Reader) -> Generator[Piece, None, None]:
    """Open each scene once. A large one is read only as its tiles are needed."""

    def start(job: Job) -> Iterable[Piece]:
        pieces = plan.read(*job)
        return list(pieces) if len(job.numbers) <= SMALL_SCENE else pieces

    runs = (list(run) for _, run in groupby(tiles, lambda tile: id(tile[0])))
    for pieces in prefetch(start, (Job(run[0][0], [number for _, number in run]) for run in runs), 2 * workers()):
        yield from pieces


def _read_ahead(pieces: Generator[Piece, None, None], count: int) -> Generator[Piece, None, None]:
    """Read on one other thread while the encoder works. GDAL wants a file closed by the thread that opened it."""
    with ThreadPoolExecutor(1) as thread:
        pending = deque(thread.submit(next, pieces, None) for _ in range(count))
        try:
            while piece := pending.popleft().result():
                pending.append(thread.submit(next, pieces, None))
                yield piece
        finally:
            for future in pending:
                future.cancel()
            thread.submit(pieces.close)


class Failures:
    """This keeps each file's first error and prints it at once, so that the other files can go on."""

    def __init__(self, messages: Iterable[str] = ()) -> None:
        self.by_file: dict[str, str] = {}
        for message in messages:
            self.add(message, message)

    def add(self, name: str, error: object) -> None:
        if name not in self.by_file:
            self.by_file[name] = str(error)
            say(f"Error: {error}")

    def attempt(self, function: Callable[[U], T], files: Mapping[str, U], needs_one: bool = False) -> dict[str, T]:
        """Call a function on many files side by side, and return by name the results where it did not fail.

        With ``needs_one``, the first error is raised if it fails on all of them.
        """

        def one(name: str) -> tuple[str, T | SdrsicError]:
            try:
                return name, function(files[name])
            except SdrsicError as error:
                return name, error

        outcomes = dict(prefetch(one, files, 4 * workers()))
        results = {name: result for name, result in outcomes.items() if not isinstance(result, SdrsicError)}
        if needs_one and outcomes and not results:
            first, *others = outcomes.values()
            raise SdrsicError(f"{first}" + (f" {plural(len(others), 'other file')} failed too." if others else ""))
        for name, error in outcomes.items():
            if name not in results:
                self.add(name, error)
        return results


def find_sources(paths: Sequence[str], skip: Sequence[Path] = ()) -> tuple[dict[str, Source], Failures]:
    """Return the imagery at these paths by name. A path that does not exist stops the run, as does finding nothing."""
    found = find_imagery(paths, skip)
    if found.errors and not (found.sources and all(is_url(path) or Path(path).exists() for path in paths)):
        raise SdrsicError(found.errors[0])
    found.say_left_out()
    return {source.name: source for source in found.sources}, Failures(found.errors)
