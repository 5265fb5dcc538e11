"""Score the ready model's captions, tags and confidence against the held-out descriptions.

It reads the features in the workspace that `make ready` made, and writes metrics/things.json. A thing that its
describer was unsure of does not count, and a tag also counts for those that it implies.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.descriptions import Description, image_name, marks_of, read_descriptions
from benchmarks.ranking import average_precision
from benchmarks.ready import WORKSPACE
from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.features import Features
from sdrsic.formats.model_folder import model_folder
from sdrsic.formats.things import THINGS, named_in, with_implied
from sdrsic.metrics.confidence import calibration_error
from sdrsic.runtime.devices import keep_freed_memory
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import read_json, write_json
from sdrsic.workspace.paths import METRICS, feature_file

SCORES = METRICS / "things.json"
MAIN = (  # the ten things that people most often ask of a town
    *("houses", "large buildings", "road", "parking lot", "trees"),
    *("grass", "swimming pool", "solar panels", "bare ground", "sports field"),
)
PLACES = {"naip": "towns", "rsicd": "scenes", "ucm": "scenes", "fair": "drone"}
FEWEST = 5  # a tag's average precision counts only if this many images have it
LOW, BATCH = 0.3, 16


def percent(part: float, whole: float = 1) -> float:
    return round(100 * float(part) / max(float(whole), 1), 1)


def measure(rows: Sequence[dict[str, Any]], tags: np.ndarray, described: Sequence[Description]) -> dict[str, Any]:
    """Score the model's rows, and its probability of each of ``THINGS``, against the descriptions of those images."""

    def table(sets: Sequence[set[str]]) -> np.ndarray:
        return np.array([[tag in own for tag in THINGS] for own in sets])

    there, unsure = map(table, zip(*map(marks_of, described), strict=True))
    named = table([with_implied(named_in(row["caption"])) for row in rows]) & ~unsure
    precisions = {
        tag: average_precision(tags[known, column], there[known, column])
        for column, (tag, known) in enumerate(zip(THINGS, ~unsure.T, strict=True))
        if FEWEST <= there[:, column].sum() < known.sum()
    }

    def of_tags(chosen: Sequence[str]) -> dict[str, float]:
        columns = [tag in chosen for tag in THINGS]
        hits, ranked = (named & there)[:, columns].sum(), [precisions[tag] for tag in chosen if tag in precisions]
        return {
            "there": int(there[:, columns].sum()),
            "named": percent(hits, there[:, columns].sum()),
            "true": percent(hits, named[:, columns].sum()),
            "map": percent(sum(ranked), len(ranked)),
        }

    confidence, right = np.array([row["confidence"] for row in rows]), ~(named & ~there).any(1)
    return {
        "images": len(rows),
        "distinct_captions": len({row["caption"] for row in rows}),
        "all": of_tags(list(THINGS)),
        "main": of_tags(MAIN),
        "by_tag": {tag: of_tags([tag]) for tag in MAIN if tag in precisions},
        "captions_right": percent(right.mean()),
        "mean_confidence": round(float(confidence.mean()), 3),
        "calibration_error": round(calibration_error(confidence, right), 3),
        "low_confidence": percent((confidence < LOW).mean()),
    }


def score(captioner: Captioner, features: Path, split: str) -> dict[str, Any]:
    """Return the scores on each kind of place in a split, and the processor time that the heads take for an image."""
    assert captioner.tagger
    found: dict[str, Any] = {}
    seconds, held_out = 0.0, [row for row in read_descriptions() if row["split"] == split]
    for place in dict.fromkeys(PLACES[row["source"]] for row in held_out):
        described = [row for row in held_out if PLACES[row["source"]] == place]
        own = Features(features, list(map(image_name, described)), captioner.device, grid=True)[
            np.arange(len(described))
        ]
        began = time.process_time()
        rows = [row for batch in own.split(BATCH) for row in captioner.describe(batch)]
        seconds += time.process_time() - began
        tags = captioner.tagger.probabilities(own)[:, list(map(captioner.tag_names.index, THINGS))]
        found[place] = measure(rows, tags.numpy(), described)
    return {"places": found, "milliseconds_per_image": round(1000 * seconds / len(held_out), 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=("val", "test"), help="choose on val, and score test once")
    parser.add_argument("--workspace", type=Path, default=WORKSPACE)
    parser.add_argument("--model", default="ready")
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    captioner = Captioner.load(model_folder(args.model), torch.device("cpu"))
    features = args.workspace / feature_file("descriptions", captioner.training["encoder"])
    before = read_json(SCORES) if SCORES.exists() else {}
    write_json(SCORES, before | {args.split: score(captioner, features, args.split)})


if __name__ == "__main__":
    with exit_on_error():
        main()
