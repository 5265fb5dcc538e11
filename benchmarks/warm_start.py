"""Measure CIDEr against the number of training images, with and without a warm start, for metrics/warm_start.csv.

Each run is the decoder of `best`, with the schedule that `sdrsic train` gives it, and a small consensus without the
match. Its seed also draws its images. It takes one thread.
"""

import argparse
import contextlib
from itertools import chain, product
from pathlib import Path

import numpy as np
import torch

from benchmarks.record import Row, merge, verified_commit
from sdrsic.decoding.export import rarity_of
from sdrsic.formats.dataset import read_captions, write_captions
from sdrsic.formats.features import Features
from sdrsic.formats.vocabulary import Vocabulary
from sdrsic.metrics.diagnostics import diagnose
from sdrsic.metrics.scorer import Scorer
from sdrsic.models import parse_model
from sdrsic.runtime.devices import keep_freed_memory
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import WORK
from sdrsic.runtime.params import param
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.warm_start import Start
from sdrsic.workspace.paths import METRICS, TOKENS, feature_file
from sdrsic.workspace.retraining import WARM

CURVE = METRICS / "warm_start.csv"
CPU = torch.device("cpu")


def measure(dataset: str, start: Start | None, size: int, seed: int, split: str) -> Row:
    every, val, held = (read_captions(TOKENS / dataset / f"{name}.json") for name in ("train", "val", split))
    train = {name: every[name] for name in np.random.default_rng(seed).permutation(list(every))[:size]}
    tokens = WORK / "warm_start" / f"{bool(start)}-{size}-{seed}"
    write_captions(tokens / "train.json", train)
    write_captions(tokens / "val.json", dict(list(val.items())[:2]))  # an annealed run selects nothing
    vocabulary = Vocabulary.from_texts(chain(*train.values()))
    values = param("models", "best") | (WARM if start else {}) | {"consensus": 32}
    settings, features = parse_model(values, "models.best"), feature_file(dataset, param("grid", "encoders")[0])
    task = CaptionTask.load(settings, start.grown(vocabulary) if start else vocabulary, tokens, features, seed, CPU)
    if start:
        start.give(task.captioner, seed)
    fit(task, settings, Turn(seed, tokens.name))
    task.captioner.rarity = rarity_of(train, task.captioner.vocabulary)
    captions = list(task.captioner.caption_all(Features(features, list(held), CPU, task.captioner.attends)))
    with Scorer(["bleu4", "cider"]) as scorer:
        scores = scorer.score(captions, list(held.values()))
    run = {"dataset": dataset, "split": split, "start": "warm" if start else "cold", "images": len(train), "seed": seed}
    return run | scores | {"broken": diagnose(captions, set(chain(*train.values())))["broken"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, help="of the `best` preset, with the dataset's tokens and features")
    parser.add_argument("dataset")
    parser.add_argument("--base", type=Path, help="a model folder that never saw the dataset; without it, cold starts")
    parser.add_argument("--sizes", type=int, nargs="+", default=[25, 50, 100, 400, 10**9])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--split", choices=["val", "test"], default="val")
    args = parser.parse_args()
    commit, start = verified_commit(Path(), "HEAD"), args.base and Start(args.base, CPU)
    torch.set_num_threads(1)
    keep_freed_memory()
    for size, seed in product(args.sizes, args.seeds):
        with contextlib.chdir(args.workspace):
            row = measure(args.dataset, start, size, seed, args.split)
        print(*row.values(), sep=" | ", flush=True)
        merge(CURVE, [row], commit, [*row, "commit"], list(row)[:5])


if __name__ == "__main__":
    with exit_on_error():
        main()
