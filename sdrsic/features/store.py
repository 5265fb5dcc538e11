"""The HDF5 feature file.

Datasets: ``features`` (images, width) float32, and ``ids`` (images,) strings, in the same order.
Attributes: ``format_version``, ``encoder``, ``weights``, ``revision`` if pinned, ``weights_sha256``,
``precision``, ``images_sha256``, and ``preprocessing`` as JSON.
"""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from sdrsic.core.errors import SdrsicError, some
from sdrsic.core.files import atomic, require_format
from sdrsic.runtime import memory_budget, to_device

FORMAT = 1
BLOCK = 1024  # rows read or written at once

About = dict[str, Any]  # how features were made: the attributes that describe the encoder


def write_features(
    path: Path, about: About, shape: tuple[int, int], ids: Iterable[str], batches: Iterable[np.ndarray]
) -> None:
    """Stream to a file that is the same, byte for byte, each time, and appears only when complete.

    It goes through Python's own file object, which takes no lock and reports a full disk as such.
    """
    with atomic(path) as scratch, scratch.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs.update({"format_version": FORMAT, **about, "preprocessing": json.dumps(about["preprocessing"])})
        names = file.create_dataset("ids", shape[:1], h5py.string_dtype(), track_times=False)
        features = file.create_dataset("features", shape, np.float32, track_times=False)
        remaining = iter(ids)
        for start in range(0, shape[0], BLOCK):
            names[start : start + BLOCK] = list(islice(remaining, BLOCK))
        row = 0
        for batch in batches:
            features[row : row + len(batch)] = batch
            row += len(batch)
        if row != shape[0]:
            raise ValueError(f"{row} rows of features for {shape[0]} images")


class Features:
    """The features of some images, by their place in ``names``.

    They are held on the device if they fit there, else in main memory if they fit its budget, else read from the
    file a batch at a time. Reading takes no lock and writes nothing, and a worker process opens the file anew.
    """

    def __init__(self, path: Path, names: Sequence[str], device: torch.device) -> None:
        self.path, self.device = path, device
        about = dict(self._file.attrs)
        version = about.pop("format_version", None)
        require_format(path, int(version) if isinstance(version, np.integer) else None, FORMAT)
        self.images: str | None = about.pop("images_sha256", None)
        self.about: About = about | {"preprocessing": json.loads(about["preprocessing"])}
        self.width: int = self._data.shape[1]

        row_of = {name: row for row, name in enumerate(self._file["ids"].asstr()[:])}
        if missing := [name for name in names if name not in row_of]:
            raise SdrsicError(f"{path} has no features for {some(missing)}. Run `sdrsic repro` to extract them.")
        self._rows = np.array([row_of[name] for name in names], np.int64)

        self._held: torch.Tensor | None = None
        size = len(names) * self.width * 4
        on_gpu = device.type == "cuda" and size <= torch.cuda.mem_get_info(device)[0] // 2
        if names and (on_gpu or size <= memory_budget()):
            self._held = torch.empty(len(names), self.width, device=device if on_gpu else "cpu")
            for block in self.blocks():
                self._held[block[0] : block[-1] + 1] = torch.from_numpy(self._read(block))

    @cached_property
    def _file(self) -> h5py.File:
        try:
            return h5py.File(self.path, "r", locking=False)
        except OSError as error:
            state = "cut short" if "truncated" in str(error) else "damaged" if self.path.exists() else "missing"
            raise SdrsicError(
                f"{self.path} is {state}. Run `dvc pull --force`, or `sdrsic repro` to make it."
            ) from None

    @cached_property
    def _data(self) -> h5py.Dataset:
        return self._file["features"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_file", "_data")}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, images: np.ndarray) -> torch.Tensor:
        """(len(images), width), on the device."""
        if self._held is None:
            return to_device(self._read(images), self.device)
        if self._held.is_cuda:
            return self._held.index_select(0, to_device(images, self.device))
        return to_device(self._held.numpy()[images], self.device)

    def blocks(self, size: int = BLOCK) -> list[np.ndarray]:
        """All the images, in runs of ``size``."""
        return np.split(np.arange(len(self)), range(size, len(self), size))

    def _read(self, images: np.ndarray) -> np.ndarray:
        rows, inverse = np.unique(self._rows[images], return_inverse=True)  # HDF5 wants them increasing
        return np.asarray(self._data[rows][inverse])
