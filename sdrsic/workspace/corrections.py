"""A table that `sdrsic caption` wrote and a person corrected, made into a dataset.

Such a table lies anywhere, and names images or tiles anywhere. So they are gathered into the workspace. It does not say
which rows were corrected: those are the ones that the model captions otherwise.
"""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any, Self

from sdrsic.data.annotations import load_annotations
from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.reading import Entry, Guess
from sdrsic.data.tokenizer import tokenize
from sdrsic.encoders.encoder import Encoder
from sdrsic.imagery.images import ImageLike, Shown
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.imagery.sources import files_of, is_url
from sdrsic.inference.model import Model
from sdrsic.results.files import printable
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import write_json
from sdrsic.runtime.progress import counted, say

CAPTIONS, CORRECTIONS = "captions.json", "corrections.json"
WEIGHT = 5.0  # of a correction, unless the table is weighed
FEWEST_LEFT = 5  # uncorrected rows, from which validation and test images can be drawn
ROUNDING = 0.02  # how far another machine may move a usual row's confidence


class Table:
    def __init__(self, path: Path, entries: list[Entry], settings: DatasetSettings) -> None:
        self.path, self.settings = path, settings
        self.rows = [(guess, entry.captions) for entry in entries if (guess := self._found(entry.guess))]
        if (lost := len(entries) - len(self.rows)) and not (settings.skip_unreadable and self.rows):
            missing = dict.fromkeys(e.guess.image for e in entries if e.guess and not self._found(e.guess))
            raise SdrsicError(
                f"{path} names images that are neither here nor beside it: {printable(some(list(missing)))}. Run this "
                "in the folder where you captioned them, or leave them out with --skip-unreadable."
            )
        if lost:
            say(f"Skipping {lost:,} rows whose images are missing.")
        self.corrections: list[tuple[Guess, list[str]]] = []

    @classmethod
    def at(cls, path: Path, settings: DatasetSettings) -> Self | None:
        """None for any other annotations, and for a table that was given a split or groups."""
        if settings.group_by or (path.is_dir() and settings.weigh):
            return None
        found = load_annotations(path, settings)
        if len(found.files) > 1 or not all(entry.guess and not entry.split for entry in found.entries):
            return None
        return cls(found.folder / found.files[0], found.entries, settings)

    def _found(self, guess: Guess | None) -> Guess | None:
        """With its image's full path. `sdrsic caption` wrote that as seen from where it ran."""
        if not guess or is_url(guess.image):
            return guess
        places = (folder / guess.image for folder in (self.path.parent, Path.cwd(), self.path.parent.parent))
        return next((guess._replace(image=str(place)) for place in places if place.is_file()), None)

    def gather(self, folder: Path, model: Model | None) -> dict[str, Any]:
        """Write the dataset, and return its settings. ``model`` is the one that is said to have written the table."""
        self.corrections = self._corrected(model) if model else []
        shutil.rmtree(folder, ignore_errors=True)
        names = {guess: _bring(guess, folder) for guess, _ in counted("Gathering images", self.rows)}
        for file, rows in ((CAPTIONS, self.rows), (CORRECTIONS, self.corrections)):
            write_json(folder / file, {names[guess]: captions for guess, captions in rows})
        imagery = model.encoder.imagery if model else self.settings.imagery
        reading = imagery.model_dump(include=set(ImagerySettings.model_fields), exclude_none=True)
        weight = next(iter(self.settings.weigh.values()), WEIGHT)
        return self.settings.model_dump(include={"split_seed", "skip_unreadable"}, exclude_unset=True) | {
            "annotations": [CAPTIONS],
            "weigh": {CORRECTIONS: weight} if self.corrections else {},
            "imagery": reading,
        }

    def _corrected(self, model: Model) -> list[tuple[Guess, list[str]]]:
        again = list(zip(self.rows, _describe(model, [guess for guess, _ in self.rows]), strict=True))
        gaps = [abs(guess.confidence - new["confidence"]) for (guess, _), new in again if guess.confidence is not None]
        corrected = [row for row, new in again if set(map(tokenize, row[1])) != {tokenize(new["caption"])}]
        if not gaps or median(gaps) > ROUNDING:
            why = f"Its confidences are not those of {model.folder.name}, so the corrected rows cannot be told"
        elif len(self.rows) - len(corrected) < FEWEST_LEFT:
            why = f"It has under {FEWEST_LEFT} uncorrected rows"
        elif not corrected:
            raise SdrsicError(f"{self.path} has only the model's own captions. Correct some, and save it.")
        else:
            say(f"Found {len(corrected):,} corrected rows among {len(self.rows):,}. They all stay in training.")
            return corrected
        say(f"Warning: {self.path.name} is taken for ordinary captions, of which a fifth are held out. {why}.")
        return []

    def say_taken(self, model: Model) -> None:
        """How many corrections the model that was trained on them writes."""
        if self.corrections:
            written = zip(_describe(model, [guess for guess, _ in self.corrections]), self.corrections, strict=True)
            taken = sum(tokenize(new["caption"]) in map(tokenize, captions) for new, (_, captions) in written)
            say(
                f"\nThe new model writes {taken:,} of the {len(self.corrections):,} corrections word for word. The "
                "held-out rows are uncorrected, so their scores only show how much of the old model is kept."
            )


def _describe(model: Model, guesses: list[Guess]) -> list[dict[str, Any]]:
    return model.describe(_images(counted("Captioning the table's images", guesses), model.encoder))


def _images(guesses: Iterable[Guess], encoder: Encoder) -> Iterator[ImageLike]:
    """As they were when they were captioned. A scene's tiles share its scale."""
    from sdrsic.imagery.rasters import open_raster

    for (image, whole), same in groupby(guesses, lambda guess: (guess.image, not guess.tile)):
        if whole:
            yield from (image for _ in same)
            continue
        with open_raster(image) as raster:
            scale = raster.scale(encoder.imagery)
            yield from (Shown(raster.read(encoder.imagery, guess.tile).rgb(scale)) for guess in same)


def _bring(guess: Guess, folder: Path) -> str:
    """Copy an image or cut a tile. Returns its path there, under a folder that stands for the one that it came from."""
    from sdrsic.imagery.rasters import open_raster

    source = Path(guess.image.partition("?")[0] if is_url(guess.image) else guess.image)
    home = folder / hashlib.sha256(ascii(str(source.parent)).encode()).hexdigest()[:8]
    home.mkdir(parents=True, exist_ok=True)
    if guess.tile or is_url(guess.image):
        with open_raster(guess.image) as raster:
            tile = guess.tile or raster.tiling(max(raster.width, raster.height))[0]
            raster.cut(tile, target := home / f"{source.name}_{tile.x}_{tile.y}.tif")
    else:
        for file in (*files_of(source), source):
            target = Path(shutil.copyfile(file, home / file.name))
    return target.relative_to(folder).as_posix()
