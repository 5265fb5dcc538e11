"""Measure time and peak memory on generated data, and write metrics/scale.json.

The pipeline runs at RSICD's size and at ten times that, and pretraining at Gigaword's size. Each phase runs in a fresh
process, so that its peak memory is its own. Its time leaves out the imports.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import generated
from benchmarks.machine import describe_machine, rounded
from sdrsic.data.ingest import ingest
from sdrsic.data.tokenizer import VocabularySettings, tokenize_dataset
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.summarizer import CoveragePhase, SummarizerSettings
from sdrsic.encoders.extract import extract
from sdrsic.formats.dataset import read_captions, read_vocabulary
from sdrsic.formats.features import Features
from sdrsic.metrics.names import STANDARD
from sdrsic.metrics.scorer import Scorer
from sdrsic.models.nic import NicSettings
from sdrsic.runtime.devices import keep_freed_memory, pick_device
from sdrsic.runtime.files import write_json
from sdrsic.runtime.progress import say
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.pretraining import headline_task, pretrain
from sdrsic.workspace.paths import METRICS

BUDGET_MB = 256  # the smaller size's training features fit in it; the larger's are streamed


def ingesting(folder: Path) -> None:
    ingest(folder / "raw", folder)


def tokenizing(folder: Path) -> None:
    tokenize_dataset(folder, folder, VocabularySettings())


def writing_features(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as work:
        extract(generated.TrivialEncoder(), folder / "images.csv", folder / "raw", folder / "features.h5", Path(work))


def reading_features(folder: Path) -> None:
    """Read every training image's features, in random batches of 100."""
    features = Features(folder / "features.h5", list(read_captions(folder / "train.json")), pick_device())
    order = np.random.default_rng(0).permutation(len(features))
    for block in features.blocks(100):
        features[order[block]]


def one_epoch(folder: Path) -> None:
    settings, vocabulary = NicSettings(architecture="nic", epochs=1), read_vocabulary(folder / "vocabulary.json")
    task = CaptionTask.load(settings, vocabulary, folder, folder / "features.h5", 0, pick_device())
    fit(task, settings, Turn(0, "nic"))
    task.captioner.save(folder / "model")


def evaluating(folder: Path) -> None:
    """Caption and score the test split. METEOR is left out, because its slow start would hide the growth."""
    references, captioner = read_captions(folder / "test.json"), Captioner.load(folder / "model", pick_device())
    captions = list(captioner.caption_all(Features(folder / "features.h5", list(references), pick_device())))
    with Scorer(set(STANDARD) - {"meteor"}) as scorer:
        scorer.score(captions, list(references.values()))


def pretraining(folder: Path) -> None:
    """Read the whole corpus and plan a whole epoch, but take only 50 steps, since each needs the same memory."""
    settings = SummarizerSettings(coverage=CoveragePhase(pairs=1280))
    task = headline_task(folder, settings, pick_device())
    epoch = task.batches(settings.batch_size, np.random.default_rng(0))
    task.pairs = sum(map(len, epoch[:40]))
    pretrain(task)


def _measure(phase: Callable[..., None], *arguments: Any) -> dict[str, float]:
    keep_freed_memory()
    start = time.perf_counter()
    phase(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": time.perf_counter() - start, "peak_mb": peak / 2**20}


def measure(phase: Callable[..., None], *arguments: Any) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        figures = pool.submit(_measure, phase, *arguments).result()
    say(f"{phase.__name__}: {rounded(figures)}")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=11_000, help="the smaller size")
    parser.add_argument("--pairs", type=int, default=3_800_000)
    parser.add_argument("--out", type=Path, default=METRICS / "scale.json")
    args = parser.parse_args()
    os.environ["SDRSIC_MEMORY_MB"] = str(BUDGET_MB)

    sizes = {"small": args.images, "large": 10 * args.images}
    phases: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, images in sizes.items():
            measure(generated.write_dataset, Path(scratch, name, "raw"), images)
        for phase in (ingesting, tokenizing, writing_features, reading_features, one_epoch, evaluating):
            phases[phase.__name__] = {name: measure(phase, Path(scratch, name)) for name in sizes}
        measure(generated.write_corpus, Path(scratch, "corpus"), args.pairs)
        corpus = {"pairs": args.pairs} | measure(pretraining, Path(scratch, "corpus"))

    small, large = (sum(phase[name]["seconds"] for phase in phases.values()) for name in sizes)
    for figures in phases.values():
        figures["time_growth"] = figures["large"]["seconds"] / figures["small"]["seconds"]
    about = {"machine": describe_machine(), "images": sizes, "memory_budget_mb": BUDGET_MB}
    write_json(args.out, rounded(about | {"time_growth": large / small, "phases": phases, "pretraining": corpus}))


if __name__ == "__main__":
    main()
