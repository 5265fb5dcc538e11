"""Correct four of the ready model's captions of one town, train on them, and write what changed to a metrics file.

The corrections are the descriptions of the four tiles whose captions missed the most things. The other held-out images
of that split show whether the rest of the model stayed as it was.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F

import sdrsic
from benchmarks.descriptions import image_name, marks_of, read_descriptions
from benchmarks.ready import DATASET, WORKSPACE
from benchmarks.things import percent
from sdrsic.formats.features import Features
from sdrsic.formats.things import named_in, with_implied
from sdrsic.metrics.confidence import calibration_error
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import write_csv, write_json
from sdrsic.workspace.paths import METRICS, feature_file

TOWNS = {"val": "riverside_2020", "test": "claremont_2020"}
CORRECTED = 4
UNLIKE = 0.5  # an image is unlike the corrected ones if its cosine with each is below this


def named(row: dict[str, Any]) -> set[str]:
    return with_implied(named_in(row["caption"]))


def sure(row: dict[str, Any]) -> set[str]:
    return {tag for tag, probability in row["tags"].items() if probability >= 0.5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=TOWNS)
    parser.add_argument("--dataset", type=Path, default=DATASET)
    parser.add_argument("--workspace", type=Path, default=WORKSPACE, help="the one that `make ready` made")
    args = parser.parse_args()
    old, described = sdrsic.load().captioner, [row for row in read_descriptions() if row["split"] == args.split]
    file, names = args.workspace / feature_file("descriptions", old.training["encoder"]), [*map(image_name, described)]
    features, marks = Features(file, names, old.device, grid=True)[np.arange(len(names))], [*map(marks_of, described)]
    before, town = old.describe(features), [place for place, name in enumerate(names) if TOWNS[args.split] in name]
    worst = sorted(town, key=lambda place: -len(marks[place][0] - named(before[place])))[:CORRECTED]
    table = [
        {
            "image": args.dataset.absolute() / names[place],
            "caption": described[place]["caption_1"] if place in worst else before[place]["caption"],
            "model_caption": before[place]["caption"],
        }
        for place in town
    ]
    with tempfile.TemporaryDirectory() as scratch:
        write_csv(Path(scratch, "captions.csv"), table)
        new = sdrsic.train(Path(scratch, "captions.csv"), start="ready", workspace=Path(scratch, "work")).captioner
    after, unseen = new.describe(features), [place for place in range(len(names)) if place not in town]

    assert old.tagger
    directions = F.normalize(old.tagger.standardize(features))
    unlike = [place for place in unseen if (directions[worst] @ directions[place]).max() < UNLIKE]
    found: dict[str, Any] = {
        "rows": len(town),
        "corrections_whose_things_are_named": sum(named(after[n]) == named(table[town.index(n)]) for n in worst),
        "unseen": len(unseen),
        "unlike": len(unlike),
        "unlike_keep_tags": percent(sum(sure(before[place]) == sure(after[place]) for place in unlike), len(unlike)),
        "unlike_keep_things": percent(
            sum(named(before[place]) == named(after[place]) for place in unlike), len(unlike)
        ),
    }
    for when, rows in (("before", before), ("after", after)):
        confidence = np.array([rows[place]["confidence"] for place in unseen])
        right = np.array([named(rows[place]) <= set.union(*marks[place]) for place in unseen])
        found[when] = {
            "median_confidence": round(float(np.median(confidence)), 3),
            "captions_right": percent(right.mean()),
            "calibration_error": round(calibration_error(confidence, right), 3),
        }
    write_json(METRICS / "corrections.json", {"split": args.split} | found)


if __name__ == "__main__":
    with exit_on_error():
        main()
