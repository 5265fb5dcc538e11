"""Score the ready model in float32 and in this machine's fastest precision, and write metrics/precision.json."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import sdrsic
from benchmarks.machine import describe_machine, rounded
from sdrsic.data.captions.annotations import read_annotations
from sdrsic.data.tokenizer import tokenize
from sdrsic.metrics.cider import CiderMetric
from sdrsic.metrics.significance import bootstrap
from sdrsic.runtime.devices import keep_freed_memory
from sdrsic.runtime.files import write_json
from sdrsic.runtime.progress import counted
from sdrsic.workspace.paths import METRICS

PRECISION = METRICS / "precision.json"


def cider_statistics(captions: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Score captions as the model writes them. They are tokenized as the references are, which drops their commas."""
    return CiderMetric().statistics(list(map(tokenize, captions)), [list(map(tokenize, own)) for own in references])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="RSICD's annotations")
    parser.add_argument("images", type=Path, help="the folder of their images")
    parser.add_argument("--every", type=int, default=3, help="take one in so many of the validation images")
    args = parser.parse_args()
    keep_freed_memory()
    entries = [entry for entry in read_annotations(args.annotations) if entry.split == "val"][:: args.every]
    references, captions = [entry.captions for entry in entries], {}
    for float32 in ("0", "1"):
        os.environ["SDRSIC_FLOAT32"] = float32
        model = sdrsic.load()
        precision = model.encoder.about["precision"]
        captions[precision] = model.caption_many(args.images / entry.name for entry in counted(precision, entries))
    if len(captions) == 1:
        raise SystemExit("float32 is the only precision on this machine.")

    runs = {name: [{"cider": cider_statistics(own, references)}] for name, own in captions.items()}
    found = bootstrap(runs, ["cider"])
    fast, exact = (own["cider"] for own in found.values())
    estimates = dict(zip([*captions, "difference"], (fast, exact, fast - exact), strict=True))
    figures = {
        "machine": describe_machine(),
        "images": len(entries),
        "same_captions": float(np.mean([ours == theirs for ours, theirs in zip(*captions.values(), strict=True)])),
        "cider": {
            name: {"value": one.value, "low": one.interval[0], "high": one.interval[1]}
            for name, one in estimates.items()
        },
    }
    write_json(PRECISION, rounded(figures))


if __name__ == "__main__":
    main()
