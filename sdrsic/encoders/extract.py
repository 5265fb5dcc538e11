"""Streaming images through an encoder and into a feature file, a few batches at a time."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, compress, groupby, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.reuse import Reuse, columns_of, paste
from sdrsic.formats.dataset import fingerprint, read_image_list
from sdrsic.formats.features import Layout, write_features
from sdrsic.imagery.images import ImageLike
from sdrsic.runtime.devices import go_on_alone, rank, setting, workers, world
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import PARTIAL, write_bytes
from sdrsic.runtime.progress import EXTRACTING, progress, say, wording

PART = 128  # images; a multiple of the default batches, so that resuming and sharing leave each batch as it is
IN_FLIGHT = 2  # batches on their way through a card, so that one travels while the other is computed

T = TypeVar("T")
U = TypeVar("U")


class Part(NamedTuple):
    """A part is a scratch file with the rows that some of the encoder's networks give for some images."""

    networks: tuple[int, ...]
    images: np.ndarray  # their places in the image list, increasing
    path: Path


def extract(
    encoder: Encoder, image_list: Path, folder: Path, out: Path, work: Path, earlier: Iterable[tuple[Path, Path]] = ()
) -> None:
    """Write the features of every listed image. ``earlier`` has feature files, each with its own image list.

    What those hold is copied. The rest is encoded into parts in ``work``, so that an interrupted run goes on where it
    was, and each rank can take its share.
    """
    reuse = Reuse(encoder, image_list, earlier)
    if summary := reuse.summary():
        say(f"{out.stem}: {summary}")
    parts = [part for networks, images in reuse.missing().items() for part in _parts(networks, images, work)]
    own = parts[rank() :: world()]
    left = [part for part in own if not part.path.exists()]
    if len(left) < len(own):
        say(f"{out.stem}: resuming after {len(own) - len(left):,} of {len(own):,} parts")

    with progress(f"Extracting {out.stem}", sum(len(part.images) for part in left), EXTRACTING) as advance:
        for networks, group in groupby(left, lambda part: part.networks):
            _encode_parts(encoder.only(networks), list(group), image_list, folder, advance)

    go_on_alone()
    for leftover in out.parent.glob(f".{out.name}.*{PARTIAL}"):  # of a run that was killed just here
        leftover.unlink()
    about = reuse.about() | {"images_sha256": fingerprint(image_list)}
    ids = (name for name, _ in read_image_list(image_list))
    write_features(out, about, (reuse.count, encoder.width), ids, _assemble(encoder, reuse, parts))


def _parts(networks: tuple[int, ...], images: np.ndarray, work: Path) -> Iterator[Part]:
    """Split the images into parts. Each is named by what it holds, so a resumed run never takes a wrong one."""
    for start in range(0, len(images), PART):
        chosen = images[start : start + PART]
        name = hashlib.sha256(repr((networks, chosen.tolist())).encode()).hexdigest()[:16]
        yield Part(networks, chosen, work / f"{name}.float32")


def _encode_parts(
    encoder: Encoder, parts: list[Part], image_list: Path, folder: Path, advance: Callable[[int], None]
) -> None:
    """Encode all the parts in one stream, so that reading and writing never make the encoder wait."""
    wanted = np.bincount(np.concatenate([part.images for part in parts])).astype(bool)
    paths = (f"{folder}/{path}" for _, path in compress(read_image_list(image_list), wanted))
    rows = chain.from_iterable(encode_images(encoder, paths))

    def encoded() -> Iterator[tuple[Path, list[np.ndarray]]]:
        for part in parts:
            yield part.path, list(islice(rows, len(part.images)))
            advance(len(part.images))

    def write(part: tuple[Path, list[np.ndarray]]) -> None:
        write_bytes(part[0], np.stack(part[1], dtype=np.float32).data)

    deque(prefetch(write, encoded(), 1), 0)


def _assemble(encoder: Encoder, reuse: Reuse, parts: list[Part]) -> Iterator[np.ndarray]:
    """Yield the file's rows, a block at a time, from the earlier files and the parts."""
    layout, columns = Layout.of(encoder.about, encoder.width), columns_of(encoder.layouts)
    spans = np.array([part.images[[0, -1]] for part in parts]).reshape(-1, 2)
    for start in range(0, reuse.count, PART):
        stop = min(start + PART, reuse.count)
        block = np.empty((stop - start, layout.views * layout.columns), np.float32)
        reuse.fill(block, start)
        for number in np.flatnonzero((spans[:, 0] < stop) & (spans[:, 1] >= start)):
            part = parts[number]
            some = encoder.only(part.networks)
            inside = slice(*np.searchsorted(part.images, [start, stop]))
            rows = np.memmap(part.path, np.float32, "r").reshape(len(part.images), -1)[inside]
            found = Layout.of(some.about, some.width).split(rows)
            for network, there in zip(part.networks, columns_of(some.layouts), strict=True):
                paste(found, there, layout.split(block), columns[network], part.images[inside] - start)
        yield block


def encode_images(encoder: Encoder, images: Iterable[ImageLike]) -> Iterator[np.ndarray]:
    """Yield the images' features in batches, in order."""

    def read(numbered: tuple[int, ImageLike]) -> tuple[str, np.ndarray]:
        number, image = numbered
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else wording(f"image {number}")
        return name, encoder.pixels(image)

    named = prefetch(read, enumerate(images, 1), 2 * batch_size(encoder))
    return (features for _, features in encode_batches(encoder, named, str))


def encode_one(encoder: Encoder, pixels: np.ndarray) -> np.ndarray:
    """Encode one image's pixels, and return a batch of one row."""
    [(_, features)] = encode_batches(encoder, iter([(wording("the image"), pixels)]), str)
    return features


def batch_size(encoder: Encoder) -> int:
    return setting("SDRSIC_BATCH_SIZE", 16 if encoder.device.type == "cpu" else 128)


def encode_batches(
    encoder: Encoder, labelled: Iterator[tuple[T, np.ndarray]], name: Callable[[T], str]
) -> Iterator[tuple[tuple[T, ...], np.ndarray]]:
    """Yield each batch's labels and features. ``name`` turns a label into its image's name, for messages."""
    size = limit = batch_size(encoder)

    def encode(images: list[tuple[T, np.ndarray]]) -> list[tuple[tuple[T, ...], np.ndarray]]:
        nonlocal limit
        done = []
        while images:
            labels, pixels = zip(*images[:limit], strict=True)
            try:
                features = encoder.encode(np.stack(pixels))
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):  # as MPS says
                    raise
                if len(labels) == 1:
                    raise SdrsicError(f"One image does not fit on {encoder.device}. Set SDRSIC_DEVICE=cpu.") from None
                limit = min(limit, len(labels) // 2)
                say(f"Out of memory on {encoder.device}: going on with batches of {limit}")
            else:
                _require_finite(features, labels, name, encoder.about["precision"])
                done.append((labels, features))
                images = images[len(labels) :]
        return done

    batches = iter(lambda: list(islice(labelled, size)), [])
    beside = encoder.device.type == "cuda"
    return chain.from_iterable(prefetch(encode, batches, IN_FLIGHT, IN_FLIGHT) if beside else map(encode, batches))


def _require_finite(features: np.ndarray, labels: Sequence[T], name: Callable[[T], str], precision: str) -> None:
    if len(bad := np.flatnonzero(~np.isfinite(features.sum(1)))):
        remedy = (
            "Its weights may be damaged: download or save them again, or choose another encoder."
            if precision == "float32"
            else "Set SDRSIC_FLOAT32=1 and run this again."
        )
        raise SdrsicError(
            f"In {precision}, the encoder's features of {name(labels[bad[0]])} are not all finite numbers. {remedy}"
        )


def prefetch(function: Callable[[T], U], items: Iterable[T], ahead: int, threads: int = 0) -> Iterator[U]:
    """Work as ``map`` does, on threads that stay a fixed number of items ahead."""
    pending: deque[Future[U]] = deque()
    with ThreadPoolExecutor(threads or workers()) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
