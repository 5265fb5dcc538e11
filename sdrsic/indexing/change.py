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
from sdrsic.indexing.difference import (
    FITTED,
    SAME,
    UNNAMED,
    Yardstick,
    change_of,
    changed_patches,
    pair_pixels,
    pair_tokens,
    sentence,
    tag_gains,
)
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

COLUMNS = ("before", "after", *Tile._fields, "change", "caption", "outline")
HASHES = ("before_content", "after_content")  # only a file of rows has them, since hashing reads every file whole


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
    """An encoder of pairs. A pair's row has its patches' differences, and then what each tag gained."""

    def __init__(self, model: Model) -> None:
        self._encoder, self._names, self._stick = model.encoder, model.captioner.tag_names, Yardstick.load()
        self._tagger = model.captioner.tagger if model.captioner.attends else None
        self.device, self.about = model.encoder.device, model.encoder.about
        if not self._stick.suits(model.encoder):
            raise SdrsicError(
                f"Change is measured with the ready model's encoder, and {model.folder} has another. "
                "Leave out --model, or give a model that was trained from the ready one."
            )
        if not self._tagger:
            say(f"{model.folder} has no tags for the parts of a tile, so it finds changes but cannot name them.")

    def resized(self, image: Image.Image) -> np.ndarray:
        return pair_pixels(self._encoder, image)

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """Only the pairs that have changed are encoded to the end and tagged."""
        distances = self._stick.distances(*pair_tokens(self._encoder, pixels))
        gains = np.zeros((len(pixels), len(self._names)))
        changed = [change_of(own) >= self._stick.threshold for own in distances]
        if any(changed) and self._tagger:
            features = to_device(self._encoder.encode(np.concatenate(pixels[changed][..., :3])), self.device)
            gains[changed] = tag_gains(self._tagger, features, distances[changed])
        return np.hstack([distances.reshape(len(pixels), -1), gains])

    def describe(self, batch: np.ndarray) -> list[list[Row]]:
        """Return each pair's row. Its `patches` tell which of them have changed."""
        rows, side = [], len(self._stick.usual)
        for distances, gains in zip(*np.hsplit(batch, [side**2]), strict=True):
            row: Row = {"change": change_of(distances), "caption": SAME}
            if row["change"] >= self._stick.threshold:
                row["caption"] = sentence(dict(zip(self._names, gains, strict=True)))
                row["patches"] = changed_patches(distances.reshape(side, side))
            rows.append([row])
        return rows


def compare_dates(asked: Request) -> tuple[list[Row], list[str]]:
    """Return the rows, the most changed first, and the errors. Under torchrun the first rank alone writes."""
    keep_freed_memory()
    model = open_model(asked.model, asked.device, asked.weights, asked.imagery)
    comparer, output = Comparer(model), asked.output if rank() == 0 else None
    tiling = {"tile": asked.tile, "overlap": asked.overlap, "box": asked.box}
    is_placed = bool(asked.output and asked.output.placed)
    before = Side(asked.before, model.plan(**tiling, placed=is_placed), asked.imagery, is_tiled=False)
    after = Side(asked.after, model.plan(**tiling, placed=is_placed), asked.imagery, is_tiled=True)
    if asked.box and not any(map(len, after.scenes.values())):
        raise after.plan.outside(after.scenes.values())
    pairing = Pairing(before, after)
    for note in pairing.describe_unpaired():
        say(note)

    earlier, later = pairing.contents() if asked.output and asked.output.path else ({}, {})

    def batches(jobs: Sequence[Job]) -> Iterator[Batch]:
        for batch in run_jobs(jobs, pairing, comparer, comparer.describe):
            for tile in batch:
                if tile.outcome.error:
                    after.failures.add(str(tile.outcome.error), tile.outcome.error)
            done = (tile for tile in batch if not tile.outcome.error)
            yield [(tile.scene.source.name, tile.number, _rows(tile, earlier, later)) for tile in done]

    settings = model.digest, sha256(FITTED), absolute(before.path), before.plan.imagery, after.plan.imagery, tiling
    file = output if output and output.path else None
    columns = [name for name in COLUMNS if name != "outline" or not output or output.format != Format.TEXT]
    columns += [*(HASHES if file else ()), "geometry"]
    with Journal(file, columns, _digest(settings), asked.overwrite, rank_by="change") as journal:
        contents = {  # a later file's tiles are compared again if it or any of its partners has changed
            name: _digest([later.get(name), others, *map(earlier.get, others)])
            for name, others in pairing.partners.items()
            if name not in after.failures.by_file and before.failures.by_file.keys().isdisjoint(others)
        }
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


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _rows(tile: Finished, earlier: dict[str, str], later: dict[str, str]) -> list[Row]:
    rows = []
    for row in tile.outcome.rows:
        row["after"] = row["image"]
        row["before_content"], row["after_content"] = earlier.get(row["before"]), later.get(row["after"])
        if "patches" in row:
            row["outline"] = _outline(row["patches"], tile.scene, tile.scene.tile(tile.number))
        rows.append({name: row[name] for name in (*COLUMNS, *HASHES, "geometry") if row.get(name) is not None})
    return rows


def _outline(patches: np.ndarray, scene: Scene, tile: Tile | None) -> str | None:
    """Return the changed patches as GeoJSON text in longitude and latitude, or None if the scene has no place."""
    if not (scene.ground and scene.tiling and tile):
        return None
    stored = np.flip(patches, tuple(axis for axis in (0, 1) if scene.tiling.backwards[axis]))
    rows, columns = np.nonzero(stored)
    shape = shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1)).simplify(0)
    step, ground = np.divide(tile[2:], len(patches)), scene.ground
    placed = shapely.transform(shape, lambda points: ground.to_degrees(tile[:2] + points * step).round(DECIMALS))
    return str(shapely.to_geojson(shapely.orient_polygons(placed)))
