"""Fitting a retrieval model, and choosing on validation as for the decoders."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sdrsic.decoding.captioner import Captioner
from sdrsic.models.retrieval import LinearRetriever, Nearest, NearestSettings, VectorRetriever
from sdrsic.training.fit import History, Turn, fit
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.run import Method

PASSES = 10  # of word2vec


@dataclass
class RetrievalTask:
    """Its examples are the training images."""

    base: CaptionTask
    model: LinearRetriever

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        return np.array_split(rng.permutation(len(self.base.features)), -(-len(self.base.features) // size))

    def loss(self, rows: np.ndarray) -> Tensor:
        return self.model.loss(self.base.features[rows], rows.tolist())

    def words(self, rows: np.ndarray) -> float:
        return len(rows)

    def validate(self) -> dict[str, float]:
        return self.base.validate()


class Retrieval(Method):
    def fit(self, task: CaptionTask, turn: Turn) -> History:
        return fit_retriever(task, turn)


def fit_retriever(task: CaptionTask, turn: Turn) -> History:
    settings, network = task.captioner.settings, task.captioner.network
    if isinstance(network, Nearest) and isinstance(settings, NearestSettings):
        return _choose_neighbours(task, network, settings.neighbours, turn)
    if isinstance(network, VectorRetriever):
        network.set_vectors(_word_vectors(task.captioner, network, turn.seed))
    assert isinstance(network, LinearRetriever)
    return fit(RetrievalTask(task, network), settings, turn)


def _choose_neighbours(task: CaptionTask, nearest: Nearest, counts: list[int], turn: Turn) -> History:
    """Choose the best count on validation. The history has a row for each count, in place of each epoch."""
    rows: list[dict[str, float]] = []
    for count in sorted({min(count, len(task.features)) for count in counts}):
        nearest.count.fill_(count)
        rows.append({"neighbours": count, "val_cider": float(f"{task.validate()['val_cider']:.5g}")})
        turn.record(rows[-1])
    nearest.count.fill_(max(rows, key=lambda row: row["val_cider"])["neighbours"])
    return History(rows)


def _word_vectors(captioner: Captioner, network: VectorRetriever, seed: int) -> Tensor:
    """Fit skip-gram vectors on the training captions alone, on one thread so that it repeats."""
    from gensim.models import Word2Vec

    sentences = [captioner.vocabulary.decode(words).split() for words in network.captions]
    vectors = torch.zeros_like(network.vectors)
    learnt = Word2Vec(
        sentences, vector_size=vectors.shape[1], sg=1, min_count=1, epochs=PASSES, seed=seed, workers=1
    ).wv
    vectors[captioner.vocabulary.encode(learnt.index_to_key)] = torch.tensor(learnt.vectors).to(vectors)
    return vectors
