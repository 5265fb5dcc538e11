"""An encoder's features of a dataset are stored in one HDF5 file.

It holds ``features`` (images, width) as float32, and the images' ``ids`` in the same order. An encoder with a grid adds
``grid`` (images, cells, cell_width) as float16. Each further view has its own features and grid under ``views/N/``.

The attributes ``format_version``, ``encoder``, ``weights``, ``weights_sha256``, ``precision`` and ``images_sha256`` are
always there. ``revision``, ``grid``, ``cell_width``, ``views``, ``varied``, ``pooling`` and ``cells`` are there if they
apply. ``preprocessing`` and ``joined`` hold JSON. Version 2 never has ``cells``, and version 1 lacks ``pooling`` too.
"""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import h5py
import numpy as np
import torch

from sdrsic.runtime.devices import memory_budget, to_device
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import atomic, require_format

FORMAT = 3
BLOCK = 1024  # rows read or written at once

EncoderInfo = dict[str, Any]  # how features were made: the attributes that describe the encoder
AS_JSON = ("preprocessing", "joined")


class Layout(NamedTuple):
    """An image's row holds ``width`` pooled features, and then each cell of its grid, in reading order."""

    width: int
    side: int = 0
    cell_width: int = 0
    views: int = 1

    @classmethod
    def of(cls, about: EncoderInfo, width: int) -> Self:
        return cls(width, about.get("grid", 0), about.get("cell_width", 0), about.get("views", 1))

    @property
    def columns(self) -> int:
        return self.width + self.side**2 * self.cell_width

    def split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split rows (N, views × columns) into pooled features (N, views, width) and cells (N, views, side², ·).

        They share the memory of contiguous rows, so the rows can be filled through them.
        """
        views = rows.reshape(len(rows), self.views, self.columns)
        cells = views[..., self.width :].reshape(len(rows), self.views, self.side**2, self.cell_width)
        return views[..., : self.width], cells


def _name(dataset: str, view: int) -> str:
    return f"views/{view}/{dataset}" if view else dataset


def write_features(
    path: Path, about: EncoderInfo, shape: tuple[int, int], ids: Iterable[str], batches: Iterable[np.ndarray]
) -> None:
    """Stream to a file that is the same, byte for byte, each time, and appears only when complete.

    ``shape`` is that of the pooled features; a row of ``batches`` has all the columns of each view in turn.
    It goes through Python's own file object, which takes no lock and reports a full disk as such.
    """
    layout = Layout.of(about, shape[1])
    parts = {"features": (shape, np.float32), "grid": ((shape[0], layout.side**2, layout.cell_width), np.float16)}
    with atomic(path) as scratch, scratch.open("w+b") as raw, h5py.File(raw, "w") as file:
        texts = {name: json.dumps(about[name]) for name in AS_JSON if name in about}
        file.attrs.update({"format_version": FORMAT, **about, **texts})
        names = file.create_dataset("ids", shape[:1], h5py.string_dtype(), track_times=False)
        datasets = [
            file.create_dataset(_name(name, view), *parts[name], track_times=False)
            for view in range(layout.views)
            for name in list(parts)[: 1 + bool(layout.side)]
        ]
        ends = np.cumsum([np.prod(dataset.shape[1:]) for dataset in datasets])
        remaining = iter(ids)
        for start in range(0, shape[0], BLOCK):
            names[start : start + BLOCK] = list(islice(remaining, BLOCK))
        row = 0
        for batch in batches:
            if len(bad := np.flatnonzero(~np.isfinite(batch).all(1))):
                raise SdrsicError(
                    f"{path} is not written, as the features of {names.asstr()[row + bad[0]]} are not all finite "
                    "numbers. Set SDRSIC_FLOAT32=1, and extract them anew with `sdrsic repro --force extract`."
                )
            for dataset, columns in zip(datasets, np.split(batch, ends[:-1], axis=1), strict=True):
                dataset[row : row + len(batch)] = columns.reshape(-1, *dataset.shape[1:]).astype(dataset.dtype)
            row += len(batch)
        if row != shape[0]:
            raise ValueError(f"{row} rows of features for {shape[0]} images")


class FeatureFile:
    """This gives a feature file's attributes and rows. Reading takes no lock and writes nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        attributes = self._file.attrs.items()
        about: EncoderInfo = {
            name: int(value) if isinstance(value, np.integer) else value for name, value in attributes
        }
        version = about.pop("format_version", None)
        require_format(path, version if isinstance(version, int) else None, FORMAT)
        self.images: str | None = about.pop("images_sha256", None)
        self.about: EncoderInfo = about | {name: json.loads(about[name]) for name in AS_JSON if name in about}
        self.width: int = self._file["features"].shape[1]
        self.layout = Layout.of(self.about, self.width)

    @cached_property
    def _file(self) -> h5py.File:
        try:
            return h5py.File(self.path, "r", locking=False)
        except OSError as error:
            state = "cut short" if "truncated" in str(error) else "damaged" if self.path.exists() else "missing"
            raise SdrsicError(
                f"{self.path} is {state}. Run `dvc pull --force`, or `sdrsic repro` to make it."
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the open file, so that a worker process opens it anew."""
        return {name: value for name, value in vars(self).items() if name not in ("_file", "_data")}

    def datasets(self, view: int, grid: bool) -> list[h5py.Dataset]:
        """Return a view's pooled features, and its cells if ``grid`` is true."""
        return [self._file[_name(name, view)] for name in ["features"] + ["grid"] * grid]


def read_rows(dataset: h5py.Dataset, rows: np.ndarray) -> np.ndarray:
    """Read rows in any order, with repeats. HDF5 itself reads only increasing ones."""
    increasing, inverse = np.unique(rows, return_inverse=True)
    return dataset[increasing][inverse]


class Features(FeatureFile):
    """This gives one ``view`` of some images' features, by their place in ``names``, with the ``grid`` if asked.

    They are held on the device if they fit there, else in main memory if they fit its budget, else read from the
    file a batch at a time.
    """

    def __init__(
        self, path: Path, names: Sequence[str], device: torch.device, grid: bool = False, view: int = 0
    ) -> None:
        super().__init__(path)
        self.device, self._view, self._grid = device, view, grid
        if grid and not self.layout.side:
            raise SdrsicError(f"{path} has no grid for a decoder to attend to. Give its encoder one, as in `grid: 7`.")

        row_of = {name: row for row, name in enumerate(self._file["ids"].asstr()[:])}
        if missing := [name for name in names if name not in row_of]:
            raise SdrsicError(f"{path} has no features for {some(missing)}. Run `sdrsic repro` to extract them.")
        self._rows = np.array([row_of[name] for name in names], np.int64)

        self._held: list[torch.Tensor] | None = None
        size = len(names) * self.layout.views * sum(data.nbytes // max(len(data), 1) for data in self._data)
        on_gpu = device.type == "cuda" and size <= torch.cuda.mem_get_info(device)[0] // 2
        if names and (on_gpu or size <= memory_budget()):
            firsts = self._read(np.arange(1))
            held = [first.to(device if on_gpu else "cpu").new_empty(len(names), first.shape[1]) for first in firsts]
            for block in self.blocks():
                for whole, part in zip(held, self._read(block), strict=True):
                    whole[block[0] : block[-1] + 1] = part
            self._held = held

    @cached_property
    def _data(self) -> list[h5py.Dataset]:
        return self.datasets(self._view, self._grid)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, images: np.ndarray) -> torch.Tensor:
        """Return float32 rows (len(images), columns), on the device."""
        return self._take(images, len(self._data))

    def pooled(self, images: np.ndarray) -> torch.Tensor:
        """Return those rows without the grid."""
        return self._take(images, 1)

    def _take(self, images: np.ndarray, count: int) -> torch.Tensor:
        if self._held is None:
            parts = self._read(images)[:count]
        else:
            rows = to_device(images, self._held[0].device)
            parts = [whole.index_select(0, rows) for whole in self._held[:count]]
        sent = [part if part.is_cuda else to_device(part.numpy(), self.device) for part in parts]
        return torch.cat([part.float() for part in sent], 1)

    def blocks(self, size: int = BLOCK) -> list[np.ndarray]:
        """Return the numbers of all the images, in blocks of ``size``."""
        return np.split(np.arange(len(self)), range(size, len(self), size))

    def _read(self, images: np.ndarray) -> list[torch.Tensor]:
        return [torch.from_numpy(read_rows(data, self._rows[images])).flatten(1) for data in self._data]
