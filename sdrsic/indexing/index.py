"""An open index gives its rows and their features, and searches them by words, by example or by place."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from sdrsic.decoding.matching import unit
from sdrsic.imagery.ground import Box
from sdrsic.imagery.pixels import Imagery
from sdrsic.imagery.tiles import Tile
from sdrsic.indexing.manifest import Manifest, absolute
from sdrsic.indexing.parts import COARSE_STEP, UNIT, File, Part, pending_parts
from sdrsic.indexing.queries import BACKGROUND, Query
from sdrsic.indexing.ranking import best_places, products
from sdrsic.indexing.space import Space, require_text
from sdrsic.indexing.version1 import read_version1, with_its_model
from sdrsic.results.reading import CONTENT, read_rows
from sdrsic.results.rows import Row, tile_of
from sdrsic.runtime.devices import workers
from sdrsic.runtime.errors import SdrsicError

TOP = 10
TAG_WEIGHT = 0.03  # of the log-probability that the tags give a row, beside its cosine with a search's words
ROUNDING = 2 * COARSE_STEP  # the most that a rough score is taken to be off: seven standard deviations of its error


class Index:
    """This opens an index's folder. Keep one to search many times, since it loads what it needs only once.

    It does not see updates that end after it was opened. ``weights`` are local copies of the encoder's weights, and
    ``model`` says where the model of a version 1 index is, if that has moved.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        model: str | os.PathLike[str] | None = None,
        device: str | None = None,
        weights: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    ) -> None:
        self.folder, self._model, self._device = Path(folder).absolute(), Path(model) if model else None, device
        self.manifest, parts, self._match = _snapshot(Path(folder))
        self.parts = [part for part in parts if len(part)]
        if not self.parts:
            raise SdrsicError(f"{folder} holds nothing yet. Add images with `sdrsic index`.")
        self._starts = np.cumsum([0, *map(len, self.parts)])
        self._locate = cache(partial(self.manifest.locate, folder=self.folder))
        self._weights = [os.fspath(one) for one in ([weights] if isinstance(weights, str | os.PathLike) else weights)]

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
        Box.of(bbox)  # so that a wrong box is refused before any weights are loaded
        if text is None:
            return self.rank(self._mean_embedding(like), bbox, top or TOP)
        query = Query(self, require_text(text))
        return self.rank(
            self.space.texts([query.wanted or BACKGROUND])[0], bbox, top or TOP, TAG_WEIGHT * query.penalties()
        )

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

    def own_embeddings(self, numbers: np.ndarray) -> np.ndarray:
        """Return some rows' embeddings by the encoder alone, as unit vectors. They stay the same under any model."""
        tower = self.space.tower
        return unit(self.embeddings(numbers)[:, : tower.width if tower else None])

    def own_scores(self, vector: np.ndarray) -> np.ndarray:
        """Return the product of a vector with every row's ``own_embeddings``."""
        return self.scores(vector) / self.space.own_length

    def scores(self, vector: np.ndarray, rough: bool = False) -> np.ndarray:
        """Return the product of every row's embedding with a vector. A shorter vector uses the first dimensions.

        ``rough`` takes half the time, and is right to within ``ROUNDING`` for a unit vector.
        """
        planes = {"coarse": COARSE_STEP} if rough else {"coarse": COARSE_STEP, "fine": 1 / UNIT}
        codes = ([part.array(plane)[:, : len(vector)] for part in self.parts] for plane in planes)
        return np.sum([products(own, vector * step) for own, step in zip(codes, planes.values(), strict=True)], 0)

    @property
    def has_cells(self) -> bool:
        """Tell whether every row has a grid of cells that words can be compared with."""
        return self.manifest.encoder.get("cells") == "head" and all(part.has_features for part in self.parts)

    def cell_scores(self, vector: np.ndarray, numbers: np.ndarray | None = None) -> np.ndarray:
        """Return the cosine of a text's vector with each cell of all the rows or of some, as (rows, cells)."""

        def of_part(part: Part, own: np.ndarray | slice = slice(None)) -> np.ndarray:
            lengths = part.array("cell_lengths")[own]
            codes = part.array("cells")[own].reshape(lengths.size, -1)[:, : len(vector)]
            return products(np.array_split(codes, workers()), vector).reshape(lengths.shape) / lengths

        return np.concatenate(list(map(of_part, self.parts))) if numbers is None else self._gather(of_part, numbers)

    def tag(self, name: str) -> np.ndarray:
        """Return every row's probability of a tag, which is 0 where it is not listed and NaN in a row without tags."""
        import pyarrow.compute as pc

        found = (pc.map_lookup(part.table["tags"], name, "first").fill_null(0) for part in self.parts)
        untagged = np.concatenate([part.table["tags"].is_null().to_numpy() for part in self.parts])
        return np.where(untagged, np.nan, np.concatenate([column.to_numpy() for column in found]))

    @cached_property
    def bounds(self) -> np.ndarray:
        """Return every row's west, south, east and north. They are NaN for a row that has no place."""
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
        """Return each row's number here, or None. A row without a tile stands only for a file that has one row."""
        numbers: list[int | None] = []
        for row, tiles in zip(rows, self._candidates(rows), strict=True):
            number, size = tiles.get((row.get("x"), row.get("y")), (None, None))
            if row.get("x") is None and len(tiles) == 1:
                ((number, _),) = tiles.values()
            numbers.append(number if row.get("width") is None or size == (row["width"], row.get("height")) else None)
        return numbers

    def _candidates(self, rows: Sequence[Mapping[str, Any]]) -> list[dict[tuple[Any, Any], tuple[int, Any]]]:
        """Return the number and size of each tile of each row's file, which is known by its `content` or its path."""
        import pyarrow.compute as pc

        paths = [absolute(row["image"]) for row in rows]
        contents = [row["content"] if CONTENT.fullmatch(str(row.get("content"))) else None for row in rows]
        home, here = self.manifest.home or self.folder, self.folder.resolve()
        former = (os.path.normpath(Path(home, os.path.relpath(path, here))) for path in paths)
        wanted = pa.array({*paths, *former, *contents}, pa.string())
        files: dict[tuple[Any, Any], dict[tuple[Any, Any], tuple[int, Any]]] = defaultdict(dict)
        for start, part in zip(self._starts.tolist(), self.parts, strict=False):
            numbers = np.flatnonzero(pc.or_(*(pc.is_in(part.table[name], wanted) for name in File._fields)))
            columns = part.table.select([*File._fields, *Tile._fields]).take(numbers).to_pydict().values()
            for number, image, content, x, y, *size in zip(numbers.tolist(), *columns, strict=True):
                for file in ((self._locate(image), content), (self._locate(image), None), (None, content)):
                    files[file][x, y] = start + number, tuple(size)
        return [files[path, content] or files[None, content] for path, content in zip(paths, contents, strict=True)]

    def _split(self, numbers: np.ndarray) -> Iterator[tuple[Part, np.ndarray, np.ndarray]]:
        """Yield each part that holds some of the rows, with their numbers within it and their places in ``numbers``."""
        owners = np.searchsorted(self._starts, numbers, "right") - 1
        for owner in np.unique(owners):
            places = np.flatnonzero(owners == owner)
            yield self.parts[owner], numbers[places] - self._starts[owner], places

    def _gather(self, read: Callable[[Part, np.ndarray], np.ndarray], numbers: np.ndarray) -> np.ndarray:
        values, places = zip(*((read(part, own), at) for part, own, at in self._split(numbers)), strict=True)
        return np.concatenate(values)[np.argsort(np.concatenate(places))]

    def _mean_embedding(self, like: Any) -> np.ndarray:
        """Return the mean direction of one or more examples, each of which is an image or a row."""
        given = read_rows(like) if hasattr(like, "columns") else like if isinstance(like, list | tuple) else [like]
        if not given:
            raise SdrsicError("`like` is empty. Give an image or a row, or a list of them.")
        return unit(np.mean([self._embedding_of(example) for example in given], 0))

    def _embedding_of(self, example: Any) -> np.ndarray:
        if not hasattr(example, "keys"):
            is_indexed = isinstance(example, str | os.PathLike) and bool(
                self._candidates([{"image": os.fspath(example)}])[0]
            )
            return self.space.picture(example, None, is_indexed)
        (row,) = read_rows([dict(example)])
        if "image" not in row:
            raise SdrsicError("A row that is given as `like` needs its `image`.")
        (number,) = self.lookup([row])
        return (
            self.space.picture(row["image"], tile_of(row), True)
            if number is None
            else self.embeddings(np.array([number]))[0]
        )

    @property
    def imagery(self) -> Imagery:
        """Return the settings by which the index's files are read."""
        return self.manifest.plan().imagery

    @cached_property
    def space(self) -> Space:
        manifest, match = self.manifest, self._match
        if not manifest.encoder:
            manifest, match = with_its_model(manifest, self.folder, self._model, self._weights, self._device)
        return Space(self.folder, manifest, match, self._weights, self._device)


def _snapshot(folder: Path) -> tuple[Manifest, list[Part], bytes | None]:
    """Open the parts and the match that the manifest lists. If an update ends meanwhile, begin again."""
    opened: tuple[Manifest, list[Part], bytes | None]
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
