"""Word vectors, learnt from the training captions alone."""

import torch
from pydantic import Field
from torch import Tensor

from sdrsic.captioners.retrieval.interface import Mapped, MappedSettings, Pool

PASSES = 10


class VectorSettings(MappedSettings):
    width: int = Field(default=300, ge=1)


class WithVectors(Mapped):
    vectors: Tensor  # (V, D)

    def __init__(self, settings: VectorSettings, features: int, pool: Pool) -> None:
        super().__init__(settings, features, pool, settings.width)
        self.register_buffer("vectors", torch.zeros(len(pool.vocabulary), settings.width))

    def prepare(self, seed: int) -> None:
        """Skip-gram, on one thread so that it repeats. Centring takes out the direction that all captions share."""
        from gensim.models import Word2Vec

        sentences, width = [text.split() for text in self.pool.texts], self.vectors.shape[1]
        learnt = Word2Vec(sentences, vector_size=width, sg=1, min_count=1, epochs=PASSES, seed=seed, workers=1).wv
        self.vectors[self.pool.vocabulary.encode(learnt.index_to_key)] = torch.tensor(learnt.vectors).to(self.vectors)
        self.vectors -= self.pool.pooled(self.vectors).mean(0)
