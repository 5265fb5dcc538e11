"""This module makes a dataset of a table that sdrsic wrote and a person corrected.

Such a table lies anywhere, and names images or tiles anywhere, so they are gathered into the workspace. A row is a
correction if its `caption` differs from its `model_caption`. The other rows remind the model of what to keep.
"""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image

from sdrsic.data.captions.annotations import load_annotations
from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.tokenizer import tokenize
from sdrsic.decoding.captioner import BATCH, Captioner
from sdrsic.formats.features import Features
from sdrsic.formats.things import named_in, with_implied
from sdrsic.imagery.finding import source_of
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.imagery.sources import files_of
from sdrsic.imagery.tiles import Tile
from sdrsic.inference.model import Model
from sdrsic.results.files import printable
from sdrsic.results.reading import ImageFinder, read_records, read_rows
from sdrsic.results.rows import Row, tile_of
from sdrsic.runtime.errors import SdrsicError, plural
from sdrsic.runtime.files import atomic, read_json, write_json
from sdrsic.runtime.progress import counted, say

CAPTIONS, CORRECTIONS = "captions.json", "corrections.json"
WEIGHT = 5.0  # of a correction, unless the table is weighed
FEWEST_LEFT, MOST_LEFT = 5, 1000  # uncorrected rows: enough to hold some out, and as many as are worth encoding
SHOWN = 10  # corrections that did not take
WRITTEN = {"modelcaption", "modelcapt"}  # a shapefile cuts the name short


class Place(NamedTuple):
    """This names an image by its absolute path or its URL, or names one tile of it."""

    image: str
    tile: Tile | None

    def __str__(self) -> str:
        name = printable(self.image.rpartition("/")[2])
        return f"{name} at {self.tile.x},{self.tile.y}" if self.tile else name


class CaptionTable:
    """This holds the captions of each image or tile in a table, and knows which of them a person wrote."""

    def __init__(self, path: Path, rows: list[Row], tells_corrections: bool, settings: DatasetSettings) -> None:
        self.path, self.tells_corrections, self.settings = path, tells_corrections, settings
        self.captions: dict[Place, list[str]] = defaultdict(list)
        self.edited: dict[Place, list[str]] = defaultdict(list)
        for place, row in self._placed([row for row in rows if tokenize(row.get("caption", ""))]):
            self.captions[place].append(row["caption"])
            if tokenize(row["caption"]) != tokenize(row.get("model_caption", "")):
                self.edited[place].append(row["caption"])
        self.corrections: dict[str, list[str]] = {}  # of this round and earlier ones, by their names in the dataset
        self._places: dict[str, Place] = {}
        self._content = cache(lambda image: source_of(image).content())

    @classmethod
    def at(cls, path: Path, settings: DatasetSettings) -> Self | None:
        """Return None for annotations that sdrsic did not write, and for a table that was given a split or groups."""
        if settings.group_by or (path.is_dir() and settings.weigh):
            return None
        if path.is_dir():
            found = load_annotations(path, settings)
            return cls.at(found.folder / found.files[0], settings) if len(found.files) == 1 else None
        records = []
        with suppress(SdrsicError):  # the reader of datasets knows more layouts, and says what is wrong
            records = read_records(path)
        columns = {re.sub(r"[\W_]", "", str(name).casefold()) for record in records for name in record}
        is_ours = columns & {*WRITTEN, "confidence"} or columns >= set(Tile._fields)
        if not is_ours or not columns >= {"image", "caption"} or "split" in columns:
            return None
        return cls(path, read_rows(records), bool(columns & WRITTEN), settings)

    def _placed(self, rows: list[Row]) -> Iterator[tuple[Place, Row]]:
        finder, lost = ImageFinder(self.path), 0
        for row in rows:
            try:
                if "image" not in row:
                    raise SdrsicError(f"The row with the caption {row['caption'][:60]!r} names no image.")
                yield Place(finder.find(row), tile_of(row)), row
            except SdrsicError as error:
                if not self.settings.skip_unreadable:
                    raise SdrsicError(f"{self.path}: {error} Or leave such rows out with --skip-unreadable.") from None
                lost += 1
        if lost == len(rows):
            raise SdrsicError(f"{self.path} has no row with a caption and an image that can be found.")
        if lost:
            say(f"Skipping {plural(lost, 'row')} whose image is missing.")

    def gather(self, folder: Path, model: Model | None) -> dict[str, Any]:
        """Write the dataset, and return its settings. ``model`` is the one to correct, if there is one."""
        flags = self.settings.model_dump(include={"split_seed", "skip_unreadable"}, exclude_unset=True)
        if model and self._corrects():
            self._gather_corrections(folder, model)
            weight = next(iter(self.settings.weigh.values()), WEIGHT)
            return flags | {"annotations": [CAPTIONS], "weigh": {CORRECTIONS: weight}, "imagery": {}}
        names = {
            place: _copied(place, self._name(place), folder)
            for place in counted("Gathering images", list(self.captions))
        }
        _keep_only(folder, {names[place]: captions for place, captions in self.captions.items()})
        imagery = model.encoder.imagery if model else self.settings.imagery
        reading = imagery.model_dump(include=set(ImagerySettings.model_fields), exclude_none=True)
        return flags | {"annotations": [CAPTIONS], "weigh": {}, "imagery": reading}

    def _name(self, place: Place) -> str:
        """Return a name in the dataset that stays the same from round to round, even if the image has moved."""
        file = re.sub(r"[^\w.-]", "_", printable(place.image.rpartition("/")[2]))[-60:]
        return f"{self._content(place.image)}/{'_'.join([file, *map(str, place.tile or ())])}"

    def _corrects(self) -> bool:
        if not self.tells_corrections:
            why = "It has no column `model_caption`, which `sdrsic caption --output` writes to tell corrections by"
        elif not self.edited:
            raise SdrsicError(f"{self.path} has only the model's own captions. Correct some, and save it.")
        elif len(self.captions) - len(self.edited) < FEWEST_LEFT:
            why = f"It has under {FEWEST_LEFT} uncorrected rows"
        else:
            say(f"Found {plural(len(self.edited), 'corrected row')} among {len(self.captions):,}. None is held out.")
            return True
        say(f"Warning: {self.path.name} is taken for ordinary captions, of which a fifth are held out. {why}.")
        return False

    def _gather_corrections(self, folder: Path, model: Model) -> None:
        """Keep each row's picture as the model saw it. A later correction of an image replaces an earlier one."""
        others, plan = [place for place in self.captions if place not in self.edited], model.plan()
        for place in counted("Gathering images", [*self.edited, *others[:: -(-len(others) // MOST_LEFT)]]):
            name = f"{self._name(place)}.png"
            with atomic(folder / name) as scratch:
                Image.fromarray(model.encoder.resized(plan.picture(*place))).save(scratch, "PNG")
            self._places[name] = place
        earlier = read_json(folder / CORRECTIONS) if (folder / CORRECTIONS).exists() else {}
        now = {name: self.edited[place] for name, place in self._places.items() if place in self.edited}
        if kept := len(earlier.keys() - now.keys()):
            say(f"Keeping {plural(kept, 'correction')} from earlier rounds. To forget them, delete {folder}.")
        self.corrections = earlier | now
        write_json(folder / CORRECTIONS, self.corrections)
        _keep_only(folder, {name: self.captions[place] for name, place in self._places.items()} | self.corrections)

    def outcome(self, old: Captioner, new: Captioner, feature_file: Path) -> list[str]:
        """Return the lines that say which corrections took, and how many of the other captions changed."""
        names = list(dict.fromkeys([*self.corrections, *self._places]))
        features = Features(feature_file, names, new.device, new.attends)

        def captions_of(captioner: Captioner) -> dict[str, str]:
            texts = [text for rows in features.blocks(BATCH) for text in captioner.caption(features[rows])]
            return dict(zip(names, texts, strict=True))

        before, after = captions_of(old), captions_of(new)
        missed = [name for name, texts in self.corrections.items() if tokenize(after[name]) not in map(tokenize, texts)]
        count, others = len(self.corrections), names[len(self.corrections) :]
        changed = [name for name in others if before[name] != after[name]]
        renamed = sum(with_implied(named_in(before[name])) != with_implied(named_in(after[name])) for name in changed)
        return [
            f"The new model writes {count - len(missed):,} of the {plural(count, 'correction')} word for word.",
            *(f"  For {self._places.get(name, name)} it writes: {after[name]}" for name in missed[:SHOWN]),
            *[f"  This list leaves out {len(missed) - SHOWN:,} more."] * (len(missed) > SHOWN),
            f"Of {len(others):,} other rows, {renamed:,} now name other things, "
            f"and {len(changed) - renamed:,} name the same things in other words.",
        ]


def _copied(place: Place, name: str, folder: Path) -> str:
    """Copy an image, or cut a tile with all its bands and its place on the ground. Return its name in the dataset."""
    from sdrsic.imagery.rasters import open_raster

    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    if not place.tile and Path(place.image).is_file() and not files_of(Path(place.image)):
        shutil.copyfile(place.image, folder / name)
        return name
    with open_raster(place.image) as raster:
        raster.cut(place.tile or Tile(0, 0, raster.width, raster.height), folder / f"{name}.tif")
    return f"{name}.tif"


def _keep_only(folder: Path, captions: dict[str, list[str]]) -> None:
    """Write the captions, and remove the images that only an earlier round used."""
    write_json(folder / CAPTIONS, captions)
    kept = {*captions, *(read_json(folder / CORRECTIONS) if (folder / CORRECTIONS).exists() else ())}
    for file in list(folder.glob("*/*")):
        if file.relative_to(folder).as_posix() not in kept:
            file.unlink()
