"""What there is to caption, as numbered steps, so that a run can start at any of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from sdrsic.core.errors import SdrsicError
from sdrsic.features.encoder import Encoder
from sdrsic.features.extract import batch_size, prefetch

Row = dict[str, Any]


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
    """It changes when the file does, and needs no reading."""
    try:
        status = Path(path).stat()
    except OSError:  # a broken link, which its step reports
        return (path,)
    return path, status.st_size, status.st_mtime_ns
