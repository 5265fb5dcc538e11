"""How well the confidence foretells a right caption, on a workspace's test splits; and what unfamiliar input gets.

It writes metrics/confidence.json. The second part needs --aerial and --ground, and takes the ready model.
"""

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

import sdrsic
from benchmarks.unfamiliar import KINDS
from sdrsic.formats.dataset import read_captions
from sdrsic.imagery.images import ImageLike, walk
from sdrsic.metrics.cider import Cider
from sdrsic.metrics.confidence import calibration_error, coverage_curve, is_right
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import read_json, write_json
from sdrsic.runtime.params import param
from sdrsic.workspace.grid import Grid, Run
from sdrsic.workspace.paths import METRICS, PREDICTIONS, TOKENS

CONFIDENCE = METRICS / "confidence.json"
LOW = 0.3
GENERATED = 25  # of each kind


def auroc(higher: np.ndarray, lower: np.ndarray) -> float:
    return round(float(mannwhitneyu(higher, lower).statistic) / (len(higher) * len(lower)), 3)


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
        "auroc": auroc(chances[right], chances[~right]),
        "by_coverage": {name: {str(k): round(v, 1) for k, v in curve.items()} for name, curve in curves.items()},
    }


def on_unfamiliar(aerial: Path, ground: Path) -> dict[str, Any]:
    model, rng = sdrsic.load(), np.random.default_rng(0)
    kinds: dict[str, Sequence[ImageLike]] = {
        name: [folder / file for file in walk(folder)] for name, folder in (("aerial", aerial), ("ground", ground))
    }
    kinds |= {name: [draw(rng) for _ in range(GENERATED)] for name, draw in KINDS.items()}
    chances = {name: np.array([row["confidence"] for row in model.describe(kinds[name])]) for name in kinds}
    return {
        name: {"images": len(own), "median": round(float(np.median(own)), 3), "low": round(100 * (own < LOW).mean(), 1)}
        | ({} if name == "aerial" else {"auroc": auroc(chances["aerial"], own)})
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
            found["test"] |= {f"{run.dataset} {run.model}": on_test(run) for run in Grid.of(param("grid")).runs()}
    if args.aerial and args.ground:
        found["unfamiliar"] = on_unfamiliar(args.aerial, args.ground)
    write_json(CONFIDENCE, found)


if __name__ == "__main__":
    with exit_on_error():
        main()
