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
from sdrsic.formats.features import About, FeatureFile, Layout, read_rows
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say, wording

SHAPING = {"bands", "scale", "nodata", "dtype", "units"}  # the imagery's settings that change an image's pixels


class Columns(NamedTuple):
    """Where one network's features lie: among the pooled ones, and among each cell's."""

    pooled: slice
    cells: slice


class Identity(NamedTuple):
    """All that a network's features of an image depend on."""

    weights: tuple[str, str, str | None]  # the architecture, its weights' hash and its pooling, which decide its width
    preprocessing: About
    cells: str | None  # what pools them, if not the mean


class Loan(NamedTuple):
    """One network's features of some images, in an earlier file."""

    file: FeatureFile
    network: int  # its place in the encoder
    columns: Columns  # in the file
    images: np.ndarray  # their places in the image list, increasing
    rows: np.ndarray  # and in the file


class Reuse:
    """Which features come from which earlier file, and which are missing. It holds a few numbers for each image."""

    def __init__(self, encoder: Encoder, image_list: Path, earlier: Iterable[tuple[Path, Path]]) -> None:
        self._encoder, self._layout = encoder, Layout.of(encoder.about, encoder.width)
        hashes = _hashes(image_list)
        self.count = len(hashes)
        self._missing = np.ones((self.count, len(encoder.layouts)), bool)

        offers = [offer for path, its_list in earlier for offer in self._offers(path, its_list, hashes)]
        # A file that is just what is wanted comes first, so that a rerun writes the same bytes.
        images = fingerprint(image_list) if offers else None
        offers.sort(key=lambda offer: (not self._same_encoder(offer.file), offer.file.images != images))
        self._loans: list[Loan] = []
        for offer in offers:
            if (needed := self._missing[offer.images, offer.network]).any():
                self._loans.append(offer._replace(images=offer.images[needed], rows=offer.rows[needed]))
                self._missing[offer.images, offer.network] = False

    def missing(self) -> dict[tuple[int, ...], np.ndarray]:
        """For each set of networks, the images that lack the features of just those."""
        return {
            tuple(np.flatnonzero(networks).tolist()): np.flatnonzero((self._missing == networks).all(1))
            for networks in np.unique(self._missing, axis=0)
            if networks.any()
        }

    def summary(self) -> str | None:
        """For the user, if anything is reused."""
        whole, some = (~self._missing).all(1).sum(), (~self._missing).any(1).sum()
        if whole == some:
            return wording(f"reusing the features of {whole:,} of {self.count:,} images") if whole else None
        return wording(
            f"reusing features of {some:,} of {self.count:,} images, of which {some - whole:,} still need a network"
        )

    def about(self) -> About:
        """The encoder's, with every precision that goes into the file: its own in their order, then the others."""
        if not self._loans:
            return self._encoder.about
        own = [network.precision for network in self._encoder.networks]
        used = {own[number] for number in np.flatnonzero(self._missing.any(0))}
        used.update(*(loan.file.about["precision"].split(AND) for loan in self._loans))
        ordered = dict.fromkeys(precision for precision in [*own, *sorted(used)] if precision in used)
        return self._encoder.about | {"precision": AND.join(ordered)}

    def fill(self, block: np.ndarray, start: int) -> None:
        """Copy what is reused into a block of rows, the first of which is that of the image at ``start``."""
        layout, columns = self._layout, columns_of(self._encoder.layouts)
        for loan in self._loans:
            inside = slice(*np.searchsorted(loan.images, [start, start + len(block)]))
            if len(rows := loan.rows[inside]):
                kinds = zip(*self._datasets(loan.file), strict=True)  # pooled, and cells
                found = [np.stack([read_rows(view, rows) for view in kind], 1) for kind in kinds]
                paste(found, loan.columns, layout.split(block), columns[loan.network], loan.images[inside] - start)

    def _offers(self, path: Path, its_list: Path, hashes: np.ndarray) -> list[Loan]:
        """All that one file has of these images. A file that cannot be trusted has nothing."""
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
        if np.array_equal(theirs, hashes):  # each keeps its own row, though a twin's may be rounded otherwise
            rows = images
        return [Loan(file, network, columns, images, rows) for network, columns in shared.items()]

    def _shared_networks(self, file: FeatureFile) -> dict[int, Columns]:
        """The encoder's networks whose features the file has, and where.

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
        """Those that the encoder wants, view by view."""
        return [file.datasets(view, grid=self._layout.side > 0) for view in range(self._layout.views)]

    def _same_encoder(self, file: FeatureFile) -> bool:
        return file.about | {"precision": None} == self._encoder.about | {"precision": None}


def columns_of(layouts: Sequence[Layout]) -> list[Columns]:
    """Those of each of some networks that are joined."""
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
    """The columns of one of a file's networks, of which those with an unknown layout are None."""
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


def _identities(about: About) -> list[Identity]:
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
    """The SHA-256 of each image's content."""
    with image_list.open(encoding="utf-8", newline="") as file:
        return np.fromiter((bytes.fromhex(row["sha256"]) for row in csv.DictReader(file)), "S32")
