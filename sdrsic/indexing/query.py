"""Searching an index by words, by example or by place. The last index and model stay loaded for the next search."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from sdrsic.decoding.matching import Matcher
from sdrsic.encoders.extract import encode_one
from sdrsic.formats.model_folder import READY, model_folder
from sdrsic.imagery.ground import Box
from sdrsic.imagery.images import ImageInput, open_picture, open_rgb, require_few_pixels
from sdrsic.imagery.pixels import BYTES, ImagerySettings
from sdrsic.imagery.rasters import open_raster
from sdrsic.indexing.nearest import Neighbours
from sdrsic.indexing.sources import absolute
from sdrsic.indexing.store import PARTS, Manifest, ModelRecord
from sdrsic.inference.model import Model
from sdrsic.inference.output import Row
from sdrsic.runtime.errors import SdrsicError

TOP = 10


class Query(NamedTuple):
    text: str | None
    like: ImageInput | None
    box: Box | None
    top: int | None


class Loaded(NamedTuple):
    model: Model
    matcher: Matcher
    record: ModelRecord


def search(
    folder: Path,
    query: Query,
    load: Callable[..., Model],
    model: str | None,
    weights: Sequence[str],
    device: str | None,
) -> list[Row]:
    """A search by place alone loads no model."""
    if query.text is not None and query.like is not None:
        raise SdrsicError("A search is by words or by example. Give the text or --like, and not both.")
    if query.text is not None and not query.text.strip():
        raise SdrsicError('The text is empty. Say what to look for, as in "storage tanks".')
    if query.text is None and query.like is None and query.box is None:
        raise SdrsicError("There is nothing to search for. Give some words, --like IMAGE or --bbox W,S,E,N.")
    if query.top is not None and query.top < 1:
        raise SdrsicError(f"--top is {query.top}: it should be at least 1.")
    about = Manifest.read(folder)
    if query.text is None and query.like is None:
        return neighbours(folder).find(None, query.top, query.box)

    if not model and about.model.folder and not Path(about.model.folder).is_dir():
        raise SdrsicError(f"{folder} was made with {about.model.name}, which is not there. Give its copy as --model.")
    place = (model_folder(model) if model else Path(about.model.folder or READY)).absolute()
    loaded = _loaded(load, place, tuple(weights or about.model.weights), device, _listing(place))
    about.model.require_same(loaded.record, folder, "Give that one as --model, or make a new index.")
    if query.like is None:
        (vector,) = loaded.matcher.texts([query.text or ""])
    else:
        pixels = loaded.model.encoder.resized(_example(query.like, loaded.model, about.imagery, folder))
        (vector,) = loaded.matcher.images(encode_one(loaded.model.encoder, pixels))
    return neighbours(folder).find(vector.astype(np.float32), query.top or TOP, query.box)


def neighbours(folder: Path) -> Neighbours:
    """Loaded again only once its parts have changed."""
    return _neighbours(folder.resolve(), _listing(folder / PARTS))


def _listing(folder: Path) -> tuple[object, ...]:
    """It changes when a file is added, removed or replaced, and takes no look at each of thousands."""
    if not folder.is_dir():
        return ()
    with os.scandir(folder) as entries:
        return folder.stat().st_mtime_ns, frozenset((entry.name, entry.inode()) for entry in entries)


@lru_cache(maxsize=1)
def _neighbours(folder: Path, _: object) -> Neighbours:
    _neighbours.cache_clear()  # so that two are never in memory
    return Neighbours(folder)


@lru_cache(maxsize=1)
def _loaded(
    load: Callable[..., Model], folder: Path, weights: tuple[str, ...], device: str | None, _: object
) -> Loaded:
    _loaded.cache_clear()
    model = load(folder, device=device, weights=weights)
    return Loaded(model, model.matcher, ModelRecord.of(model.folder))


def _example(like: ImageInput, model: Model, given: ImagerySettings, folder: Path) -> Image.Image:
    """A raster is read as the index's own were. An ordinary picture from elsewhere has its colours already."""
    encoder = model.encoder
    imagery = encoder.imagery.overridden(given)
    if not isinstance(like, str | os.PathLike):
        is_plain = isinstance(like, Image.Image) or (like.dtype == BYTES and (like.ndim == 2 or 3 in like.shape[::2]))
        return open_rgb(like, encoder.imagery if is_plain else imagery, encoder.notes)
    with open_picture(like) as picture:
        is_plain = picture is not None and not (picture.format == "TIFF" and len(picture.getbands()) > 3)
    if is_plain:
        is_own = imagery != encoder.imagery and neighbours(folder).holds(absolute(os.fspath(like)))
        return open_rgb(like, imagery if is_own else encoder.imagery, encoder.notes)
    with open_raster(like) as raster:
        require_few_pixels(raster.name, raster.width, raster.height, raster.pixel_bytes)
        return raster.read(imagery).rgb(raster.scale(imagery))
