"""Pretraining the summarizer on a headline corpus."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sdrsic.decoding.summarizer import Summarizer, SummarizerSettings
from sdrsic.metrics.rouge import rouge
from sdrsic.models.summarizer import PointerGenerator
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.progress import say
from sdrsic.training.corpus import PUNCTUATION, Corpus, find_corpus, load_corpus, read_pairs
from sdrsic.training.fit import Turn, fit

POOL = 50  # batches' worth of pairs that are sorted by length together
LEAD = 12  # words in the baseline summary: the start of the source


@dataclass
class HeadlineTask:
    summarizer: Summarizer
    corpus: Corpus
    validation: list[tuple[list[str], list[str]]]
    pairs: int | None = None  # per epoch; None for all

    @property
    def model(self) -> PointerGenerator:
        return self.summarizer.model

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Random batches whose sources are of like length, so that attention sees little padding."""
        order = rng.permutation(len(self.corpus.sources))[: self.pairs]
        batches = []
        for pool in np.split(order, range(POOL * size, len(order), POOL * size)):
            by_length = pool[np.argsort(self.corpus.sources.lengths[pool], kind="stable")]
            batches += np.split(by_length, range(size, len(pool), size))
        return [batches[index] for index in rng.permutation(len(batches))]

    def loss(self, rows: np.ndarray) -> Tensor:
        """Eq. 13 of See et al."""
        sides = (
            to_device(side.padded(rows), self.summarizer.device) for side in (self.corpus.sources, self.corpus.targets)
        )
        likelihood, repetition = self.model(*sides)
        return likelihood + self.summarizer.settings.coverage.weight * repetition

    def words(self, rows: np.ndarray) -> float:
        return float(self.corpus.targets.lengths[rows].sum())

    def validate(self) -> dict[str, float]:
        length = self.summarizer.settings.source_length
        summaries = self.summarizer.summarize([source[:length] for source, _ in self.validation])
        scores = rouge(summaries, [target for _, target in self.validation])
        return {f"val_{name}": value for name, value in scores.items()}


def headline_task(folder: Path, settings: SummarizerSettings, device: torch.device) -> HeadlineTask:
    """Read the corpus, and make an untrained summarizer with its vocabulary."""
    files = find_corpus(folder)
    validation = list(islice(read_pairs(files["val"]), settings.validation_pairs))
    say(f"Reading {folder}")
    corpus = load_corpus(files["train"], settings.vocabulary_size, settings.source_length, settings.target_length)
    say(f"{len(corpus.sources):,} pairs, {len(corpus.vocabulary):,} words")
    torch.manual_seed(settings.seed)
    return HeadlineTask(Summarizer(settings, corpus.vocabulary, device), corpus, validation)


def pretrain(task: HeadlineTask, work: Path | None = None) -> tuple[dict[str, float], list[dict[str, float]]]:
    """Fit without coverage, then briefly with it. Returns the final validation scores and the curves."""
    settings = task.summarizer.settings
    history = fit(task, settings, Turn(settings.seed, "summarizer", work and work / "main.pt"))
    curves = history.rows
    if settings.coverage.pairs:
        task.model.use_coverage, task.pairs = True, settings.coverage.pairs
        schedule = settings.model_copy(update={"epochs": 1, "learning_rate": settings.coverage.learning_rate})
        history = fit(task, schedule, Turn(settings.seed + 1, "coverage", work and work / "coverage.pt"))
        curves = [*curves, history.rows[0] | {"epoch": len(curves) + 1}]

    kept = history.rows[history.best_epoch - 1]
    scores = {name.removeprefix("val_"): value for name, value in kept.items() if name.startswith("val_")}
    leads = [[word for word in source if word not in PUNCTUATION][:LEAD] for source, _ in task.validation]
    scores["lead_rouge1"] = rouge(leads, [target for _, target in task.validation])["rouge1"]
    return {name: round(value, 2) for name, value in scores.items()}, curves
