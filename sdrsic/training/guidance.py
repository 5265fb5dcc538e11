"""The loss of SD-RSIC's Eq. 5 mixes any decoder's word probabilities with those of the image's summary."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sdrsic.decoding.speedups import accelerated
from sdrsic.decoding.summarizer import corpus_vocabulary
from sdrsic.formats.dataset import read_captions
from sdrsic.formats.vocabulary import PAD, UNKNOWN, Vocabulary
from sdrsic.models.layers import WordLSTM, unpadded
from sdrsic.runtime.devices import to_device
from sdrsic.runtime.files import write_csv, write_json
from sdrsic.runtime.params import Settings
from sdrsic.training.fit import History, Turn, fit
from sdrsic.training.likelihood import Batch, CaptionTask, Pairs
from sdrsic.training.run import Job, Method
from sdrsic.training.summaries import Summaries, random_references

SUPPLIED = 0.1  # the part of the mixture above which a word counts as guided


class GuidanceSettings(Settings):
    source: Literal["summary", "reference"] = "summary"  # or a random one of the image's captions
    mix: Literal["probabilities", "logits"] = "probabilities"  # as in the paper, or as in its authors' code
    warmup_epochs: int = Field(default=2, ge=0)  # of step 1 alone, before Eq. 5
    fixed_alpha: float | None = Field(default=None, gt=0, le=1)  # replaces the adaptive weighting LSTM
    common_vocabulary: int = Field(default=0, ge=0)  # fill the vocabulary to this size with the corpus's words


def common_vocabulary(captions: Vocabulary, corpus: Vocabulary, size: int) -> Vocabulary:
    """Return all the caption words, then the corpus's commonest up to ``size``."""
    return Vocabulary(captions.extended(corpus.words).words[: max(size, len(captions))])


class GuidedLikelihood(nn.Module):
    """This computes Eq. 5. It serves only in training, since validation and test images have no summary."""

    def __init__(
        self, settings: GuidanceSettings, summaries: Summaries, pairs: Pairs, vocabulary: Vocabulary, width: int
    ) -> None:
        super().__init__()
        self.settings, self.summaries, self.pairs = settings, summaries, pairs
        self.ids = np.array(vocabulary.encode(summaries.words))
        self.weighting = WordLSTM(width, 1) if settings.fixed_alpha is None else None

    def alpha(self, batch: Batch) -> Tensor:
        """Return the sigmoid (N,) of a one-unit LSTM that reads the image at every step. It is 0.27 to 0.73."""
        if self.weighting is None:
            return torch.full_like(batch.weights, self.settings.fixed_alpha or 0)
        table = F.pad(batch.images[:, : self.weighting.input_size], (0, 0, 1, 0))  # row 0 stands for padding
        rows = torch.arange(1, len(table), device=table.device)[:, None] * (batch.words != PAD)
        return unpadded(self.weighting.read(table, rows)[0], batch.words)[:, 0].sigmoid()

    def terms(self, batch: Batch, alpha: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logs of Eq. 5's two terms at the target words. The summary's may be minus infinity."""
        summary = self.summaries.target_probs[self.pairs.captions.starts[batch.pairs] + batch.steps]
        decoder = alpha.log() - F.cross_entropy(batch.logits, batch.targets, reduction="none")
        return decoder, (1 - alpha).log() + to_device(summary, alpha.device).log()

    def forward(self, batch: Batch) -> Tensor:
        alpha = self.alpha(batch)
        if self.settings.mix == "probabilities":
            return torch.logaddexp(*self.terms(batch, alpha))

        longest = self.summaries.top_words.shape[1]
        where = self.pairs.images[batch.pairs], np.minimum(batch.steps, longest - 1)
        words = self.ids[self.summaries.top_words[where]]  # (N, TOP)
        probs = self.summaries.top_probs[where] * (words != UNKNOWN) * (batch.steps < longest)[:, None]
        weight, device = alpha[:, None], alpha.device
        scores = (weight * batch.logits).scatter_add(
            1, to_device(words, device), (1 - weight) * to_device(probs, device)
        )
        return -F.cross_entropy(scores, batch.targets, reduction="none")


def warm_up(task: CaptionTask, epochs: int, turn: Turn) -> History:
    """Give Eq. 5 a decoder that can already caption.

    Where the summary is sure of a word and the decoder is not, Eq. 5 passes the decoder almost no gradient. From
    random weights it therefore never learns those words, yet it must write them alone at test time.
    """
    if not epochs:
        return History()
    return fit(task, task.captioner.settings.model_copy(update={"epochs": epochs}), turn.phase("warm-up"))


def guide(task: CaptionTask, settings: GuidanceSettings, summaries: Summaries) -> GuidedLikelihood:
    """Make Eq. 5 the task's objective."""
    captioner = task.captioner
    guided = GuidedLikelihood(settings, summaries, task.pairs, captioner.vocabulary, captioner.decoder.image_width)
    task.objective = accelerated(guided, task.features.device)
    return guided


@torch.no_grad()
def measure_guidance(task: CaptionTask, guided: GuidedLikelihood) -> tuple[dict[str, float], list[dict[str, float]]]:
    """Measure how much the summaries bear on Eq. 5 over the training words, overall and step by step.

    Where the summary gives the target no probability, the decoder's gradient is NIC's. So this reports the
    percentage of target words for which the summary supplies over a tenth of the mixture, beside the mean alpha.
    """
    sums = np.zeros((3, task.pairs.captions.lengths.max()))
    for rows in task.batches(task.captioner.settings.batch_size, np.random.default_rng(0)):
        batch = task.read(rows)
        alpha = guided.alpha(batch)
        decoder, summary = guided.terms(batch, alpha)
        values = torch.stack([torch.ones_like(alpha), alpha, (summary - decoder).sigmoid() > SUPPLIED]) * batch.weights
        np.add.at(sums.T, batch.steps, values.T.cpu().numpy())

    def means(words: float, alpha: float, supplied: float) -> dict[str, float]:
        return {"alpha": round(float(alpha / words), 4), "guided_words": round(float(100 * supplied / words), 2)}

    return means(*sums.sum(1)), [{"step": step} | means(*column) for step, column in enumerate(sums.T, 1)]


class Guided(Method):
    """SD-RSIC warms up on the likelihood, and then trains on Eq. 5. The epochs of both count as the run's."""

    def __init__(self, job: Job, summaries: Path, summarizer: Path, figures: Path) -> None:
        """``figures`` is the JSON file for how much the summaries guided. A CSV file beside it has each step's."""
        super().__init__(job)
        self.settings = GuidanceSettings.parse(job.settings["guidance"], f"{self.block}.guidance")
        self.summaries, self.figures = summaries, figures
        corpus = corpus_vocabulary(summarizer)
        self.vocabulary = common_vocabulary(self.vocabulary, corpus, self.settings.common_vocabulary)
        self.reads = sorted([*summaries.iterdir(), *summarizer.iterdir()])
        self.own_settings = self.settings.model_dump()

    def fit(self, task: CaptionTask, turn: Turn) -> History:
        warming = warm_up(task, self.settings.warmup_epochs, turn)
        if self.settings.source == "summary":
            summaries = Summaries.load(self.summaries)
        else:
            summaries = random_references(read_captions(self.job.tokens / "train.json"), turn.seed)
        guided, history = guide(task, self.settings, summaries), super().fit(task, turn)
        if not turn.member:  # an ensemble's figures are its first member's, and all are from before any tuning
            self.measured = measure_guidance(task, guided)
        return warming.then(history)

    def finish(self, folder: Path) -> None:
        overall, by_step = self.measured
        write_json(self.figures, overall)
        write_csv(self.figures.with_suffix(".csv"), by_step)
