"""Races of each job against its baseline. Each race returns its part of speed.json."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import h5py
import numpy as np
import torch
from pycocoevalcap.cider.cider import Cider as PlainCider
from torch import Tensor

from benchmarks import baselines
from benchmarks.timing import Work, gflop, matrix_products, once, race
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.summarizer import SummarizerSettings
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import extract
from sdrsic.encoders.networks import plain_network
from sdrsic.encoders.weights import EncoderSettings, find_weights
from sdrsic.formats.dataset import read_image_list, write_image_list
from sdrsic.formats.features import Features
from sdrsic.metrics.cider import Cider
from sdrsic.models.base import Schedule
from sdrsic.models.nic import Nic
from sdrsic.runtime.devices import pick_device
from sdrsic.training.fit import Task, make_optimizer, take_steps
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.pretraining import HeadlineTask, headline_task, pretrain

Figures = dict[str, Any]


def contest(key: str, unit: str, rounds: int, product: Work, baseline: Work, work: float | None = None) -> Figures:
    """Race the product against its baseline, and return the speed-up under ``key`` with its ``details``.

    ``work`` is the GFLOP in one unit, for a job in which torch cannot count them.
    """
    seconds = race(key, rounds, {"product": product, "baseline": baseline, "matrix": matrix_products(pick_device())})
    details = compared(unit, rounds, seconds, gflop(product) if work is None else work)
    return {key: seconds["baseline"] / seconds["product"], "details": {key: details}}


def compared(unit: str, rounds: int, seconds: dict[str, float], work: float) -> Figures:
    """Return a race's median times, and the share of the machine's rate of matrix products that sdrsic reaches."""
    return {
        "unit": unit,
        "product_s": seconds["product"],
        "baseline_s": seconds["baseline"],
        "rounds": rounds,
        "matrix_gflops": 1 / seconds["matrix"],
        "share_of_matrix_rate": work * seconds["matrix"] / seconds["product"],
    }


def least_cosine(ours: Any, theirs: Any) -> float:
    """Return the lowest cosine between corresponding rows of two tables of features."""
    first, second = (torch.tensor(np.asarray(rows)).double() for rows in (ours, theirs))
    return torch.cosine_similarity(first, second).min().item()


def steps(task: Task, schedule: Schedule, count: int, optimizer: torch.optim.Optimizer | None = None) -> Work:
    """Return work that takes the next ``count`` steps of training. Its unit is an epoch."""
    batches = task.batches(schedule.batch_size, np.random.default_rng(0))
    upcoming: Iterator[np.ndarray] = cycle(batches)
    chosen = optimizer or make_optimizer(task.model, schedule)
    return once(
        lambda: take_steps(task.model, task.loss, chosen, islice(upcoming, count), schedule.clip_norm),
        count / len(batches),
    )


@dataclass
class SteppedTask(CaptionTask):
    """This baseline trains on every caption, repeats included, padded to the length of the longest."""

    def __post_init__(self) -> None:
        self.padded = self.pairs.captions.padded(np.arange(len(self.pairs)))

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        order = rng.permutation(np.repeat(np.arange(len(self.pairs)), self.pairs.weights.astype(int)))
        return np.split(order, range(size, len(order), size))

    def loss(self, rows: np.ndarray) -> Tensor:
        assert isinstance(self.captioner.decoder, Nic)
        features = self.features[self.pairs.images[rows]]
        captions = torch.from_numpy(self.padded[rows]).to(features.device)
        return baselines.stepped_loss(self.captioner.decoder, features, captions)


def training(key: str, task: CaptionTask, twin: CaptionTask) -> Figures:
    settings, stepped = task.captioner.settings, SteppedTask(**vars(twin))
    baseline = steps(stepped, settings, 3, torch.optim.Adam(stepped.model.parameters(), settings.learning_rate))
    figures = contest(key, "epoch", 15, steps(task, settings, 10), baseline)
    for name, rival in (("product_steps", task), ("baseline_steps", stepped)):
        figures["details"][key][name] = len(rival.batches(settings.batch_size, np.random.default_rng(0)))
    return figures


def guidance(plain: CaptionTask, guided: CaptionTask) -> Figures:
    nic, sdrsic = (steps(task, task.captioner.settings, 5) for task in (plain, guided))
    figures = contest("sdrsic_overhead", "epoch", 32, sdrsic, nic)
    return figures | {"sdrsic_overhead": 1 / figures["sdrsic_overhead"]}


def search(captioner: Captioner, features: Features) -> Figures:
    nic, settings = captioner.decoder, captioner.search_settings
    assert isinstance(nic, Nic)

    def singly() -> list[str]:
        found = (
            baselines.search_one(nic, features[row], settings.beam, settings.max_length) for row in features.blocks(1)
        )
        return [captioner.vocabulary.decode(ids) for ids in found]

    def batched() -> list[str]:
        return list(captioner.caption_all(features))

    same = np.mean(np.array(batched()) == np.array(singly()))
    return contest("beam_speedup", "test split", 9, once(batched), once(singly)) | {"beam_same_captions": float(same)}


def extraction(settings: EncoderSettings, image_list: Path, folder: Path, scratch: Path, count: int = 64) -> Figures:
    listed = list(read_image_list(image_list))
    sample = dict(listed[:: max(len(listed) // count, 1)][:count])
    write_image_list(scratch / "sample.csv", folder, sample)
    encoder = Encoder(settings, pick_device())
    weights = find_weights(settings.weights, settings.revision, settings.architecture)
    network = plain_network(settings.architecture, weights).to(encoder.device)
    paths, fast, plain = [folder / path for path in sample.values()], scratch / "fast.h5", scratch / "plain.h5"

    product = once(
        lambda: extract(encoder, scratch / "sample.csv", folder, fast, Path(mkdtemp(dir=scratch))), len(paths)
    )
    baseline = once(lambda: baselines.extract_singly(network, paths, encoder.size, plain), len(paths))
    figures = contest("extract_speedup", "image", 7, product, baseline)
    with h5py.File(fast) as ours, h5py.File(plain) as theirs:
        cosine = least_cosine(ours["features"], theirs["features"])
    return figures | {"extract_min_cosine": cosine, "extract_precision": encoder.about["precision"]}


def cider(captions: list[str], references: list[list[str]]) -> Figures:
    cached, truth, guess = Cider(references), dict(enumerate(references)), {i: [c] for i, c in enumerate(captions)}

    def plain() -> float:
        return 100 * float(PlainCider().compute_score(truth, guess)[0])

    figures = contest("cider_speedup", "validation split", 15, once(lambda: cached.score(captions)), once(plain), 0)
    return figures | {"cider_difference": abs(cached.score(captions) - plain())}


class DenseTask(HeadlineTask):
    def loss(self, rows: np.ndarray) -> Tensor:
        sides = self.corpus.sources, self.corpus.targets
        sources, targets = (torch.as_tensor(side.padded(rows), device=self.summarizer.device) for side in sides)
        return baselines.dense_summarizer_loss(self.model, sources, targets)


def summarizer(corpus: Path, settings: SummarizerSettings) -> Figures:
    fast = headline_task(corpus, settings, pick_device())
    dense = DenseTask(**vars(headline_task(corpus, settings.model_copy(update={"cutoffs": []}), pick_device())))
    product, baseline = (once(steps(task, settings, 4), 4 * settings.batch_size) for task in (fast, dense))
    figures = contest("summarizer_speedup", "pair", 9, product, baseline)
    return figures | {"summarizer_words": len(fast.corpus.vocabulary)}


def full_softmax_rouge(corpus: Path, settings: SummarizerSettings) -> float:
    """Return the ROUGE-1 of a summarizer with a full softmax, which is pretrained as the product's is.

    It is trained through the sparse loss, which the tests hold equal to the dense one and which takes a third of the
    time.
    """
    return pretrain(headline_task(corpus, settings.model_copy(update={"cutoffs": []}), pick_device()))["rouge1"]


def start_up() -> Figures:
    """Time `sdrsic --help`, and `dvc repro` in a workspace that is up to date."""
    tools = Path(sys.executable).parent
    rivals = {
        "help_s": once(lambda: subprocess.run([tools / "sdrsic", "--help"], check=True, capture_output=True)),
        "idle_repro_s": once(lambda: subprocess.run([tools / "dvc", "repro"], check=True, capture_output=True)),
    }
    return dict(race("start-up", 7, rivals))
