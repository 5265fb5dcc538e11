"""A part of an index holds some rows with their features, in files that never change once they are written.

`features/NAME.arrow` holds all of a part and is mapped into memory, so that opening an index reads almost nothing.
`parts/NAME.parquet` repeats the rows for GIS programs. A part lists the tiles that it accounts for, so the parts are
their own record of progress, and a run may be killed at any moment.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pyarrow as pa

from sdrsic.results.rows import Row, from_table, to_table
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import atomic

if TYPE_CHECKING:
    from sdrsic.formats.features import Layout

FEATURES, LAYER = "features", "parts"  # the two folders
COLUMNS = ("image", "x", "y", "width", "height", "date", "caption", "confidence", "tags", "content", "geometry")
STORED_FEATURES = ("pooled", "cells", "cell_scales", "cell_lengths")
SPANS, MODEL = b"sdrsic", b"model"  # keys of a part's metadata
UNIT = 2**15 - 2**8  # an embedding's numbers are stored as whole multiples of 1 / UNIT, in two bytes
COARSE_STEP = 2**8 / UNIT  # what the first byte alone resolves
HASH = "[0-9a-f]" * 24  # matches a part's name
FULL = 16_384  # rows, from which a part is no longer joined with others
EMPTY = np.zeros((0, 0), np.float32)


class File(NamedTuple):
    """One version of an image file."""

    image: str
    content: str


class Span(NamedTuple):
    """A span covers a file's tiles in ``range(start, stop)``. Blank tiles count, though they have no row."""

    image: str
    content: str
    total: int
    start: int
    stop: int

    @property
    def file(self) -> File:
        return File(self.image, self.content)


class Part:
    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    @classmethod
    def of(cls, rows: Sequence[Row], embeddings: np.ndarray, spans: Sequence[Span], model: str) -> Self:
        """Make a part that has no features yet. ``model`` is the hash of the model that described the rows."""
        import shapely

        table = to_table(rows, COLUMNS)
        steps = np.rint(embeddings * UNIT).astype(np.int32)
        coarse = (steps + 128) >> 8
        bounds = shapely.bounds(shapely.from_wkb(table["geometry"].to_numpy()))
        arrays = {"coarse": coarse.astype(np.int8), "fine": (steps - (coarse << 8)).astype(np.int8), "bounds": bounds}
        return cls(_with_arrays(table, arrays))._recording(spans, model)

    def with_features(self, features: np.ndarray, layout: "Layout") -> Self:
        """Add the rows' features. Each cell of the grid keeps a byte for each number, and a scale of its own."""
        pooled, cells = (views[:, 0] for views in layout.split(features))
        scales = np.abs(cells).max(2, initial=1e-12) / 127
        steps = np.rint(cells / scales[..., None])
        codes = steps.astype(np.int8).reshape(len(cells), layout.columns - layout.width)
        stored = pooled.astype(np.float16), codes, scales, np.linalg.norm(steps, axis=2).clip(1)
        arrays = dict(zip(STORED_FEATURES, stored, strict=True))
        return type(self)(_with_arrays(self.table, arrays))

    def described(self, rows: Sequence[Row], embeddings: np.ndarray, model: str) -> Self:
        """Return the part with the rows and embeddings that another model gives it."""
        table = self.of(rows, embeddings, self.spans, model).table
        for name in (name for name in STORED_FEATURES if name in self.table.column_names):
            table = table.append_column(name, self.table[name])
        return type(self)(table)

    def keeping(self, names: Mapping[File, str], dates: Mapping[File, str]) -> Self:
        """Return the part with only the rows of the files in ``names``, under their new names and any new dates."""
        renamed = [span._replace(image=names[span.file]) for span in self.spans if span.file in names]
        if renamed == self.spans and not any(span.file in dates for span in self.spans):
            return self
        files = list(map(File, *(self.table[name].to_pylist() for name in File._fields)))
        columns = {
            "image": [names.get(file) for file in files],
            "date": [dates.get(file, date) for file, date in zip(files, self.table["date"].to_pylist(), strict=True)],
        }
        if renamed == self.spans and columns["date"] == self.table["date"].to_pylist():
            return self
        table = self.table
        for name, values in columns.items():
            table = table.set_column(table.column_names.index(name), name, pa.array(values, pa.string()))
        kept = pa.array([file in names for file in files], pa.bool_())
        return type(self)(table.filter(kept))._recording(renamed, self.model)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Join parts that have the same columns and model."""
        table = pa.concat_tables([part.table for part in parts if len(part)] or [parts[0].table])
        return cls(table)._recording([span for part in parts for span in part.spans], parts[0].model)

    def _recording(self, spans: Sequence[Span], model: str) -> Self:
        """Return the part with these spans and this model in its metadata. Spans that touch are merged."""
        merged: list[Span] = []
        for span in spans:
            follows = merged and (merged[-1].file, merged[-1].stop) == (span.file, span.start)
            merged.append(span._replace(start=merged.pop().start) if follows else span)
        notes = self.table.schema.metadata | {SPANS: json.dumps(merged), MODEL: model}
        return type(self)(self.table.replace_schema_metadata(notes))

    @cached_property
    def spans(self) -> list[Span]:
        return list(map(Span._make, json.loads(self.table.schema.metadata[SPANS])))

    @property
    def model(self) -> str:
        return self.table.schema.metadata[MODEL].decode()

    @property
    def has_features(self) -> bool:
        return STORED_FEATURES[0] in self.table.column_names

    @cached_property
    def name(self) -> str:
        """Return a hash of what the part holds, so that the same work always gives the same file."""
        notes, dates = self.table.schema.metadata, json.dumps(self.table["date"].to_pylist()).encode()
        return hashlib.sha256(notes[SPANS] + notes[MODEL] + dates).hexdigest()[:24]

    def array(self, name: str) -> np.ndarray:
        """Return a column of vectors as a matrix, without copying it if it is mapped from a file."""
        column = self.table[name]
        vectors = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        return np.asarray(vectors.flatten()).reshape(len(self), column.type.list_size)

    def rows(self, numbers: np.ndarray | None = None) -> list[Row]:
        table = self.table.select(COLUMNS)
        return from_table(table if numbers is None else table.take(numbers))

    def embeddings(self, numbers: np.ndarray | slice = slice(None)) -> np.ndarray:
        return (self.array("coarse")[numbers] * np.float32(2**8) + self.array("fine")[numbers]) / UNIT

    def cells(self, numbers: np.ndarray | slice) -> np.ndarray:
        """Return some rows' grids as (rows, cells, width)."""
        scales = self.array("cell_scales")[numbers]
        return self.array("cells")[numbers].reshape(*scales.shape, -1) * scales[..., None]

    def features(self, numbers: np.ndarray | slice) -> np.ndarray:
        """Return some rows' features as the encoder gave them, within rounding."""
        pooled = self.array("pooled")[numbers].astype(np.float32)
        has_grid = "cells" in self.table.column_names
        return np.hstack([pooled, self.cells(numbers).reshape(len(pooled), -1)]) if has_grid else pooled

    @classmethod
    def open(cls, folder: Path, name: str) -> Self:
        """Map a part into memory. It stays readable even if an update then deletes its file."""
        path = folder / FEATURES / f"{name}.arrow"
        try:
            with pa.memory_map(str(path)) as file:
                return cls(pa.ipc.open_file(file.read_buffer()).read_all())
        except pa.ArrowInvalid:
            raise SdrsicError(
                f"{path} is damaged. Delete it and {LAYER}/{name}.parquet, and index the imagery again. "
                "That encodes only the tiles that it held."
            ) from None

    def write(self, folder: Path, name: str, layer: bool = True) -> None:
        """Write whichever of the part's two files is not there yet. Without ``layer``, GIS programs do not see it."""
        import pyarrow.parquet as pq

        if not (path := folder / FEATURES / f"{name}.arrow").exists():
            with atomic(path) as scratch, scratch.open("wb") as file, pa.ipc.new_file(file, self.table.schema) as out:
                out.write_table(self.table.combine_chunks())
        if layer and len(self) and not (path := folder / LAYER / f"{name}.parquet").exists():
            rounded = np.rint(self.embeddings() * 2**12) / 2**12  # few distinct values compress to a byte each
            vectors = _vectors(rounded).cast(pa.list_(pa.float32()))
            table = self.table.select(COLUMNS).add_column(len(COLUMNS) - 1, "embedding", vectors)
            table = table.replace_schema_metadata(to_table([]).schema.metadata)
            with atomic(path) as scratch:
                pq.write_table(table, scratch, compression="zstd")


def _vectors(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(matrix).ravel(), matrix.shape[1])


def _with_arrays(table: pa.Table, arrays: Mapping[str, np.ndarray]) -> pa.Table:
    for name, matrix in arrays.items():
        if matrix.shape[1]:
            table = table.append_column(name, _vectors(matrix))
    return table


def pending_parts(folder: Path, prefix: str) -> list[str]:
    """Return the names of the parts that an unfinished update has written."""
    return sorted(path.stem for path in (folder / FEATURES).glob(f"{prefix}*.arrow"))
