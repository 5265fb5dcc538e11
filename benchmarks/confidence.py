"""Measure how well the confidence predicts a right caption, and what confidence unfamiliar pictures get.

It writes metrics/confidence.json. The first part reads the test splits of --workspace. The second needs --aerial and
--ground, and uses the ready model.
"""

import argparse
import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import sdrsic
from benchmarks.ranking import auroc
from benchmarks.unfamiliar import KINDS
from sdrsic.formats.dataset import read_captions
from sdrsic.imagery.images import ImageLike, walk
from sdrsic.metrics.cider import Cider
from sdrsic.metrics.confidence import calibration_error, coverage_curve, is_right
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import read_json, write_json
from sdrsic.runtime.params import param
from sdrsic.runtime.progress import say
from sdrsic.workspace.grid import Grid, Run
from sdrsic.workspace.paths import METRICS, PREDICTIONS, TOKENS

CONFIDENCE = METRICS / "confidence.json"
LOW = 0.3
GENERATED = 25  # the number of generated pictures of each kind


def on_test(run: Run) -> dict[str, Any]:
    references = read_captions(TOKENS / run.dataset / "test.json")
    written = {row["file_name"]: row["caption"] for row in read_json(PREDICTIONS / run.name / "test.json")}
    chances = np.array(list(map(read_json(PREDICTIONS / run.name / "confidence.json").get, references)))
    right = np.array([is_right(written[name], texts) for name, texts in references.items()])
    cider = 100 * Cider(list(references.values())).per_image([written[name] for name in references])
    curves = {"right": coverage_curve(chances, 100.0 * right), "cider": coverage_curve(chances, cider)}
    return {
        "mean_confidence": round(float(chances.mean()), 3),
        "calibration_error": round(calibration_error(chances, right), 3),
        "auroc": round(auroc(chances[right], chances[~right]), 3),
        "by_coverage": {name: {str(k): round(v, 1) for k, v in curve.items()} for name, curve in curves.items()},
    }


def on_test_splits(runs: Iterable[Run]) -> dict[str, Any]:
    """Measure each run that has stored its confidence. Outside predictions and models with tags store none."""
    found = {}
    for run in runs:
        if (PREDICTIONS / run.name / "confidence.json").exists():
            found[f"{run.dataset} {run.model}"] = on_test(run)
        else:
            say(f"{run.name} is left out, because it has stored no confidence.")
    return found


def on_unfamiliar(aerial: Path, ground: Path) -> dict[str, Any]:
    model, rng = sdrsic.load(), np.random.default_rng(0)
    kinds: dict[str, Sequence[ImageLike]] = {
        name: [folder / file for file in walk(folder)] for name, folder in (("aerial", aerial), ("ground", ground))
    }
    kinds |= {name: [draw(rng) for _ in range(GENERATED)] for name, draw in KINDS.items()}
    chances = {name: np.array([row["confidence"] for row in model.describe(kinds[name])]) for name in kinds}
    return {
        name: {"images": len(own), "median": round(float(np.median(own)), 3), "low": round(100 * (own < LOW).mean(), 1)}
        | ({} if name == "aerial" else {"auroc": round(auroc(chances["aerial"], own), 3)})
        for name, own in chances.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path)
    parser.add_argument("--aerial", type=Path, help="a folder of aerial images from neither dataset")
    parser.add_argument("--ground", type=Path, help="a folder of everyday photographs")
    args = parser.parse_args()
    found = read_json(CONFIDENCE) if CONFIDENCE.exists() else {"test": {}}
    if args.workspace:
        with contextlib.chdir(args.workspace):
            found["test"] |= on_test_splits(Grid.of(param("grid")).runs())
    if args.aerial and args.ground:
        found["unfamiliar"] = on_unfamiliar(args.aerial, args.ground)
    write_json(CONFIDENCE, found)


if __name__ == "__main__":
    with exit_on_error():
        main()
