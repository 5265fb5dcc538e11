"""Comparing two dates of imagery into ranked rows, through the loop and the journal that captioning uses."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image

from sdrsic.encoders.encoder import Encoder
from sdrsic.imagery.ground import DECIMALS, Box
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.imagery.plan import Scene
from sdrsic.imagery.tiles import Tile
from sdrsic.indexing.difference import FITTED, SAME, UNNAMED, Yardstick, change_of, pair_pixels, pair_tokens, sentence
from sdrsic.indexing.manifest import absolute
from sdrsic.indexing.pairing import Pairing, Side
from sdrsic.inference.journal import Batch, Journal
from sdrsic.inference.loop import Finished, Job, count_tiles, run_jobs
from sdrsic.inference.model import Model, open_model
from sdrsic.results.rows import Row
from sdrsic.results.writing import Format, Output
from sdrsic.runtime.devices import keep_freed_memory, rank, to_device
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import sha256
from sdrsic.runtime.progress import say
from sdrsic.runtime.torchrun import from_first

COLUMNS = ("before", "after", *Tile._fields, "change", "caption", "outline", "geometry")
OUTLINED = 0.7  # a patch lies within the outline if its difference reaches this share of the tile's change


class Request(NamedTuple):
    before: str
    after: str
    output: Output | None
    overwrite: bool
    imagery: ImagerySettings
    tile: int | None
    overlap: int
    box: Box | None
    model: str | None
    device: str | None
    weights: list[str]


class Comparer(Encoder):
    """An encoder of pairs. A pair's row has its patches' differences, and then its tags on each date."""

    def __init__(self, model: Model) -> None:
        self._encoder, self._captioner, self._stick = model.encoder, model.captioner, Yardstick.load()
        self.device, self.about = model.encoder.device, model.encoder.about
        if not self._stick.suits(model.encoder):
            raise SdrsicError(
                f"Change is measured with the ready model's encoder, and {model.folder} has another. "
                "Leave out --model, or give a model that was trained from the ready one."
            )
        if not model.captioner.tagger:
            say(f"{model.folder} has no tags, so it can find changes but cannot name them.")

    def resized(self, image: Image.Image) -> np.ndarray:
        return pair_pixels(self._encoder, image)

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """Only the pairs that have changed are encoded to the end and tagged."""
        distances = self._stick.distances(*pair_tokens(self._encoder, pixels))
        tags = np.zeros((len(pixels), 2, len(self._captioner.tag_names)))
        changed = [change_of(own) >= self._stick.threshold for own in distances]
        if any(changed) and (tagger := self._captioner.tagger):
            features = self._encoder.encode(np.concatenate(pixels[changed][..., :3]))
            found = tagger.probabilities(to_device(features, self.device))
            tags[changed] = found.unflatten(0, (-1, 2)).cpu().numpy()
        return np.hstack([part.reshape(len(pixels), -1) for part in (distances, tags)])

    def describe(self, batch: np.ndarray) -> list[list[Row]]:
        """Return each pair's row. Its `patches` tell which of them have changed."""
        rows, side, names = [], len(self._stick.usual), self._captioner.tag_names
        for distances, tags in zip(*np.hsplit(batch, [side**2]), strict=True):
            row: Row = {"change": change_of(distances), "caption": SAME}
            if row["change"] >= self._stick.threshold:
                dates = (dict(zip(names, own, strict=True)) for own in np.split(tags, 2))
                patches = distances.reshape(side, side) >= OUTLINED * row["change"]
                row |= {"caption": sentence(*dates), "patches": patches}
            rows.append([row])
        return rows


def compare_dates(asked: Request) -> tuple[list[Row], list[str]]:
    """Return the rows, the most changed first, and the errors. Under torchrun the first rank alone writes."""
    keep_freed_memory()
    model = open_model(asked.model, asked.device, asked.weights, asked.imagery)
    comparer, output = Comparer(model), asked.output if rank() == 0 else None
    tiling = {"tile": asked.tile, "overlap": asked.overlap, "box": asked.box}
    is_placed = bool(asked.output and asked.output.placed)
    before, after = (Side(path, model.plan(**tiling, placed=is_placed), asked.imagery) for path in asked[:2])
    if asked.box and not any(map(len, after.scenes.values())):
        raise after.plan.outside(after.scenes.values())
    pairing = Pairing(before, after)
    for note in pairing.describe_unpaired():
        say(note)

    def batches(jobs: Sequence[Job]) -> Iterator[Batch]:
        for batch in run_jobs(jobs, pairing, comparer, comparer.describe):
            for tile in batch:
                if tile.outcome.error:
                    after.failures.add(str(tile.outcome.error), tile.outcome.error)
            yield [(tile.scene.source.name, tile.number, _rows(tile)) for tile in batch if not tile.outcome.error]

    settings = model.digest, sha256(FITTED), absolute(before.path), before.plan.imagery, after.plan.imagery, tiling
    job, file = hashlib.sha256(ascii(settings).encode()).hexdigest(), output if output and output.path else None
    columns = [name for name in COLUMNS if name != "outline" or not output or output.format != Format.TEXT]
    with Journal(file, columns, job, asked.overwrite, rank_by="change") as journal:
        contents = pairing.contents() if asked.output and asked.output.path else dict.fromkeys(pairing.partners, "")
        totals = {name: len(after.scenes[name]) for name in contents}
        files = [name for name in after.sources if name in pairing.partners or name not in after.scenes]
        left = from_first(lambda: journal.resume(files, contents, totals))
        jobs = [Job(after.scenes[name], numbers) for name, numbers in left.items()]
        rows = journal.record(batches(jobs), "Comparing", count_tiles(jobs))

    errors = [*before.failures.by_file.values(), *after.failures.by_file.values()]
    if not rows and not errors:
        raise pairing.apart()
    if output and not file:
        output.write(rows, columns)
    same, unnamed = (sum(row["caption"] == caption for row in rows) for caption in (SAME, UNNAMED))
    counts = {"changed": len(rows) - same, "of them unnamed": unnamed, "unchanged": same}
    counts["without data on both dates"] = journal.count()[1]
    say("Tiles: " + (", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) or "none"))
    return rows, errors


def _rows(tile: Finished) -> list[Row]:
    rows = []
    for row in tile.outcome.rows:
        row["after"] = row["image"]
        if "patches" in row:
            row["outline"] = _outline(row["patches"], tile.scene, tile.scene.tile(tile.number))
        rows.append({name: row[name] for name in COLUMNS if row.get(name) is not None})
    return rows


def _outline(patches: np.ndarray, scene: Scene, tile: Tile | None) -> str | None:
    """Return the changed patches as GeoJSON text in longitude and latitude, or None if the scene has no place."""
    if not (scene.ground and scene.tiling and tile):
        return None
    stored = np.flip(patches, [axis for axis in (0, 1) if scene.tiling.backwards[axis]])
    rows, columns = np.nonzero(stored)
    shape = shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1)).simplify(0)
    step, ground = np.divide(tile[2:], len(patches)), scene.ground
    placed = shapely.transform(shape, lambda points: ground.to_degrees(tile[:2] + points * step).round(DECIMALS))
    return str(shapely.to_geojson(shapely.orient_polygons(placed)))
