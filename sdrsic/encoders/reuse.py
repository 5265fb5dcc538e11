"""Finding, in earlier feature files, the features that an extraction would compute again.

An image is known by the hash of its content, whatever its name, and a network by its weights and the pixels that it
gets. So a file can give any of its rows, and of a joined encoder's rows the columns of any one network.
"""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from sdrsic.encoders.encoder import AND, Encoder, Preprocessing
from sdrsic.formats.dataset import fingerprint
from sdrsic.formats.features import EncoderInfo, FeatureFile, Layout, read_rows
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say, wording

SHAPING = {"bands", "scale", "nodata", "dtype", "units"}  # the imagery's settings that change an image's pixels


class Columns(NamedTuple):
    """These slices select one network's columns from the pooled features and from each cell's."""

    pooled: slice
    cells: slice


class Identity(NamedTuple):
    """Two networks with the same identity give an image the same features."""

    weights: tuple[str, str, str | None]  # the architecture, its weights' hash and its pooling, which decide its width
    preprocessing: EncoderInfo
    cells: str | None  # how a cell's patches are pooled, or None for their mean


class Reusable(NamedTuple):
    """An earlier file holds one network's features of these images."""

    file: FeatureFile
    network: int  # its place in the encoder
    columns: Columns  # in the file
    images: np.ndarray  # their places in the image list, increasing
    rows: np.ndarray  # their rows in the file


class Reuse:
    """This plans which features are copied from which file. It holds only a few numbers for each image."""

    def __init__(self, encoder: Encoder, image_list: Path, earlier: Iterable[tuple[Path, Path]]) -> None:
        self._encoder, self._layout = encoder, Layout.of(encoder.about, encoder.width)
        hashes = _hashes(image_list)
        self.count = len(hashes)
        self._missing = np.ones((self.count, len(encoder.layouts)), bool)

        candidates = [found for path, its_list in earlier for found in self._reusable(path, its_list, hashes)]
        # A file that is just what is wanted comes first, so that a rerun writes the same bytes.
        images = fingerprint(image_list) if candidates else None
        candidates.sort(key=lambda found: (not self._same_encoder(found.file), found.file.images != images))
        self._copies: list[Reusable] = []
        for found in candidates:
            if (needed := self._missing[found.images, found.network]).any():
                self._copies.append(found._replace(images=found.images[needed], rows=found.rows[needed]))
                self._missing[found.images, found.network] = False

    def missing(self) -> dict[tuple[int, ...], np.ndarray]:
        """Group the images that still need features by the set of networks that must encode them."""
        return {
            tuple(np.flatnonzero(networks).tolist()): np.flatnonzero((self._missing == networks).all(1))
            for networks in np.unique(self._missing, axis=0)
            if networks.any()
        }

    def summary(self) -> str | None:
        """Return a message that says how much is reused, or None if nothing is."""
        whole, some = (~self._missing).all(1).sum(), (~self._missing).any(1).sum()
        if whole == some:
            return wording(f"reusing the features of {whole:,} of {self.count:,} images") if whole else None
        return wording(
            f"reusing features of {some:,} of {self.count:,} images, of which {some - whole:,} still need a network"
        )

    def about(self) -> EncoderInfo:
        """Return the encoder's description, with the precisions of the copied features after its own."""
        if not self._copies:
            return self._encoder.about
        own = [network.precision for network in self._encoder.networks]
        used = {own[number] for number in np.flatnonzero(self._missing.any(0))}
        used.update(*(copy.file.about["precision"].split(AND) for copy in self._copies))
        ordered = dict.fromkeys(precision for precision in [*own, *sorted(used)] if precision in used)
        return self._encoder.about | {"precision": AND.join(ordered)}

    def fill(self, block: np.ndarray, start: int) -> None:
        """Copy what is reused into a block of rows, the first of which is that of the image at ``start``."""
        layout, columns = self._layout, columns_of(self._encoder.layouts)
        for copy in self._copies:
            inside = slice(*np.searchsorted(copy.images, [start, start + len(block)]))
            if len(rows := copy.rows[inside]):
                kinds = zip(*self._datasets(copy.file), strict=True)  # pooled, and cells
                found = [np.stack([read_rows(view, rows) for view in kind], 1) for kind in kinds]
                paste(found, copy.columns, layout.split(block), columns[copy.network], copy.images[inside] - start)

    def _reusable(self, path: Path, its_list: Path, hashes: np.ndarray) -> list[Reusable]:
        """List the features of these images that one file has. A file that cannot be trusted gives none."""
        try:
            file = FeatureFile(path)
            if not (shared := self._shared_networks(file)):
                return []
            theirs = _hashes(its_list)
            lengths = {len(dataset) for view in self._datasets(file) for dataset in view}
            if file.images != fingerprint(its_list) or lengths != {len(theirs)}:
                say(f"Not reusing {path}: it was not made from the images of {its_list}.")
                return []
        except (SdrsicError, OSError, KeyError, TypeError, ValueError, csv.Error):
            say(f"Not reusing {path}: it or its image list is damaged, or is from a later sdrsic.")
            return []
        images, order = np.flatnonzero(np.isin(hashes, theirs)), theirs.argsort(kind="stable")
        rows = order[np.searchsorted(theirs, hashes[images], sorter=order)]
        if np.array_equal(theirs, hashes):  # identical images keep their own rows, which may differ by rounding
            rows = images
        return [Reusable(file, network, columns, images, rows) for network, columns in shared.items()]

    def _shared_networks(self, file: FeatureFile) -> dict[int, Columns]:
        """Find the file's columns for each of the encoder's networks whose features it has.

        A file stores only the sum of its networks' widths. So one is found by counting from either end, past networks
        whose widths are known because the encoder has them too.
        """
        if self._layout.side not in (0, file.layout.side) or self._layout.views > file.layout.views:
            return {}
        if self._layout.views > 1 and ("varied" in self._encoder.about) != ("varied" in file.about):
            return {}
        ours, theirs = _identities(self._encoder.about), _identities(file.about)
        layouts = {identity.weights: layout for identity, layout in zip(ours, self._encoder.layouts, strict=True)}
        known = [layouts.get(identity.weights) for identity in theirs]
        shared: dict[int, Columns] = {}
        for place, identity in enumerate(theirs):
            if identity in ours and (columns := _locate(known, place, file.layout)):
                shared |= {number: columns for number, our in enumerate(ours) if our == identity}
        return shared

    def _datasets(self, file: FeatureFile) -> list[list[h5py.Dataset]]:
        """Return the file's datasets that the encoder needs, view by view."""
        return [file.datasets(view, grid=self._layout.side > 0) for view in range(self._layout.views)]

    def _same_encoder(self, file: FeatureFile) -> bool:
        return file.about | {"precision": None} == self._encoder.about | {"precision": None}


def columns_of(layouts: Sequence[Layout]) -> list[Columns]:
    """Return the columns that each network has when these networks are joined."""
    columns, pooled, cells = [], 0, 0
    for layout in layouts:
        columns.append(Columns(slice(pooled, pooled + layout.width), slice(cells, cells + layout.cell_width)))
        pooled, cells = pooled + layout.width, cells + layout.cell_width
    return columns


def paste(
    source: Sequence[np.ndarray], there: Columns, target: Sequence[np.ndarray], here: Columns, rows: np.ndarray
) -> None:
    """Copy one network's pooled features, and its cells if the source has them, into some rows of the target."""
    for values, taken, into, given in zip(source, there, target, here, strict=False):
        into[rows, ..., given] = values[..., taken]


def _locate(layouts: Sequence[Layout | None], place: int, whole: Layout) -> Columns | None:
    """Find the columns of the file's network at ``place``. In ``layouts``, None marks an unknown layout."""
    known = [layout for layout in layouts if layout]
    others = Layout(
        whole.width - sum(layout.width for layout in known),
        cell_width=whole.cell_width - sum(layout.cell_width for layout in known),
    )
    if len(known) == len(layouts) and others.width:  # the same weights, in a model that is configured otherwise
        return None
    if all(layouts[:place]):
        return columns_of(known)[place]
    if all(layouts[place:]):
        return columns_of([others, *known])[place - len(layouts)]
    return None


def _identities(about: EncoderInfo) -> list[Identity]:
    preprocessing = Preprocessing.model_validate(about["preprocessing"])
    pixels = preprocessing.model_dump(include={"size", "resize"}) | preprocessing.imagery.model_dump(include=SHAPING)
    networks = [about | preprocessing.model_dump(include={"mean", "std"}), *about.get("joined", [])]
    return [
        Identity(
            (network["encoder"], network["weights_sha256"], network.get("pooling")),
            pixels | {"mean": network["mean"], "std": network["std"]},
            network.get("cells"),
        )
        for network in networks
    ]


def _hashes(image_list: Path) -> np.ndarray:
    """Read the SHA-256 of each image's content from its list."""
    with image_list.open(encoding="utf-8", newline="") as file:
        return np.fromiter((bytes.fromhex(row["sha256"]) for row in csv.DictReader(file)), "S32")
