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
from sdrsic.indexing.difference import CELL, FITTED, KINDS, SAME, UNNAMED, Detector, Finding, sentence
from sdrsic.indexing.manifest import absolute
from sdrsic.indexing.pairing import SIDE, Pairing, Side
from sdrsic.inference.journal import Batch, Journal
from sdrsic.inference.loop import Finished, Job, count_tiles, run_jobs
from sdrsic.inference.model import Model, open_model
from sdrsic.results.rows import Row
from sdrsic.results.writing import Format, Output
from sdrsic.runtime.devices import keep_freed_memory, rank, to_device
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
    """An encoder of pairs. A pair's features are its cells' chances of change, and then what each tag gained."""

    def __init__(self, model: Model) -> None:
        self._encoder, self._tagger, self._names = model.encoder, model.captioner.tagger, model.captioner.tag_names
        self.device, self.about = model.encoder.device, model.encoder.about
        self._detector = Detector.load(self.device)
        self._threshold = round(float(self._detector.threshold), 3)

    def resized(self, image: Image.Image) -> np.ndarray:
        return np.stack(np.hsplit(np.asarray(image), 2))

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """Only a wide change goes through the model's encoder, cut from both dates and enlarged."""
        chances, gains = np.stack(list(map(self._detector.chances, pixels))), np.zeros((len(pixels), len(self._names)))
        for number, (pair, found) in enumerate(zip(pixels, map(Finding.of, chances), strict=True)):
            if found.change >= self._threshold and found.window and self._tagger:
                crops = np.stack([self._encoder.resized(Image.fromarray(date[found.window][..., :3])) for date in pair])
                earlier, later = self._tagger.probabilities(to_device(self._encoder.encode(crops), self.device))
                gains[number] = (later - earlier).tolist()
        return np.hstack([chances.reshape(len(pixels), -1), gains])

    def describe(self, batch: np.ndarray) -> list[list[Row]]:
        """Return each pair's row. Its `cells` tell which of them have changed."""
        rows, side = [], SIDE // CELL
        for chances, gains in zip(*np.hsplit(batch, [len(KINDS) * side**2]), strict=True):
            found = Finding.of(chances.reshape(-1, side, side))
            row: Row = {"change": found.change, "caption": SAME}
            if found.change >= self._threshold:
                row["caption"] = sentence(found.kind, dict(zip(self._names, gains, strict=True)))
                row["cells"] = found.cells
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
        if "cells" in row:
            row["outline"] = _outline(row["cells"], tile.scene, tile.scene.tile(tile.number))
        rows.append({name: row[name] for name in (*COLUMNS, *HASHES, "geometry") if row.get(name) is not None})
    return rows


def _outline(cells: np.ndarray, scene: Scene, tile: Tile | None) -> str | None:
    """Return the changed cells as GeoJSON text in longitude and latitude, or None if the scene has no place."""
    if not (scene.ground and scene.tiling and tile):
        return None
    stored = np.flip(cells, tuple(axis for axis in (0, 1) if scene.tiling.backwards[axis]))
    rows, columns = np.nonzero(stored)
    shape = shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1)).simplify(0)
    step, ground = np.divide(tile[2:], len(cells)), scene.ground
    placed = shapely.transform(shape, lambda points: ground.to_degrees(tile[:2] + points * step).round(DECIMALS))
    return str(shapely.to_geojson(shapely.orient_polygons(placed)))
