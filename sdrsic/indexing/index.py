"""An index as it was when it was opened: its rows, their features, and a search by words, example or place."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import shapely

from sdrsic.decoding.matching import LearntMatch, Matcher
from sdrsic.encoders.text import TextTower
from sdrsic.encoders.weights import with_weights
from sdrsic.imagery.ground import Box
from sdrsic.imagery.pixels import Imagery
from sdrsic.indexing.manifest import MANIFEST, Manifest, absolute, essentials
from sdrsic.indexing.parts import COARSE_STEP, UNIT, File, Part, pending_parts
from sdrsic.indexing.queries import BACKGROUND, Query
from sdrsic.indexing.ranking import best_places, products
from sdrsic.indexing.version1 import read_version1
from sdrsic.results.reading import read_rows
from sdrsic.results.rows import Row, tile_of
from sdrsic.runtime.devices import workers
from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from sdrsic.encoders.encoder import Encoder
    from sdrsic.inference.model import Model

TOP = 10
SURE = 0.03  # what a search's score gains when the tags make a row e times as likely to fit the words
ROUNDING = 2 * COARSE_STEP  # seven deviations of the error that an embedding's first bytes alone leave in a score


class Index:
    """An index folder, open for asking. Keep one to search many times: it loads what it needs only once.

    It does not see updates that end after it was opened. ``weights`` are local copies of the encoder's weights, and
    ``model`` says where the model of a version 1 index is, if that has moved.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        model: str | os.PathLike[str] | None = None,
        device: str | None = None,
        weights: Sequence[str | os.PathLike[str]] = (),
    ) -> None:
        self.folder, self._model, self._device = Path(folder).absolute(), model, device
        self.manifest, parts, self._match = _snapshot(Path(folder))
        self.parts = [part for part in parts if len(part)]
        if not self.parts:
            raise SdrsicError(f"{folder} holds nothing yet. Add images with `sdrsic index`.")
        self._starts = np.cumsum([0, *map(len, self.parts)])
        self._locate = cache(partial(self.manifest.locate, folder=self.folder))
        self._weights = list(map(os.fspath, weights)) or list(map(self._locate, self.manifest.model.weights))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def search(
        self, text: str | None = None, *, like: Any = None, bbox: Sequence[float] | None = None, top: int | None = None
    ) -> list[Row]:
        """Return the rows that best fit ``text`` or resemble ``like``, or all that meet ``bbox``. See ``search``."""
        if text is not None and like is not None:
            raise SdrsicError("A search is by words or by example. Give the text or --like, and not both.")
        if text is None and like is None and bbox is None:
            raise SdrsicError("There is nothing to search for. Give some words, --like IMAGE or --bbox W,S,E,N.")
        if top is not None and top < 1:
            raise SdrsicError(f"--top is {top}: it should be at least 1.")
        if text is None and like is None:
            numbers = np.flatnonzero(self._within(bbox))
            order = np.argsort(-self.column("confidence")[numbers], kind="stable")[: min(top or len(self), len(self))]
            return [{"image": row["image"], "score": None} | row for row in self.rows(numbers[order])]
        Box.of(bbox)  # a mistake in it is told before anything is loaded
        if text is None:
            return self.rank(self.example_vector(like), bbox, top or TOP)
        query = Query(self, _checked(text))
        return self.rank(self.text_vectors([query.wanted or BACKGROUND])[0], bbox, top or TOP, SURE * query.penalties())

    def rows(self, numbers: Sequence[int] | np.ndarray | None = None) -> list[Row]:
        """Return all the rows, or those with these numbers, each with the path where its image is now."""
        wanted = np.arange(len(self)) if numbers is None else np.asarray(numbers, int)
        found = {
            place: row for part, own, at in self._split(wanted) for place, row in zip(at, part.rows(own), strict=True)
        }
        return [found[place] | {"image": self._locate(found[place]["image"])} for place in range(len(wanted))]

    # The rest is internal: search, find, overview and the map are built from it. Rows are known by their numbers.

    def rank(
        self, vector: np.ndarray, bbox: Sequence[float] | None = None, top: int = TOP, added: np.ndarray | float = 0
    ) -> list[Row]:
        """Return the rows whose embeddings have the highest product with a unit vector, plus ``added``."""
        extra = np.where(self._within(bbox), added, -np.inf)

        def exact(numbers: np.ndarray) -> np.ndarray:
            return self.embeddings(numbers) @ vector + extra[numbers]

        rows = best_places(self.scores(vector, rough=True) + extra, ROUNDING, exact, self.rows, min(top, len(self)))
        return [{"image": row["image"], "score": row["score"]} | row for row in rows]

    def _within(self, bbox: Sequence[float] | None) -> np.ndarray:
        return self.meeting(box) if (box := Box.of(bbox)) else np.ones(len(self), bool)

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([part.table[name].to_numpy() for part in self.parts])

    def embeddings(self, numbers: np.ndarray) -> np.ndarray:
        return self._gather(Part.embeddings, numbers)

    @property
    def own_width(self) -> int:
        """How many of an embedding's numbers are the encoder's own, which do not change with the model."""
        return self.matcher.tower.width if self.matcher.tower else self.parts[0].array("coarse").shape[1]

    @property
    def encoder_key(self) -> Any:
        """It is equal for two indexes whose embeddings can be compared."""
        return essentials(self._complete.encoder), None if self.matcher.tower else self.manifest.model.sha256

    def scores(self, vector: np.ndarray, rough: bool = False) -> np.ndarray:
        """Return the product of every row's embedding with a vector, which may be only as long as its own part.

        ``rough`` takes half the time, and is right to within ``ROUNDING`` for a unit vector.
        """
        planes = {"coarse": COARSE_STEP} if rough else {"coarse": COARSE_STEP, "fine": 1 / UNIT}
        codes = ([part.array(plane)[:, : len(vector)] for part in self.parts] for plane in planes)
        return np.sum([products(own, vector * step) for own, step in zip(codes, planes.values(), strict=True)], 0)

    @property
    def has_cells(self) -> bool:
        """Whether every row has a grid of cells that words can be compared with."""
        return self.manifest.encoder.get("cells") == "head" and all(part.has_features for part in self.parts)

    def cell_scores(self, vector: np.ndarray, numbers: np.ndarray | None = None) -> np.ndarray:
        """Return the cosine of a text's vector with each cell of all the rows or of some, as (rows, cells)."""

        def of_part(part: Part, own: np.ndarray | slice = slice(None)) -> np.ndarray:
            lengths = part.array("cell_lengths")[own]
            codes = part.array("cells")[own].reshape(lengths.size, -1)[:, : self.own_width]
            return products(np.array_split(codes, workers()), vector[: self.own_width]).reshape(lengths.shape) / lengths

        return np.concatenate(list(map(of_part, self.parts))) if numbers is None else self._gather(of_part, numbers)

    def tag(self, name: str) -> np.ndarray:
        """Return every row's probability of a tag, which is 0 where the row does not list it."""
        import pyarrow.compute as pc

        found = (pc.map_lookup(part.table["tags"], name, "first").fill_null(0) for part in self.parts)
        return np.concatenate([column.to_numpy() for column in found])

    @cached_property
    def bounds(self) -> np.ndarray:
        """Every row's west, south, east and north, which are NaN if it has no place."""
        return np.concatenate([part.array("bounds") for part in self.parts])

    def meeting(self, box: Box) -> np.ndarray:
        """Return whether each row meets the box. Only the rows across its edge need their shapes read."""
        found, (west, south, east, north) = np.zeros(len(self), bool), self.bounds.T
        if np.isnan(west).all():
            raise SdrsicError(f"Nothing in {self.folder} has a place on the map. Leave out --bbox.")
        for left, right in [(box.west, box.east)] if box.west <= box.east else [(box.west, 180), (-180, box.east)]:
            found |= (west >= left) & (east <= right) & (south >= box.south) & (north <= box.north)
            near = (east >= left) & (west <= right) & (north >= box.south) & (south <= box.north)
            if len(edge := np.flatnonzero(near & ~found)):
                found[edge] = shapely.intersects(self.shapes(edge), shapely.box(left, box.south, right, box.north))
        return found

    def shapes(self, numbers: np.ndarray) -> np.ndarray:
        return shapely.from_wkb(self._gather(lambda part, own: part.table["geometry"].take(own).to_numpy(), numbers))

    def lookup(self, rows: Sequence[Mapping[str, Any]]) -> list[int | None]:
        """Return each row's number here, or None. A row is known by its `content`, or else by its image's path."""
        import pyarrow.compute as pc

        paths = [absolute(row["image"]) for row in rows]
        home, here = self.manifest.home or self.folder, self.folder.resolve()
        former = (os.path.normpath(Path(home, os.path.relpath(path, here))) for path in paths)
        wanted, known = pa.array({*paths, *former, *(row.get("content") for row in rows)}, pa.string()), {}
        for start, part in zip(self._starts.tolist(), self.parts, strict=False):
            numbers = np.flatnonzero(pc.or_(*(pc.is_in(part.table[name], wanted) for name in File._fields)))
            columns = part.table.select(["image", "content", "x", "y"]).take(numbers).to_pydict().values()
            for number, image, content, x, y in zip(numbers.tolist(), *columns, strict=True):
                for file in ((self._locate(image), content), (self._locate(image), None), (None, content)):
                    known[*file, x or 0, y or 0] = start + number
        keys = [(row.get("content"), row.get("x") or 0, row.get("y") or 0) for row in rows]
        return [known.get((path, *key), known.get((None, *key))) for path, key in zip(paths, keys, strict=True)]

    def _split(self, numbers: np.ndarray) -> Iterator[tuple[Part, np.ndarray, np.ndarray]]:
        """Yield each part that holds some of the rows, with their numbers within it and their places in ``numbers``."""
        owners = np.searchsorted(self._starts, numbers, "right") - 1
        for owner in np.unique(owners):
            places = np.flatnonzero(owners == owner)
            yield self.parts[owner], numbers[places] - self._starts[owner], places

    def _gather(self, read: Callable[[Part, np.ndarray], np.ndarray], numbers: np.ndarray) -> np.ndarray:
        values, places = zip(*((read(part, own), at) for part, own, at in self._split(numbers)), strict=True)
        return np.concatenate(values)[np.argsort(np.concatenate(places))]

    def text_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text, to compare with the rows' embeddings."""
        return self.matcher.texts(list(map(_checked, texts)))

    def own_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Return the same by the encoder's own text tower alone, if it has one, since that knows any word."""
        tower = self.matcher.tower
        return tower.vectors(list(map(_checked, texts))) if tower else self.text_vectors(texts)

    def example_vector(self, like: Any) -> np.ndarray:
        """Return the mean direction of one or more examples: images, or rows as a list or a GeoDataFrame."""
        given = (
            read_rows(like) if hasattr(like, "columns") else list(like) if isinstance(like, list | tuple) else [like]
        )
        if not given:
            raise SdrsicError("`like` is empty. Give an image or a row, or a list of them.")
        mean = np.mean([self._embed(example) for example in given], 0)
        return mean / np.linalg.norm(mean)

    def _embed(self, example: Any) -> np.ndarray:
        from sdrsic.encoders.extract import encode_one

        is_row = isinstance(example, Mapping)
        if is_row and (number := self.lookup([example])[0]) is not None:
            return self.embeddings(np.array([number]))[0]
        image, tile = (example["image"], tile_of(example)) if is_row else (example, None)
        is_own = isinstance(image, str | os.PathLike) and self.lookup([{"image": os.fspath(image)}]) != [None]
        picture = self._complete.plan(flags=is_own or not _has_its_colours(image)).picture(image, tile)
        return self.matcher.images(encode_one(self.encoder, self.encoder.resized(picture)))[0]

    @property
    def imagery(self) -> Imagery:
        """How the index's files are read."""
        return self.manifest.plan().imagery

    @cached_property
    def matcher(self) -> Matcher:
        if not self.manifest.encoder:
            return Matcher.of(self._version1_model.captioner, self._about)
        learnt = LearntMatch.from_bytes(self._match, self._device) if self._match else None
        return Matcher(TextTower.of(self._about), learnt, self.manifest.feature_width)

    @cached_property
    def encoder(self) -> "Encoder":
        from sdrsic.encoders.encoder import Encoder
        from sdrsic.runtime.devices import pick_device

        return Encoder.from_about(self._about, self.folder / MANIFEST, pick_device(self._device), self.manifest.imagery)

    @cached_property
    def _about(self) -> dict[str, Any]:
        """The encoder's description, with the place of its weights on this machine."""
        encoder = self._complete.encoder
        moved = [self._locate(network["weights"]) for network in (encoder, *encoder.get("joined", []))]
        return with_weights(encoder, self._weights or moved, self.folder)

    @cached_property
    def _complete(self) -> Manifest:
        """The manifest with its encoder, which version 1 left to the model."""
        if self.manifest.encoder:
            return self.manifest
        model = self._version1_model
        encoder = with_weights(model.captioner.encoder, self._weights, model.folder)
        return self.manifest.model_copy(update={"encoder": encoder})

    @cached_property
    def _version1_model(self) -> "Model":
        from sdrsic.indexing.binding import version1_model

        return version1_model(self.manifest, self.folder, self._model and Path(self._model), self._device)


def _checked(text: str) -> str:
    if not text.strip():
        raise SdrsicError('The text is empty. Say what to look for, as in "storage tanks".')
    if text != text.encode(errors="replace").decode():
        raise SdrsicError(f"The text {text!a} is not UTF-8. Set the terminal to UTF-8 and type it again.")
    return text


def _has_its_colours(image: Any) -> bool:
    """Tell an ordinary picture, such as a screenshot, from a raster that needs the index's bands and scale."""
    from PIL import Image

    from sdrsic.imagery.images import open_picture

    if isinstance(image, np.ndarray):
        return image.dtype == np.uint8 and (image.ndim == 2 or 3 in image.shape[::2])
    if isinstance(image, Image.Image):
        return True
    if not Path(image).is_file():
        return False
    with open_picture(image) as picture:
        return picture is not None and not (picture.format == "TIFF" and len(picture.getbands()) > 3)


def _snapshot(folder: Path) -> tuple[Manifest, list[Part], bytes | None]:
    """Open the parts and the match that the manifest lists. If an update ends meanwhile, begin again."""
    while True:
        manifest = Manifest.read(folder)
        try:
            if manifest.format == 1:
                opened = *read_version1(folder, manifest), None
            else:  # until its first run ends, an index consists of what that run has written
                parts = [Part.open(folder, name) for name in manifest.parts or pending_parts(folder, manifest.pending)]
                opened = manifest, parts, (folder / manifest.match).read_bytes() if manifest.match else None
        except FileNotFoundError as error:
            if Manifest.read(folder) == manifest:
                raise SdrsicError(
                    f"{folder} lacks one of its files ({error}). Copy it again, or index its imagery again, "
                    "which encodes only the tiles that the file held."
                ) from None
        else:
            if (manifest.parts and manifest.format > 1) or Manifest.read(folder) == manifest:
                return opened
