"""In the style of BoW+CNN: a linear map from features to bags of words, matched by cosine."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from sdrsic.captioners.retrieval.interface import Mapped, MappedSettings, Pool


class Bow(Mapped):
    Settings = MappedSettings

    def __init__(self, settings: MappedSettings, features: int, pool: Pool) -> None:
        super().__init__(settings, features, pool, len(pool.vocabulary))
        words = pool.words
        rows = np.repeat(np.arange(len(words)), words.lengths)
        counts = csr_array((np.ones(len(rows)), (rows, words.values)), (len(words), len(pool.vocabulary)))
        rarity = np.log((1 + len(words)) / (1 + (counts > 0).sum(0))) + 1
        weighted = counts.multiply(rarity)
        self.bags = weighted.multiply(weighted.power(2).sum(1)[:, None] ** -0.5).tocsr().astype(np.float32)  # (P, V)

    def loss(self, features: Tensor, images: np.ndarray) -> Tensor:
        rows, captions = self._pairs(images)
        bags = torch.as_tensor(self.bags[captions.cpu().numpy()].toarray(), device=features.device)
        return 1 - (self.place(features).index_select(0, rows) * bags).sum(1).mean()

    def retrieve(self, features: Tensor) -> tuple[Tensor, Tensor]:
        cosines, captions = torch.as_tensor(self.bags @ self.place(features).T.cpu().numpy()).max(0)
        return captions, cosines


RETRIEVER = Bow
