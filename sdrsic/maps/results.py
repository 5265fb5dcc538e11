"""Reading what a map shows: captions, search results or an index, from any of their formats."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, ValidationError, field_validator, model_validator
from shapely.errors import ShapelyError
from shapely.geometry import shape

from sdrsic.imagery.pixels import PLAIN, Imagery
from sdrsic.imagery.sources import is_url
from sdrsic.imagery.tiles import Tile
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_versioned

INDEX_FORMAT = 1
MOST = 100_000  # results on one page
SHAPES = ("Point", "Polygon", "MultiPolygon")
PARQUET = (".parquet", ".geoparquet")
FIX = "Give an index, or what `sdrsic caption` or `sdrsic search` wrote as JSON, CSV, GeoJSON, GeoPackage or Parquet."

Rows = Iterable[Mapping[str, Any]]


class Result(BaseModel):
    """One caption of an image or of a tile."""

    image: str = Field(validation_alias=AliasChoices("image", "file_name", "image_id"))  # the last two are COCO's
    x: Annotated[int, Field(ge=0)] | None = None
    y: Annotated[int, Field(ge=0)] | None = None
    width: Annotated[int, Field(gt=0)] | None = None
    height: Annotated[int, Field(gt=0)] | None = None
    score: FiniteFloat | None = None
    caption: str = ""
    confidence: FiniteFloat | None = None
    topic: int | None = None
    words: str | None = None  # the topic's
    probability: FiniteFloat | None = None
    geometry: dict[str, Any] | None = None

    @field_validator("image", mode="before")
    @classmethod
    def _named(cls, image: Any) -> Any:
        return os.fspath(image) if isinstance(image, os.PathLike) else image

    @field_validator("words", mode="before")
    @classmethod
    def _joined(cls, words: Any) -> Any:
        return " ".join(map(str, words)) if isinstance(words, list | tuple) else words

    @field_validator("geometry")
    @classmethod
    def _in_degrees(cls, geometry: dict[str, Any]) -> dict[str, Any]:
        try:
            west, south, east, north = shape(geometry).bounds if geometry.get("type") in SHAPES else [math.nan] * 4
        except (ShapelyError, LookupError, TypeError, ValueError):
            west = south = east = north = math.nan
        if not (-360 <= west <= east <= 360 and -90 <= south <= north <= 90):
            raise ValueError("it should be a GeoJSON point or polygon, in degrees of longitude and latitude")
        return geometry

    @model_validator(mode="after")
    def _whole_tile(self) -> Self:
        if [self.x, self.y, self.width, self.height].count(None) not in (0, 4):
            raise ValueError("it should have all of x, y, width and height, or none")
        return self

    @property
    def tile(self) -> Tile | None:
        if self.x is None or self.y is None or self.width is None or self.height is None:
            return None
        return Tile(self.x, self.y, self.width, self.height)


class Results(NamedTuple):
    name: str
    rows: list[Result]
    folders: tuple[Path, ...]  # where a relative path may start
    imagery: Imagery = PLAIN

    def locate(self, image: str) -> str:
        """Its full path. The commands write a path as seen from where they ran."""
        if is_url(image):
            return image
        places = [folder / image for folder in self.folders]
        return os.path.abspath(next(filter(os.path.isfile, places), image))  # noqa: PTH100 (links stay as they are)


def read_results(source: str | os.PathLike[str] | Rows) -> Results:
    if not isinstance(source, str | os.PathLike):
        return Results("Results", _checked(source, "The list"), (Path(),))
    path = Path(source)
    home = path.absolute().parent
    folders = (home, Path(), home.parent)
    if not path.exists():
        raise SdrsicError(f"{path} does not exist. {FIX}")
    if not path.is_dir():
        rows = _features(path) if path.suffix.lower() in (".gpkg", *PARQUET) else _text(path)
        return Results(path.name, _checked(rows, str(path)), folders)
    if not (about := path / "index.json").is_file():
        raise SdrsicError(f"{path} is a folder but not an index, as it has no index.json. {FIX}")
    imagery = Imagery.parse(read_versioned(about, INDEX_FORMAT).get("imagery") or {}, "imagery", about)
    parts = sorted(path.glob("parts/[!.]*.parquet"))
    indexed = (row for part in parts for row in _features(part))
    return Results(path.resolve().name, _checked(indexed, str(path)), folders, imagery)


def _checked(rows: Iterable[Any], name: str) -> list[Result]:
    results = []
    for number, row in enumerate(islice(rows, MOST + 1), 1):
        if not isinstance(row, Mapping) or "caption" not in row:
            raise SdrsicError(f"{name} has no caption in row {number:,}. {FIX}")
        try:
            results.append(Result.model_validate({key: cell for key, cell in row.items() if not _is_blank(cell)}))
        except ValidationError as error:
            first = error.errors()[0]
            cell = f"`{first['loc'][0]}`" if first["loc"] else "tile"
            cause = first["msg"].removeprefix("Value error, ")
            raise SdrsicError(f"{name} has no valid {cell} in row {number:,} ({cause}). Mend that row.") from None
    if not results:
        raise SdrsicError(f"{name} holds no results, so there is nothing to draw. Caption or search some images first.")
    if len(results) > MOST:
        raise SdrsicError(
            f"{name} holds over {MOST:,} results, too many for one page. Draw a part of them, chosen with "
            "`sdrsic search` or --bbox, or open them in a GIS."
        )
    return results


def _is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell) or (isinstance(cell, float) and math.isnan(cell))


def _text(path: Path) -> Iterable[Any]:
    """By its content, since --format may put any format under any suffix."""
    try:
        text = path.read_bytes().decode("utf-8-sig").lstrip()
        if text.startswith(("[", "{")):
            return _json(text)
        table = csv.DictReader(io.StringIO(text, newline=""))
        if text and not {"image", "caption"} <= set(table.fieldnames or ()):
            raise SdrsicError(f"{path} is neither JSON nor a CSV file with the columns image and caption. {FIX}")
        return [{key: re.sub(r"^'(?=\s*[=+@-])", "", cell or "") for key, cell in row.items() if key} for row in table]
    except (ValueError, csv.Error) as error:
        raise SdrsicError(f"{path} cannot be read ({error}). {FIX}") from None


def _json(text: str) -> Iterable[Any]:
    first, end = json.JSONDecoder().raw_decode(text)
    if text[end:].strip():
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    if isinstance(first, list):
        return first
    return map(_flat, first["features"]) if isinstance(first.get("features"), list) else [first]


def _flat(feature: Any) -> Any:
    has_properties = isinstance(feature, dict) and isinstance(feature.get("properties"), dict)
    return feature["properties"] | {"geometry": feature.get("geometry")} if has_properties else None


def _features(path: Path) -> Iterator[Any]:
    """The rows of a GeoPackage or of GeoParquet, in degrees. Embeddings are left unread."""
    import geopandas
    from pyarrow import ArrowException, parquet
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        if path.suffix.lower() in PARQUET:
            columns = [name for name in parquet.read_schema(path).names if name != "embedding"]
            frame = geopandas.read_parquet(path, columns=columns)
        else:
            frame = geopandas.read_file(path.absolute())
    except (ArrowException, DataLayerError, DataSourceError, OSError, ValueError) as error:
        raise SdrsicError(f"{path} cannot be read ({str(error).splitlines()[0]}). {FIX}") from None
    if not isinstance(frame, geopandas.GeoDataFrame):
        frame = geopandas.GeoDataFrame(frame, geometry=[None] * len(frame))
    return map(_flat, (frame.to_crs("OGC:CRS84") if frame.crs else frame).iterfeatures())
