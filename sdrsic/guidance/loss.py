"""Eq. 5 of SD-RSIC: a loss that mixes any decoder's word probabilities with those of the image's summary."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sdrsic.formats.vocabulary import UNKNOWN, Vocabulary
from sdrsic.guidance.summaries import Summaries
from sdrsic.runtime.params import Settings
from sdrsic.sequence.fit import fit
from sdrsic.sequence.lstm import run_lstm
from sdrsic.training.pairs import Pairs
from sdrsic.training.task import Batch, CaptionTask

SUPPLIED = 0.1  # the part of the mixture above which a word counts as guided


class GuidanceSettings(Settings):
    source: Literal["summary", "reference"] = "summary"  # or a random one of the image's captions
    mix: Literal["probabilities", "logits"] = "probabilities"  # as in the paper, or as in its authors' code
    warmup_epochs: int = Field(default=2, ge=0)  # of step 1 alone, before Eq. 5
    fixed_alpha: float | None = Field(default=None, gt=0, le=1)  # replaces the adaptive weighting LSTM
    common_vocabulary: int = Field(default=0, ge=0)  # fill the vocabulary to this size with the corpus's words


def common_vocabulary(captions: Vocabulary, corpus: Vocabulary, size: int) -> Vocabulary:
    """All the caption words, then the corpus's commonest up to ``size``."""
    return Vocabulary(captions.extended(corpus.words).words[: max(size, len(captions))])


class GuidedLikelihood(nn.Module):
    """Used in training only: validation and test images have no summary, so the decoder captions them alone."""

    def __init__(
        self, settings: GuidanceSettings, summaries: Summaries, pairs: Pairs, vocabulary: Vocabulary, width: int
    ) -> None:
        super().__init__()
        self.settings, self.summaries, self.pairs = settings, summaries, pairs
        self.ids = np.array(vocabulary.encode(summaries.words))
        self.weighting = nn.LSTM(width, 1) if settings.fixed_alpha is None else None

    def alpha(self, batch: Batch) -> Tensor:
        """(N,): the sigmoid of a one-unit LSTM that reads the image embedding at every step; within 0.27 to 0.73."""
        if self.weighting is None:
            return torch.full_like(batch.weights, self.settings.fixed_alpha or 0)
        packing, images = batch.packing, batch.images[:, : self.weighting.input_size]
        return run_lstm(self.weighting, images, packing.send(packing.sequence), packing)[0][:, 0].sigmoid()

    def terms(self, batch: Batch, alpha: Tensor) -> tuple[Tensor, Tensor]:
        """The logs of Eq. 5's two terms at the target words. The summary's may be minus infinity."""
        packing = batch.packing
        tokens = self.pairs.captions.starts[batch.pairs[packing.sequence]] + packing.step
        decoder = alpha.log() - F.cross_entropy(batch.logits, batch.targets, reduction="none")
        return decoder, (1 - alpha).log() + packing.send(self.summaries.target_probs[tokens]).log()

    def forward(self, batch: Batch) -> Tensor:
        alpha = self.alpha(batch)
        if self.settings.mix == "probabilities":
            return torch.logaddexp(*self.terms(batch, alpha))

        packing, steps = batch.packing, self.summaries.top_words.shape[1]
        where = self.pairs.images[batch.pairs[packing.sequence]], np.minimum(packing.step, steps - 1)
        words = self.ids[self.summaries.top_words[where]]  # (N, TOP)
        probs = self.summaries.top_probs[where] * (words != UNKNOWN) * (packing.step < steps)[:, None]
        weight = alpha[:, None]
        scores = (weight * batch.logits).scatter_add(1, packing.send(words), (1 - weight) * packing.send(probs))
        return -F.cross_entropy(scores, batch.targets, reduction="none")


def warm_up(task: CaptionTask, epochs: int, seed: int, checkpoint: Path | None = None) -> None:
    """Give Eq. 5 a decoder that can already caption.

    Where the summary is sure of a word and the decoder is not, Eq. 5 passes the decoder almost no gradient. From
    random weights it therefore never learns those words, yet it must write them alone at test time.
    """
    if epochs:
        fit(task, task.captioner.settings.model_copy(update={"epochs": epochs}), seed, "warm-up", checkpoint)


def guide(task: CaptionTask, settings: GuidanceSettings, summaries: Summaries) -> GuidedLikelihood:
    """Make Eq. 5 the task's objective."""
    captioner = task.captioner
    guided = GuidedLikelihood(settings, summaries, task.pairs, captioner.vocabulary, captioner.decoder.image_width)
    task.objective = guided.to(task.features.device)
    return guided


@torch.no_grad()
def measure_guidance(task: CaptionTask, guided: GuidedLikelihood) -> tuple[dict[str, float], list[dict[str, float]]]:
    """How much the summaries bear on Eq. 5 over the training words, overall and step by step.

    Where the summary gives the target no probability, the decoder's gradient is NIC's. So this reports the
    percentage of target words for which the summary supplies over a tenth of the mixture, beside the mean alpha.
    """
    sums = np.zeros((3, task.pairs.captions.lengths.max()))
    for rows in task.batches(task.captioner.settings.batch_size, np.random.default_rng(0)):
        batch = task.read(rows)
        alpha = guided.alpha(batch)
        decoder, summary = guided.terms(batch, alpha)
        values = torch.stack([torch.ones_like(alpha), alpha, (summary - decoder).sigmoid() > SUPPLIED]) * batch.weights
        np.add.at(sums.T, batch.packing.step, values.T.cpu().numpy())

    def means(words: float, alpha: float, supplied: float) -> dict[str, float]:
        return {"alpha": round(float(alpha / words), 4), "guided_words": round(float(100 * supplied / words), 2)}

    return means(*sums.sum(1)), [{"step": step} | means(*column) for step, column in enumerate(sums.T, 1)]
