"""Self-critical training (Rennie et al. 2017): a trained decoder learns from the CIDEr of its own samples.

A sample's baseline is the mean reward of its image's other samples (Luo 2020). Two things guard against broken
endings: the end token counts as a word of the n-grams, and a caption that stops in mid-phrase earns nothing.
"""

import copy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sdrsic.formats.vocabulary import END, PAD
from sdrsic.metrics.cider import Rarity, Texts, mean_cider
from sdrsic.metrics.diagnostics import EndingChecker
from sdrsic.runtime.progress import say
from sdrsic.sequence.fit import History, Schedule, fit
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.parallel import from_first
from sdrsic.sequence.sampling import sample
from sdrsic.training.task import CaptionTask, as_texts


class TuningSettings(Schedule):
    epochs: int = Field(default=3, ge=1)
    batch_size: int = Field(default=32, ge=1)  # images
    learning_rate: float = Field(default=1e-4, gt=0, le=1)
    samples: int = Field(default=5, ge=2)  # of each image


@dataclass
class CriticalTask:
    """Its examples are the training images, each weighted as its captions are together."""

    base: CaptionTask
    samples: int
    rarity: Rarity = field(init=False)

    def __post_init__(self) -> None:
        self.rarity = Rarity.of(as_texts(self.base.pairs))
        self.weights = np.bincount(self.base.pairs.images, self.base.pairs.weights)
        self.endings = EndingChecker(self.base.pairs.texts)

    @property
    def model(self) -> nn.Module:
        return self.base.captioner.decoder

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        images = rng.permutation(np.flatnonzero(self.weights))
        return np.array_split(images, -(-len(images) // size))

    def rewards(self, captions: np.ndarray, images: np.ndarray) -> np.ndarray:
        """(N,): of padded captions (N, T) with their END."""
        pairs = self.base.pairs
        own = np.flatnonzero(np.isin(pairs.images, images))
        references = Texts(pairs.captions.padded(own), pairs.images[own])
        scores = mean_cider(Texts(captions, images), references, pairs.weights[own], self.rarity)
        return scores * np.array([self._is_whole(ids) for ids in captions.tolist()])

    def _is_whole(self, ids: list[int]) -> bool:
        return END in ids and not self.endings.is_broken(self.base.captioner.vocabulary.decode(ids[: ids.index(END)]))

    def loss(self, rows: np.ndarray) -> Tensor:
        """Samples are drawn from the very distribution that is differentiated: the same dropout, the same words.

        Otherwise the decoder learns to make bad samples unlikely only where it is trained, and falls apart.
        """
        captioner, device = self.base.captioner, self.base.features.device
        decoder = captioner.decoder.train()
        images = decoder.embed(self.base.view()[rows])
        for module in decoder.modules():
            module.training = isinstance(module, nn.RNNBase)  # cuDNN has no backward pass otherwise
        draws = torch.rand(len(rows), self.samples, captioner.settings.max_length).to(device)
        with torch.no_grad():
            captions = sample(*captioner.steps(images), draws)[0].cpu().numpy()

        rewards = self.rewards(captions, rows.repeat(self.samples)).reshape(len(rows), -1)
        gains = (rewards - rewards.mean(1, keepdims=True)) * self.weights[rows, None] / (self.samples - 1)
        packing = Packing((captions != PAD).sum(1), device)
        logits = decoder(images.repeat_interleave(self.samples, 0), captions, packing)
        logits = captioner.words_only(logits.clone(), packing.send(packing.step == 0))
        surprise = F.cross_entropy(logits, packing.send(captions[packing.sequence, packing.step]), reduction="none")
        return surprise @ packing.send(gains.flatten()[packing.sequence].astype(np.float32)) / self.words(rows)

    def words(self, rows: np.ndarray) -> float:
        return float(self.weights[rows].sum())

    def validate(self) -> dict[str, float]:
        return self.base.validate()


def tune(settings: TuningSettings, task: CaptionTask, seed: int, label: str, checkpoint: Path | None = None) -> History:
    """The untuned weights are epoch 0, and are kept unless an epoch beats them on validation."""
    decoder = task.captioner.decoder.eval()
    untuned, before = copy.deepcopy(decoder.state_dict()), from_first(task.validate)["val_cider"]
    history = fit(CriticalTask(task, settings.samples), settings, seed, f"{label}, tuning", checkpoint)
    if history.best_score <= before:
        say(f"{label}: tuning did not raise val_cider above {before:.1f}, so the untuned weights are kept")
        decoder.load_state_dict(untuned)
        history.best_epoch = 0
    history.rows.insert(0, {"epoch": 0, "loss": 0, "val_cider": float(f"{before:.5g}"), "learning_rate": 0})
    return history
