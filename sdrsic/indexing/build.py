"""Bringing an index up to date. The first rank finds what is missing, and all the ranks share that, part by part."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sdrsic.encoders.extract import batch_size, encode_batches, prefetch
from sdrsic.formats.model_folder import model_folder
from sdrsic.imagery.ground import DECIMALS, ground_of
from sdrsic.imagery.images import camera_position
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.imagery.rasters import open_raster
from sdrsic.imagery.sources import is_url, unreadable
from sdrsic.indexing import store
from sdrsic.indexing.sources import absolute, files_at, is_stac, version_of
from sdrsic.indexing.store import Manifest, ModelRecord, Span
from sdrsic.inference.batch import Step, name_of
from sdrsic.inference.describing import with_confidence
from sdrsic.inference.model import Model
from sdrsic.inference.output import Row
from sdrsic.inference.scenes import Scene, Tiler
from sdrsic.runtime.devices import rank, workers, world
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import progress, say
from sdrsic.runtime.torchrun import from_all, from_first

PART = 256  # tiles. No batch reaches over two parts, so resuming and sharing leave each batch as it is.
LARGE = 2048  # pixels: a raster without a place is tiled if it has a longer side, unless it is a camera's photo
FEW = 4  # a file with no more tiles is read all at once, side by side with others

T = TypeVar("T")


class Request(NamedTuple):
    """A setting of None is the index's own."""

    paths: list[str]
    folder: Path
    model: str | None
    weights: list[str]
    device: str | None
    imagery: ImagerySettings
    tile: int | None
    overlap: int | None


class Picture(NamedTuple):
    """An image that stays whole."""

    path: str
    camera: tuple[float, float] | None


class Plan(NamedTuple):
    parts: list[list[Span]]
    files: dict[str, Scene | Picture]
    unchanged: int
    removed: int
    errors: list[str]


def build(asked: Request, load: Callable[..., Model]) -> dict[str, Any]:
    """Every rank runs this, and gets the same summary."""
    folder = asked.folder
    about = from_first(lambda: _about(asked))
    model = load(asked.model, device=asked.device, weights=about.model.weights, **about.imagery.model_dump())
    about = about.model_copy(update={"model": ModelRecord.of(model.folder, about.model.weights)})
    indexer = Indexer(model, about)
    with nullcontext() if rank() else store.writing(folder):
        plan = from_first(lambda: _plan(asked, about, indexer))
        if plan.parts:
            model.say_uncalibrated()
        shares = from_all(indexer.write(folder, plan.parts[rank() :: world()], plan.files))
        total = from_first(lambda: sum(map(store.count_rows, store.parts_of(folder))))
    failed = dict(chain.from_iterable(errors.items() for _, errors in reversed(shares)))
    for image in sorted(failed.keys() - shares[0][1].keys()):  # the first rank has told its own
        say(f"Error: {failed[image]}")
    return {
        "rows": total,
        "added": sum(rows for rows, _ in shares),
        "indexed": len(plan.files.keys() - failed.keys()),
        "unchanged": plan.unchanged,
        "removed": plan.removed,
        "errors": plan.errors + [failed[image] for image in plan.files if image in failed],
    }


def _recorded(folder: Path) -> Manifest | None:
    """An index without parts is bound to nothing, so a first run that failed can be mended with other flags."""
    store.require_own_folder(folder)
    return Manifest.read(folder) if store.parts_of(folder) else None


def _about(asked: Request) -> Manifest:
    """What was given, and for the rest what the index has. That includes the weights, if the model is the same."""
    model = ModelRecord.of(model_folder(asked.model or "ready"), asked.weights)
    own = _recorded(asked.folder) or Manifest(model=model)
    if own.model.sha256 == model.sha256 and not model.weights:
        model = model.model_copy(update={"weights": own.model.weights})
    return Manifest(
        model=model,
        imagery=own.imagery.model_copy(update=asked.imagery.model_dump(exclude_none=True)),
        tile=own.tile if asked.tile is None else asked.tile,
        overlap=own.overlap if asked.overlap is None else asked.overlap,
    )


def _require_same(recorded: Manifest, about: Manifest, folder: Path) -> None:
    recorded.model.require_same(about.model, folder, "Give that one as --model, or another --output.")
    old, new = ({"tile": one.tile, "overlap": one.overlap, **one.imagery.model_dump()} for one in (recorded, about))
    for name, value in old.items():
        if new[name] != value:
            shown = ",".join(f"{number:g}" for number in value) if isinstance(value, list) else value
            made = f"without --{name}" if value is None else f"with --{name} {shown}"
            raise SdrsicError(f"{folder} was made {made}. Leave out --{name}, or give another --output.")


def _plan(asked: Request, about: Manifest, indexer: "Indexer") -> Plan:
    """Drop the rows that no longer hold, and share out the tiles that have none."""
    folder, errors = asked.folder, []
    if recorded := _recorded(folder):
        _require_same(recorded, about, folder)
    about.write(folder)

    def sound(outcomes: Iterable[T | SdrsicError]) -> Iterator[T]:
        for outcome in outcomes:
            if isinstance(outcome, SdrsicError):
                say(f"Error: {outcome}")
                errors.append(str(outcome))
            else:
                yield outcome

    given = list(map(absolute, asked.paths))
    images = dict.fromkeys(sound(chain.from_iterable(_images(path, folder, about) for path in given)))
    versions = dict(sound(_side_by_side(lambda image: (image, version_of(image)), images)))
    folders = [path for path in given if not is_url(path) and Path(path).is_dir()]
    done, removed = _drop_stale(folder, versions, folders)

    wanted = [image for image in versions if not (image in done and _is_whole(done[image]))]
    with progress("Checking", len(wanted)) as advance:
        files = {}
        for file in sound(_side_by_side(indexer.plan, wanted)):
            files[file.path] = file
            advance(1)
    indexer.tiler.say_if_guessed(file for file in files.values() if isinstance(file, Scene))
    missing = (
        gap
        for image, file in files.items()
        for gap in _gaps(
            image, versions[image], len(file.chosen) if isinstance(file, Scene) else 1, done.get(image, [])
        )
    )
    return Plan(list(_in_parts(missing)), files, len(versions) - len(wanted), removed, errors)


def _images(path: str, folder: Path, about: Manifest) -> Iterable[str | SdrsicError]:
    try:
        if not is_stac(path):
            return files_at(path, folder / store.COPIES)
    except SdrsicError as error:
        return [error]
    from sdrsic.indexing.stac import images_in

    return images_in(path, folder / store.COPIES, about.imagery.bands is not None)


def _side_by_side(function: Callable[[str], T], images: Iterable[str]) -> Iterator[T | SdrsicError]:
    def attempt(image: str) -> T | SdrsicError:
        try:
            return function(image)
        except SdrsicError as error:
            return error
        except OSError as error:
            return unreadable(image, error)

    return prefetch(attempt, images, 4 * workers())


def _drop_stale(folder: Path, versions: dict[str, str], folders: Sequence[str]) -> tuple[dict[str, list[Span]], int]:
    """Of the files that have changed, or are gone from one of these folders. Returns what stays, and how many went."""
    done, gone, within = defaultdict(list), set(), tuple(str(Path(place, "_"))[:-1] for place in folders)
    for part in store.parts_of(folder):
        stale = set()
        for span in store.spans_of(part):
            if span.image not in versions and span.image.startswith(within) and not Path(span.image).exists():
                gone.add(span.image)
            if span.image in gone or versions.get(span.image, span.version) != span.version:
                stale.add(span.image)
            else:
                done[span.image].append(span)
        if stale:
            store.drop(part, stale)
    return done, len(gone)


def _is_whole(spans: Sequence[Span]) -> bool:
    return sum(span.stop - span.start for span in spans) == spans[0].total


def _gaps(image: str, version: str, total: int, done: Sequence[Span]) -> Iterator[Span]:
    start = 0
    for first, last in [*sorted((span.start, span.stop) for span in done), (total, total)]:
        if start < first:
            yield Span(image, version, total, start, first)
        start = last


def _in_parts(spans: Iterable[Span]) -> Iterator[list[Span]]:
    part: list[Span] = []
    room = PART
    for span in spans:
        while span.start < span.stop:
            stop = min(span.stop, span.start + room)
            part.append(span._replace(stop=stop))
            room, span = room - (stop - span.start), span._replace(start=stop)
            if not room:
                yield part
                part, room = [], PART
    if part:
        yield part


class Indexer:
    """A model at work on files: one pass of its encoder gives a tile's embedding and its caption."""

    def __init__(self, model: Model, about: Manifest) -> None:
        self._encoder, self._tile = model.encoder, about.tile
        self._describe, self._matcher = with_confidence(model.captioner), model.matcher
        self.tiler = Tiler(model.encoder, about.tile, about.overlap, None, None, model.captioner.tile_metres)

    def plan(self, image: str) -> Scene | Picture:
        with open_raster(image) as raster:
            if ground_of(raster):
                return self.tiler.plan(raster)
            camera = None if is_url(image) else camera_position(image)
            if max(raster.width, raster.height) <= (self._tile or LARGE) or (camera and not self._tile):
                return Picture(image, camera)
            return self.tiler.plan(raster)._replace(camera=camera)

    def write(
        self, folder: Path, parts: Sequence[list[Span]], files: dict[str, Scene | Picture]
    ) -> tuple[int, dict[str, str]]:
        """Returns the number of rows, and the first error of each file that has one."""
        count, errors = 0, dict[str, str]()
        sizes = [sum(span.stop - span.start for span in part) for part in parts]
        read = _ahead(self._read(chain(*parts), files), 2 * batch_size(self._encoder))
        with closing(read) as steps, progress("Indexing", sum(sizes)) as advance:
            for part in parts:
                count += self._write_part(folder, part, steps, errors, advance)
        return count, errors

    def _write_part(
        self,
        folder: Path,
        part: list[Span],
        steps: Iterator[Step],
        errors: dict[str, str],
        advance: Callable[[int], None],
    ) -> int:
        """A tile that cannot be read is left out of its spans, so the next run tries it again."""
        spans: list[Span] = []

        def readable() -> Iterator[tuple[Row, np.ndarray]]:
            for span in part:
                for number in range(span.start, span.stop):
                    place, pixels = next(steps)
                    advance(1)
                    if isinstance(pixels, SdrsicError):
                        if span.image not in errors:
                            errors[span.image] = str(pixels)
                            say(f"Error: {pixels}")
                        continue
                    follows = spans and (spans[-1].image, spans[-1].stop) == (span.image, number)
                    spans.append((spans.pop() if follows else span._replace(start=number))._replace(stop=number + 1))
                    if pixels is not None:
                        yield place, pixels

        rows, vectors = [], []
        for places, features in encode_batches(self._encoder, readable(), name_of):
            rows += [place | row for place, (row,) in zip(places, self._describe(features), strict=True)]
            vectors.append(self._matcher.images(features))
        if spans:
            store.write_part(folder, spans, rows, np.concatenate(vectors) if vectors else np.empty((0, 0)))
        return len(rows)

    def _read(self, spans: Iterable[Span], files: dict[str, Scene | Picture]) -> Generator[Step, None, None]:
        """A step for each tile. A scene is opened once, and read as its tiles are needed."""

        def opened(run: tuple[str, list[Span]]) -> Iterable[Step]:
            image, own = run
            steps = self._steps(files[image], [range(span.start, span.stop) for span in own])
            return list(steps) if own[0].total <= FEW else steps

        runs = ((image, list(own)) for image, own in groupby(spans, lambda span: span.image))
        for steps in prefetch(opened, runs, 2 * workers()):
            yield from steps

    def _steps(self, file: Scene | Picture, numbers: Sequence[range]) -> Iterator[Step]:
        left = sum(map(len, numbers))
        try:
            for step in self.tiler.steps(file, chain(*numbers)) if isinstance(file, Scene) else [self._whole(file)]:
                left -= 1
                yield step
        except SdrsicError as error:
            yield from [Step({"image": file.path}, error)] * left

    def _whole(self, picture: Picture) -> Step:
        point = picture.camera and {"type": "Point", "coordinates": [round(n, DECIMALS) for n in picture.camera]}
        return Step({"image": picture.path, "geometry": point}, self._encoder.pixels(picture.path))


def _ahead(steps: Generator[Step, None, None], count: int) -> Generator[Step, None, None]:
    """Read on one other thread while the encoder works. GDAL wants a file closed by the thread that opened it."""
    with ThreadPoolExecutor(1) as thread:

        def read() -> Future[Step | None]:
            return thread.submit(lambda: next(steps, None))

        pending = deque(read() for _ in range(count))
        try:
            while step := pending.popleft().result():
                pending.append(read())
                yield step
        finally:
            for future in pending:
                future.cancel()
            thread.submit(steps.close)
