"""Self-critical training (Rennie et al. 2017): a trained decoder learns from the CIDEr of its own samples.

A sample's baseline is the mean reward of its image's other samples (Luo 2020). Two things guard aadvantagest broken
endings: the end token counts as a word of the n-grams, and a caption that stops in mid-phrase earns nothing.
"""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sdrsic.decoding.captioner import words_only
from sdrsic.decoding.search import sample
from sdrsic.formats.vocabulary import END, PAD
from sdrsic.metrics.cider import Rarity, Texts, mean_cider
from sdrsic.metrics.diagnostics import EndingChecker
from sdrsic.models.base import Count, Rate, Schedule
from sdrsic.models.layers import unpadded
from sdrsic.runtime.progress import say
from sdrsic.runtime.torchrun import from_first
from sdrsic.training.fit import History, Turn, fit, row_of
from sdrsic.training.likelihood import CaptionTask, preceding


class TuningSettings(Schedule):
    epochs: Count = 3
    batch_size: Count = 32  # images
    learning_rate: Rate = 1e-4
    samples: int = Field(default=5, ge=2)  # of each image


class SelfCriticalTask:
    """This task rewards a decoder's own samples.

    An example is a group of image-caption pairs, which weighs as much as its captions do together. By default, a group
    holds one image's pairs.
    """

    def __init__(self, base: CaptionTask, samples: int, groups: np.ndarray | None = None) -> None:
        pairs, self.base, self.samples = base.pairs, base, samples
        self.groups = pairs.images if groups is None else groups  # (P,)
        self.rarity = Rarity.of(Texts(pairs.captions.padded(), pairs.images))
        self.weights, self.endings = np.bincount(self.groups, pairs.weights), EndingChecker(pairs.texts)
        self.captioner = base.captioner.searching(base.captioner.settings.selecting())

    @property
    def model(self) -> nn.Module:
        return self.base.captioner.decoder

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        groups = rng.permutation(np.flatnonzero(self.weights))
        return np.array_split(groups, -(-len(groups) // size))

    def embed(self, groups: np.ndarray) -> tuple[Tensor, Tensor | float]:
        """Return the decoder's embedding of each group, and the sum of any other loss that the groups have."""
        return self.base.captioner.decoder.embed(self.base.view()[groups]), 0

    def rewards(self, captions: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return the reward (N,) of each padded caption (N, T), which includes its END."""
        pairs = self.base.pairs
        own = np.flatnonzero(np.isin(self.groups, groups))
        references = Texts(pairs.captions.padded(own), self.groups[own])
        scores = mean_cider(Texts(captions, groups), references, pairs.weights[own], self.rarity)
        return scores * np.array([self._is_whole(ids) for ids in captions.tolist()])

    def _is_whole(self, ids: list[int]) -> bool:
        return END in ids and not self.endings.is_broken(self.base.captioner.vocabulary.decode(ids[: ids.index(END)]))

    def loss(self, rows: np.ndarray) -> Tensor:
        """Draw samples for these groups, and return their cross-entropy weighted by how far each beats the others.

        The samples come from exactly the distribution that is differentiated, with no dropout and the same words ruled
        out. Otherwise the decoder learns to make bad samples unlikely only where it is trained, and falls apart.
        """
        captioner, device = self.captioner, self.base.features.device
        decoder = captioner.decoder.train()
        images, extra_loss = self.embed(rows)
        for module in decoder.modules():
            module.training = isinstance(module, nn.RNNBase)  # cuDNN has no backward pass otherwise
        draws = torch.rand(len(rows), self.samples, captioner.search_settings.max_length).to(device)
        with torch.no_grad():
            captions = sample(*captioner.steps(images), draws)[0].cpu().numpy()

        rewards = self.rewards(captions, rows.repeat(self.samples)).reshape(len(rows), -1)
        advantages = (rewards - rewards.mean(1, keepdims=True)) * self.weights[rows, None] / (self.samples - 1)
        (owners, steps), send = np.nonzero(captions != PAD), self.base.send
        words = send(preceding(captions))
        logits = decoder(images.repeat_interleave(self.samples, 0), words)
        logits = words_only(logits.clone(), unpadded(words, words), captioner.vocabulary.sources)
        losses = F.cross_entropy(logits, send(captions[owners, steps]), reduction="none")
        return (losses @ send(advantages.flatten()[owners].astype(np.float32)) + extra_loss) / self.words(rows)

    def words(self, rows: np.ndarray) -> float:
        return float(self.weights[rows].sum())

    def validate(self) -> dict[str, float]:
        return self.base.validate()


def tune(settings: TuningSettings, task: SelfCriticalTask, turn: Turn) -> History:
    """Fine-tune a decoder. The untuned weights count as epoch 0, and are kept unless an epoch beats them."""
    decoder, scores = task.model.eval(), from_first(task.validate)
    untuned, before = copy.deepcopy(decoder.state_dict()), scores["val_cider"]
    history = fit(task, settings, turn.phase("tuning"))
    if history.best_score <= before:
        say(f"{turn.label}: tuning did not raise val_cider above {before:.1f}, so the untuned weights are kept")
        decoder.load_state_dict(untuned)
        history.best_epoch = 0
    history.rows.insert(0, row_of(0, 0, scores, 0))
    return history
