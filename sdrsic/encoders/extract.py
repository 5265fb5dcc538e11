"""Streaming images through an encoder, with a fixed amount in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
import torch

from sdrsic.formats.dataset import fingerprint, read_image_list
from sdrsic.formats.features import About, Layout, write_features
from sdrsic.imagery.images import Source
from sdrsic.runtime.devices import go_on_alone, rank, setting, workers, world
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import PARTIAL, write_bytes
from sdrsic.runtime.progress import progress, say

PART = 128  # images; a multiple of the default batches, so that resuming and sharing leave each batch as it is

T = TypeVar("T")
U = TypeVar("U")


class ImageEncoder(Protocol):
    about: About
    device: torch.device
    width: int

    def pixels(self, source: Source) -> np.ndarray: ...

    def encode(self, pixels: np.ndarray) -> np.ndarray: ...


def extract(encoder: ImageEncoder, image_list: Path, folder: Path, out: Path, work: Path) -> None:
    """Write the features of every listed image.

    They first go to ``work`` in parts. So an interrupted run goes on where it was, and each rank can take its share.
    """
    count = sum(1 for _ in read_image_list(image_list))
    parts = [work / f"{start}.float32" for start in range(0, count, PART)]
    own = range(rank(), len(parts), world())
    sizes = {part: min(PART, count - part * PART) for part in own if not parts[part].exists()}
    if len(sizes) < len(own):
        say(f"{out.stem}: resuming after {len(own) - len(sizes):,} of {len(own):,} parts")

    paths = (f"{folder}/{path}" for row, (_, path) in enumerate(read_image_list(image_list)) if row // PART in sizes)
    rows = chain.from_iterable(encode_images(encoder, paths))
    with progress(f"Extracting {out.stem}", sum(sizes.values())) as advance:
        for part, size in sizes.items():
            write_bytes(parts[part], np.stack(list(islice(rows, size))).astype(np.float32).tobytes())
            advance(size)

    go_on_alone()
    for leftover in out.parent.glob(f".{out.name}.*{PARTIAL}"):  # of a run that was killed just here
        leftover.unlink()
    ids = (name for name, _ in read_image_list(image_list))
    layout = Layout.of(encoder.about, encoder.width)
    batches = (np.fromfile(part, np.float32).reshape(-1, layout.views * layout.columns) for part in parts)
    write_features(
        out, encoder.about | {"images_sha256": fingerprint(image_list)}, (count, encoder.width), ids, batches
    )


def encode_images(encoder: ImageEncoder, sources: Iterable[Source]) -> Iterator[np.ndarray]:
    """Features in batches, in order."""
    images = prefetch(encoder.pixels, sources, 2 * batch_size(encoder))
    return (features for _, features in encode_batches(encoder, enumerate(images)))


def batch_size(encoder: ImageEncoder) -> int:
    return setting("SDRSIC_BATCH_SIZE", 16 if encoder.device.type == "cpu" else 128)


def encode_batches(
    encoder: ImageEncoder, labelled: Iterator[tuple[T, np.ndarray]]
) -> Iterator[tuple[tuple[T, ...], np.ndarray]]:
    """Each batch's labels and features, from labelled pixels."""
    size = limit = batch_size(encoder)
    while images := list(islice(labelled, size)):
        while images:
            labels, pixels = zip(*images[:limit], strict=True)
            try:
                features = encoder.encode(np.stack(pixels))
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):  # as MPS says
                    raise
                if (limit := min(limit, len(images)) // 2) == 0:
                    raise SdrsicError(f"One image does not fit on {encoder.device}. Set SDRSIC_DEVICE=cpu.") from None
                say(f"Out of memory on {encoder.device}: going on with batches of {limit}")
            else:
                yield labels, features
                images = images[limit:]


def prefetch(function: Callable[[T], U], items: Iterable[T], ahead: int) -> Iterator[U]:
    """``map`` on worker threads that stay a fixed number of items ahead."""
    pending: deque[Future[U]] = deque()
    with ThreadPoolExecutor(workers()) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
