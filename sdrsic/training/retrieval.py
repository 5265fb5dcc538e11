"""Fitting a retrieval model, and choosing on validation as for the decoders."""

import numpy as np
import torch
from torch import Tensor

from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.heads.base import Exercise
from sdrsic.models.retrieval import LinearRetriever, Nearest, NearestSettings, VectorRetriever
from sdrsic.training.fit import History, Turn, fit
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.run import Method

PASSES = 10  # word2vec reads the captions this many times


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
    return fit(exercise_of(task, network), settings, turn)


def exercise_of(task: CaptionTask, network: LinearRetriever) -> Exercise:
    """Return a linear retriever's loss over the training images, in the form that the fit loop takes."""

    def loss(images: np.ndarray) -> Tensor:
        return network.loss(task.features[images], images.tolist())

    return Exercise(network, len(task.features), loss, task.validate)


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
