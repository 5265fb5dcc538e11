"""Measure `sdrsic find` with simulated clicks on tiles that people have labelled, and write metrics/find.json.

Its settings are chosen on the validation split of the descriptions, and `--fit` prints the regression in queries.py.
"""

import argparse
import csv
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import sdrsic
from benchmarks.labelled import VHR_THINGS, overlaps, ucm_labels, vhr_boxes, vhr_labels
from benchmarks.machine import describe_machine, rounded
from benchmarks.ranking import average_precision
from sdrsic.data.captions.annotations import read_annotations
from sdrsic.formats.things import THINGS, read_marks, tag_called
from sdrsic.indexing.index import Index
from sdrsic.indexing.layers import Layer, fit_logistic, forget_layer
from sdrsic.indexing.parts import FULL, Part
from sdrsic.indexing.queries import Query
from sdrsic.indexing.trust import Audit
from sdrsic.results.rows import Row
from sdrsic.runtime.files import write_json
from sdrsic.runtime.progress import counted
from sdrsic.workspace.paths import METRICS

VHR_TILE = 384  # pixels
ROUNDS, CLICKS, AUDITED, AUDITS = 8, 5, 30, 20
FEWEST = 10  # a tag with fewer validation images is not scored
ABSENT = (
    "ships in a harbour",
    "an airport",
    "snowy mountains",
    "wind turbines",
    "a beach",
    "rice paddies",
    "a volcano",
)


@dataclass
class LabelledIndex:
    """This is an index, with the truth about its rows."""

    index: Index
    truth: dict[str, np.ndarray]  # for each thing and row: 1, 0, or NaN if that is unknown


def indexed(paths: Sequence[Path], folder: Path, model: str, tile: int | None = None) -> Index:
    sdrsic.index(paths, folder, model=model, tile=tile)
    return Index(folder)


def window_of(row: Row, part: Sequence[float] = (0, 0, 1, 1)) -> np.ndarray:
    """Return a tile's left, top, right and bottom in its image's pixels, or those of a part given in fractions."""
    return np.tile([row["x"], row["y"]], 2) + np.tile([row["width"], row["height"]], 2) * np.array(part)


def vhr(folder: Path, work: Path, model: str) -> LabelledIndex:
    """Cut all of NWPU VHR-10 into tiles, and label them by its boxes."""
    index = indexed([folder / "positive_image_set"], work / "vhr", model, VHR_TILE)
    labels = [vhr_labels(vhr_boxes(folder, row["image"]), window_of(row)) for row in index.rows()]
    return LabelledIndex(index, dict(zip(VHR_THINGS, np.transpose(labels), strict=True)))


def spots(data: LabelledIndex, folder: Path) -> dict[str, float]:
    """Return how often a rightly found tile's `spot` meets a box of the thing, and how often any cell would."""
    side, things = data.index.manifest.encoder["grid"], []
    cells = [[edge / side for edge in (x, y, x + 1, y + 1)] for x in range(side) for y in range(side)]
    for kind, thing in enumerate(VHR_THINGS, 1):
        layer, hits = Layer(data.index, thing), []
        for row in layer.rows([number for number in layer.found() if data.truth[thing][number] == 1]):
            boxes, spot = vhr_boxes(folder, row["image"]), list(map(float, row["spot"].split()))
            met = [overlaps(boxes[boxes[:, 4] == kind], window_of(row, part)).any() for part in (spot, *cells)]
            hits.append([float(met[0]), float(np.mean(met[1:]))])
        things.append(np.mean(hits, 0))
    return dict(zip(("spot", "any_cell"), (100 * np.mean(things, 0)).tolist(), strict=True))


def ucm(folder: Path, tags: Path, work: Path, model: str) -> LabelledIndex:
    """Take UCM's validation and test images, with the tags of Chaudhuri et al. (2018)."""
    held_out = [folder / "imgs" / one.name for one in read_annotations(folder / "dataset.json") if one.split != "train"]
    index = indexed(held_out, work / "ucm", model)
    return LabelledIndex(index, ucm_labels(tags, [row["image"] for row in index.rows()]))


def validation(dataset: Path, work: Path, model: str) -> LabelledIndex:
    """Take the descriptions' validation images, whose tags are model-labelled."""
    with (dataset / "captions.csv").open(encoding="utf-8", newline="") as file:
        rows = {(dataset / row["image"]).resolve(): row for row in csv.DictReader(file) if row["split"] == "val"}
    index = indexed(list(rows), work / "validation", model)
    marks = [read_marks(rows[Path(row["image"])]["tags"].split("; ")) for row in index.rows()]
    truth = {
        tag: np.array([1.0 if tag in has else np.nan if tag in may else 0 for has, may in marks]) for tag in THINGS
    }
    return LabelledIndex(index, {tag: own for tag, own in truth.items() if np.nansum(own) >= FEWEST})


def without_tags(data: LabelledIndex) -> LabelledIndex:
    """Hide the tags, so that every thing stands for one that the model has no tag for."""
    index = Index(data.index.folder)
    index.manifest = index.manifest.model_copy(update={"tags": []})
    return LabelledIndex(index, data.truth)


def quality(probabilities: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Return the average precision, and the F1 of the layer at 0.5, out of 100."""
    scores, shown = probabilities[~np.isnan(truth)], truth[~np.isnan(truth)] == 1
    if not shown.any():
        return {"map": np.nan, "f1": np.nan}
    found = scores >= 0.5
    f1 = 2 * (found & shown).sum() / (found.sum() + shown.sum())
    return {"map": 100 * average_precision(probabilities, truth), "f1": 100 * f1}


def simulate(index: Index, thing: str, truth: np.ndarray, audits: int) -> dict[str, float]:
    """Answer what the layer asks. A tile whose truth is unknown is skipped, as a person would, and costs no click."""
    layer = Layer(index, f"simulated {thing}", thing)
    figures = {f"{name}_no_labels": value for name, value in quality(layer.probabilities, truth).items()}
    if (tag := tag_called(thing, index.manifest.tags)) is not None:
        figures["map_tag_alone"] = quality(index.tag(tag), truth)["map"]
    for _ in range(ROUNDS):
        growing = (layer.ask(count) for count in range(CLICKS, len(truth), CLICKS))
        known = ([number for number in asked if not np.isnan(truth[number])] for asked in growing)
        asked = next(own for own in known if len(own) >= CLICKS)
        layer.label({number: bool(truth[number]) for number in asked[:CLICKS]})
    rest = truth.copy()
    rest[list(layer.labels)] = np.nan
    for suffix, own in (("40_labels", truth), ("40_labels_unlabelled", rest)):
        figures |= {f"{name}_{suffix}": value for name, value in quality(layer.probabilities, own).items()}
    forget_layer(index, layer.name)
    return figures | (coverage(layer, truth, audits) if audits else {})


def coverage(layer: Layer, truth: np.ndarray, audits: int) -> dict[str, float]:
    """Audit a layer many times, and return how often each interval held the truth. An unknown tile counts as a no."""
    rng, shown, held = np.random.default_rng(0), truth == 1, []
    for _ in range(audits):
        ranks = rng.permutation(len(truth))
        drawn = Audit(layer.probabilities, 0.5, ranks, layer.labels, {}).next_rows(AUDITED)
        trust = Audit(layer.probabilities, 0.5, ranks, layer.labels, {row: shown[row] for row in drawn}).estimate()
        inside = layer.probabilities >= 0.5
        inside[drawn] = shown[drawn]
        true = {"precision": round(shown[inside].mean(), 3), "missed": (shown & ~inside).sum()}
        assert trust
        held.append({name: trust[name]["low"] <= value <= trust[name]["high"] for name, value in true.items()})
    return {f"{name}_covered": 100 * share for name, share in pd.DataFrame(held).mean().items()}


def measure(data: LabelledIndex, audits: int = 0) -> dict[str, Any]:
    things = {
        name: simulate(data.index, name, data.truth[name], audits) for name in counted("Clicking", list(data.truth))
    }
    table = pd.DataFrame(things).T
    by_thing = table[["map_no_labels", "f1_40_labels"]].round(1).T.to_dict()
    return {
        "tiles": len(data.index),
        "things": len(table),
        **{str(name): mean for name, mean in table.mean().items()},
        "by_thing": by_thing,
    }


def absent(data: LabelledIndex) -> dict[str, int]:
    """Count the tiles of Riverside, an inland town, that are found for things which it does not have."""
    town = np.array(["riverside" in row["image"] for row in data.index.rows()])
    return {"tiles": int(town.sum())} | {text: int(town[Layer(data.index, text).found()].sum()) for text in ABSENT}


def rounds(like: Index, scratch: Path, tiles: int = 100_000) -> dict[str, float]:
    """Time a layer on an index that repeats the rows of ``like``."""
    whole = Part.joined(like.parts)
    Part(whole.table.take(np.arange(FULL) % len(whole))).write(scratch, "full")
    Part(whole.table.take(np.arange(tiles % FULL) % len(whole))).write(scratch, "rest")
    like.manifest.model_copy(update={"parts": ["full"] * (tiles // FULL) + ["rest"], "home": ""}).write(scratch)
    index, start = Index(scratch), time.perf_counter()
    layer, seconds = Layer(index, "timed", "red tennis courts"), []
    opening = time.perf_counter() - start
    for _ in range(ROUNDS):
        start = time.perf_counter()
        layer.label({number: number % 2 == 0 for number in layer.ask(CLICKS)})
        seconds.append(time.perf_counter() - start)
    forget_layer(index, "timed")
    return {"tiles": len(index), "start_s": opening, "round_s": float(np.median(seconds))}


def fit(data: LabelledIndex) -> np.ndarray:
    """Return the weights of the margins in the whole tile and in the best cell, and the offset."""
    inputs = np.concatenate([Query(data.index, tag).margins[0].T for tag in counted("Reading", list(data.truth))])
    labels = np.concatenate(list(data.truth.values()))
    known, scale = ~np.isnan(labels), 1000  # the scale makes the prior negligible
    examples = scale * np.c_[inputs, np.ones(len(inputs)) / 100][known]
    return scale * fit_logistic(examples, np.zeros(len(examples)), labels[known] == 1) / [1, 1, 100]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--described", type=Path, required=True, help="the dataset of benchmarks.descriptions")
    parser.add_argument("--vhr", type=Path, help="NWPU VHR-10, with positive_image_set and ground_truth")
    parser.add_argument("--ucm", type=Path, help="UCM-Captions' folder")
    parser.add_argument("--ucm-tags", type=Path, help="the table of its 17 tags")
    parser.add_argument("--model", default="ready")
    parser.add_argument("--work", type=Path, default=Path(".work/find"), help="where the indexes are kept")
    parser.add_argument("--fit", action="store_true")
    args = parser.parse_args()
    chosen_on = validation(args.described, args.work, args.model)
    if args.fit:
        print(fit(chosen_on).round(1))
        return
    sets = {"vhr": vhr(args.vhr, args.work, args.model), "ucm": ucm(args.ucm, args.ucm_tags, args.work, args.model)}
    figures = {name: measure(data, AUDITS) for name, data in sets.items()}
    figures |= {f"{name}_without_tags": measure(without_tags(data)) for name, data in sets.items()}
    figures["spots"] = spots(sets["vhr"], args.vhr)
    figures |= {"absent": absent(chosen_on), "speed": rounds(sets["vhr"].index, args.work / "large")}
    write_json(METRICS / "find.json", rounded(figures | {"machine": describe_machine()}))


if __name__ == "__main__":
    main()
