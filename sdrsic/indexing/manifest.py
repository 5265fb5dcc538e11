"""The manifest, index.json, says how an index was made and which parts it consists of.

An update writes new parts beside the old ones and then replaces this file, so a reader sees the index either before
the update or after it.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sdrsic.imagery.pixels import Imagery, ImagerySettings
from sdrsic.imagery.sources import is_url, split_part
from sdrsic.indexing.parts import HASH, LAYER
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_json, require_format, write_json
from sdrsic.runtime.params import Settings
from sdrsic.runtime.progress import say

if TYPE_CHECKING:
    from sdrsic.imagery.plan import Plan

FORMAT = 2
MANIFEST, SPARE = "index.json", "index.spare.json"
# What an encoder's description says about where it ran and what it was trained on, which changes no feature.
INCIDENTAL = {"weights", "revision", "precision", "views", "varied", "imagery"}


class LostManifest(SdrsicError):
    """The folder has an index's parts, but no readable manifest."""


class ModelRecord(Settings):
    folder: str | None  # None for the ready model, which moves with the package
    sha256: str
    weights: list[str] = []  # the local copies of its encoder's weights that were given

    @property
    def name(self) -> str:
        return f"{f'the model {self.folder}' if self.folder else 'the ready model'} ({self.sha256[:8]})"


class Manifest(Settings):
    format: int = FORMAT
    model: ModelRecord  # the one that described the rows
    imagery: ImagerySettings = ImagerySettings()
    tile: int | None = None
    overlap: int = 0
    tile_metres: float | None = None
    encoder: dict[str, Any] = {}  # as a model folder describes it
    feature_width: int = 0
    tags: list[str] = []  # all that the model can give
    match: str | None = None  # the file that holds a copy of the model's image-text match
    home: str = ""  # where the index lay when its rows' paths were written
    updates: int = 0
    parts: list[str] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not is_index(folder):
            raise SdrsicError(f"{folder} is not an index: it has no {MANIFEST} of sdrsic's. `sdrsic index` makes one.")
        content = _content(folder / MANIFEST)
        if content is None and (content := _content(folder / SPARE)):
            say(f"{folder / MANIFEST} is damaged, so its spare copy is used. `sdrsic index {folder}` repairs it.")
        if content is None:
            raise LostManifest(
                f"{folder / MANIFEST} is damaged, but the rows are not. Run `sdrsic index {folder}` with the --model, "
                "--tile, --overlap, --bands, --scale and --nodata that made it, if any. That writes the file anew."
            )
        require_format(folder / MANIFEST, content["format"], FORMAT)
        return cls.parse(content, "", folder / MANIFEST)

    def write(self, folder: Path) -> None:
        for name in (SPARE, MANIFEST):
            write_json(folder / name, self.model_dump() | {"format": FORMAT})

    @property
    def pending(self) -> str:
        """Return the prefix that names the parts which an update has written but not yet listed here."""
        return f"pending{self.updates + 1}-"

    def plan(self, flags: bool = True) -> "Plan":
        """Return the plan for the index's files. Without ``flags`` it ignores their bands, scale and nodata."""
        from sdrsic.imagery.plan import Plan

        preprocessing = self.encoder.get("preprocessing", {"size": 224})
        imagery = Imagery.model_validate(preprocessing.get("imagery", {}))
        tiling: dict[str, Any] = {"metres": self.tile_metres, "tile": self.tile, "overlap": self.overlap}
        return Plan(imagery.overridden(self.imagery) if flags else imagery, size=preprocessing["size"], **tiling)

    def model_folder(self, folder: Path) -> str | None:
        """Return where the model that described the rows is now, or None for the ready model."""
        place = self.model.folder and self.locate(self.model.folder, folder)
        if place and not Path(place).is_dir():
            raise SdrsicError(
                f"{folder} was described by {self.model.name}, which is not there. "
                f"Give its copy, or another model of its encoder, to `sdrsic index {folder} --model DIR`."
            )
        return place

    def locate(self, path: str, folder: Path) -> str:
        """Return where a file is now. If the index has moved, its files are first looked for as having moved too."""
        if not (self.home and Path(path).is_absolute()) or self.home == str(here := folder.resolve()):
            return path
        beside = os.path.normpath(here / os.path.relpath(path, self.home))
        return beside if exists(beside) else path


def essentials(encoder: Any) -> Any:
    """Return what two encoders' descriptions must share for their features to be the same."""
    if isinstance(encoder, dict):
        return {name: essentials(one) for name, one in encoder.items() if name not in INCIDENTAL and one}
    return list(map(essentials, encoder)) if isinstance(encoder, list) else encoder


def absolute(given: str) -> str:
    """Return a path's absolute form. A link to a file is not followed, since its side files lie beside the link."""
    if is_url(given):
        return given
    path = Path(given)
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)


def exists(name: str) -> bool:
    """Tell whether a row's image is there. A URL is taken to be."""
    return is_url(name) or Path(split_part(name)[0]).exists()


def _content(path: Path) -> dict[str, Any] | None:
    """Return the file's JSON, or None if it is absent, damaged or someone else's."""
    try:
        content = read_json(path)
    except SdrsicError:
        return None
    return content if isinstance(content, dict) and {"format", "model"} <= content.keys() else None


def is_index(folder: Path) -> bool:
    """Tell an index, even a damaged one, from a folder that merely has an index.json of its own."""
    if not folder.is_dir():
        return False
    has_parts = any(folder.glob(f"{LAYER}/{HASH}.parquet"))
    return has_parts or any(_content(folder / name) for name in (MANIFEST, SPARE))
