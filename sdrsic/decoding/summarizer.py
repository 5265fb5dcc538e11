"""A pointer-generator with its vocabulary: words in, summaries out, saved as a folder."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, field_validator
from safetensors.torch import load_file, save

from sdrsic.decoding.search import Step, beam_search
from sdrsic.decoding.speedups import accelerated
from sdrsic.formats.vocabulary import SPECIALS, UNKNOWN, Ragged, Vocabulary
from sdrsic.models.base import Schedule
from sdrsic.models.layers import State
from sdrsic.models.summarizer import PointerGenerator
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.files import read_versioned, write_bytes, write_json
from sdrsic.runtime.params import Settings
from sdrsic.runtime.progress import progress

FORMAT = 1
ABOUT, WEIGHTS = "summarizer.json", "weights.safetensors"
BATCH = 64  # texts decoded at once; each holds a distribution over the whole vocabulary


class CoveragePhase(Settings):
    """These settings are for the last, short phase of pretraining, which adds the coverage mechanism and its loss."""

    pairs: int = Field(default=40_000, ge=0)
    weight: float = Field(default=1.0, ge=0)
    learning_rate: float = Field(default=3e-4, gt=0, le=1)


class SummarizerSettings(Schedule):
    vocabulary_size: int = Field(default=50_000, gt=len(SPECIALS))
    cutoffs: list[Annotated[int, Field(gt=len(SPECIALS))]] = [2_000, 10_000]
    embedding: int = Field(default=128, ge=1)
    hidden: int = Field(default=128, ge=1)
    source_length: int = Field(default=55, ge=1)
    target_length: int = Field(default=25, ge=1)
    validation_pairs: int = Field(default=2_500, ge=1)
    coverage: CoveragePhase = CoveragePhase()
    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: int = Field(default=1, ge=1)
    batch_size: int = Field(default=128, ge=1)
    learning_rate: float = Field(default=3e-3, gt=0, le=1)
    clip_norm: float = Field(default=2.0, gt=0)

    @field_validator("cutoffs")
    @classmethod
    def _increasing(cls, cutoffs: list[int]) -> list[int]:
        if cutoffs != sorted(set(cutoffs)):
            raise ValueError("it should be increasing")
        return cutoffs


class Summarizer:
    """This summarizes tokenized texts with a pointer-generator network."""

    def __init__(self, settings: SummarizerSettings, vocabulary: Vocabulary, device: torch.device) -> None:
        self.settings, self.vocabulary, self.device = settings, vocabulary, device
        network = PointerGenerator(len(vocabulary), settings.embedding, settings.hidden, settings.cutoffs)
        self.model = accelerated(network, device)

    @staticmethod
    def batches(texts: Sequence[Sequence[str]], extended: Vocabulary) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of texts of similar length, as their places and their padded ids. No text is cut."""
        ids = Ragged.of([extended.encode(text) for text in texts])
        ids.values[ids.values < UNKNOWN] = UNKNOWN  # a text may spell out "<pad>" or "<end>"
        for rows in np.split(np.argsort(ids.lengths, kind="stable"), range(BATCH, len(texts), BATCH)):
            yield rows, ids.padded(rows)

    def steps(self, sources: np.ndarray) -> tuple[Step, State]:
        """Return what a search starts from. The state's first tensor says which source each hypothesis summarizes."""
        memory = self.model.encode(to_device(sources, self.device))
        return partial(self.model.step, memory), self.model.begin(memory)

    @torch.no_grad()
    def summarize(self, texts: Sequence[Sequence[str]]) -> list[list[str]]:
        """Return each text's greedy summary."""
        extended = self.vocabulary.extended(chain.from_iterable(texts))
        summaries: list[list[str]] = [[] for _ in texts]
        with progress("Summarizing", len(texts)) as advance:
            for rows, sources in self.batches(texts, extended):
                found = beam_search(*self.steps(sources), beam=1, max_length=self.settings.target_length)
                for row, (ids, _) in zip(rows, found, strict=True):
                    summaries[row] = [extended.words[index] for index in ids]
                advance(len(rows))
        return summaries

    def save(self, folder: Path) -> None:
        write_bytes(
            folder / WEIGHTS, save({name: value.cpu().clone() for name, value in self.model.state_dict().items()})
        )
        about = {"format": FORMAT, "settings": self.settings.model_dump(), "vocabulary": self.vocabulary.words}
        write_json(folder / ABOUT, about)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        path = folder / ABOUT
        about = read_versioned(path, FORMAT)
        settings = SummarizerSettings.parse(about["settings"], "settings", path)
        summarizer = cls(settings, Vocabulary(about["vocabulary"]), device)
        summarizer.model.load_state_dict(load_file(folder / WEIGHTS))
        summarizer.model.use_coverage = settings.coverage.pairs > 0
        summarizer.model.eval()
        return summarizer


def corpus_vocabulary(folder: Path) -> Vocabulary:
    """Return a saved summarizer's words, commonest first."""
    return Vocabulary(read_versioned(folder / ABOUT, FORMAT)["vocabulary"])
