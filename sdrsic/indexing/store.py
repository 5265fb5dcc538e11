"""The index folder: index.json, which says how it was made, and the GeoParquet files that hold its rows.

Each part's footer lists the tiles that it accounts for, and a part appears or changes in one step. So the parts are
their own record of progress, and a run may be killed at any moment.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sdrsic.formats.model_folder import READY
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.inference.gis import schema_of, table_of
from sdrsic.inference.inputs import model_hashes
from sdrsic.inference.output import TILE_COLUMNS, Row
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import PARTIAL, atomic, exclusive, read_versioned, write_json
from sdrsic.runtime.params import Settings

FORMAT = 1
ABOUT, PARTS, COPIES = "index.json", "parts", "imagery"
COLUMNS = ("image", *TILE_COLUMNS, "caption", "confidence")
GROUP = 32  # rows that are stored together, and so are read to get at one
SPANS = b"sdrsic"  # the key in a part's footer


class ModelRecord(Settings):
    folder: str | None  # None for the ready model, which moves with the package
    sha256: str
    weights: list[str] = []  # the local copies of its encoder's weights that were given

    @classmethod
    def of(cls, folder: Path, weights: Sequence[str] = ()) -> Self:
        digest = hashlib.sha256("".join(model_hashes(folder)).encode()).hexdigest()
        place = None if folder.resolve() == READY.resolve() else str(folder.resolve())
        return cls(folder=place, sha256=digest, weights=[str(Path(copy).absolute()) for copy in weights])

    def require_same(self, other: Self, index: Path, fix: str) -> None:
        if other.sha256 != self.sha256:
            raise SdrsicError(f"{index} was made with {self.name}, and {other.name} is another. {fix}")

    @property
    def name(self) -> str:
        return f"{f'the model {self.folder}' if self.folder else 'the ready model'} ({self.sha256[:8]})"


class Manifest(Settings):
    model: ModelRecord
    imagery: ImagerySettings = ImagerySettings()
    tile: int | None = None
    overlap: int = 0

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / ABOUT).is_file():
            raise SdrsicError(f"{folder} is not an index: it has no {ABOUT}. `sdrsic index` makes one.")
        content = read_versioned(folder / ABOUT, FORMAT)
        return cls.parse({name: value for name, value in content.items() if name != "format"}, "", folder / ABOUT)

    def write(self, folder: Path) -> None:
        write_json(folder / ABOUT, {"format": FORMAT, **self.model_dump()})


class Span(NamedTuple):
    """Some of a file's tiles, by their numbers. Blank ones count, though they have no row. A picture is one tile."""

    image: str
    version: str  # changes when the file does
    total: int
    start: int
    stop: int


def parts_of(folder: Path) -> list[Path]:
    return sorted(path for path in (folder / PARTS).glob("*.parquet") if not path.name.startswith("."))


def require_own_folder(folder: Path) -> None:
    is_taken = folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*"))
    if is_taken and not (folder / ABOUT).is_file():
        raise SdrsicError(f"{folder} already exists, and is not an index. Give a new folder as --output.")


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Keep other runs out, and clear away what a killed one left."""
    with exclusive(folder / ".lock", f"Another process is writing {folder}. Wait for it, or end it: its work is kept."):
        for place in (folder, folder / PARTS, folder / COPIES):
            for leftover in place.glob(f".*{PARTIAL}"):
                leftover.unlink()
        yield


@contextmanager
def open_part(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(os.fspath(path)) as file:
            if SPANS not in (file.metadata.metadata or {}):
                raise SdrsicError(f"{path} is not one of the index's own parts. Move it out of {path.parent}.")
            yield file
    except (pa.ArrowInvalid, OSError) as error:
        raise SdrsicError(
            f"{path} cannot be read ({str(error).strip().rstrip('.')}). Delete it, and `sdrsic index` makes it again."
        ) from None


def spans_of(path: Path) -> list[Span]:
    with open_part(path) as file:
        return list(map(Span._make, json.loads(file.metadata.metadata[SPANS])))


def count_rows(path: Path) -> int:
    with open_part(path) as file:
        return file.metadata.num_rows


def embeddings_at(path: Path, rows: Sequence[int]) -> np.ndarray:
    """(N, D), reading little more of the part than these rows."""
    with open_part(path) as file:
        starts = np.cumsum([0, *(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))])
        groups = (np.searchsorted(starts, rows, "right") - 1).tolist()
        read = {group: file.read_row_group(group, ["embedding"], use_threads=False)[0] for group in set(groups)}
    return np.stack([read[group][row - starts[group]].values for row, group in zip(rows, groups, strict=True)])


def write_part(folder: Path, spans: Sequence[Span], rows: Sequence[Row], embeddings: np.ndarray) -> None:
    """It is named for what it holds, so ranks and later runs need not agree on numbers."""
    table = table_of(rows, schema_of(COLUMNS))
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * embeddings.shape[1]
    vectors = pa.ListArray.from_arrays(offsets, embeddings.astype(np.float32).ravel())
    name = hashlib.sha256(json.dumps(spans).encode()).hexdigest()[:24]
    _write(folder / PARTS / f"{name}.parquet", table.add_column(len(COLUMNS), "embedding", vectors), spans)


def drop(path: Path, images: Collection[str]) -> None:
    """Take these files' rows out of a part."""
    if kept := [span for span in spans_of(path) if span.image not in images]:
        with open_part(path) as file:
            table = file.read()
        _write(path, table.filter(pc.is_in(table["image"], pa.array({span.image for span in kept}))), kept)
    else:
        path.unlink()


def _write(path: Path, table: pa.Table, spans: Sequence[Span]) -> None:
    noted = table.replace_schema_metadata(table.schema.metadata | {SPANS: json.dumps(spans)})
    with atomic(path) as scratch:
        pq.write_table(noted, scratch, row_group_size=GROUP, use_dictionary=["image", "caption"])
