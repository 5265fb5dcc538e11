"""The consensus caption of the nearest training images (Devlin et al. 2015). It has no weights to learn."""

from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from scipy.sparse import csr_array, hstack
from torch import Tensor

from sdrsic.captioners.interface import ModelSettings
from sdrsic.captioners.retrieval.interface import Pool, Retriever
from sdrsic.formats.vocabulary import Vocabulary

ORDERS = 4


class NearestSettings(ModelSettings):
    neighbours: list[Annotated[int, Field(ge=1, le=1000)]] = Field(default=[1, 3, 5, 10, 15, 25, 50], min_length=1)


class Nearest(Retriever):
    Settings = NearestSettings
    images: Tensor  # (training images, F) unit rows, in half precision
    count: Tensor  # how many neighbours: the one of the settings' that validation chose

    def __init__(self, settings: NearestSettings, features: int, pool: Pool) -> None:
        super().__init__(settings, features, pool)
        self.register_buffer("images", torch.zeros(len(pool.captions), features, dtype=torch.float16))
        self.register_buffer("count", torch.tensor(1))
        self.grams = hstack([gram_weights(pool, order) for order in range(1, ORDERS + 1)]).tocsr()

    def place(self, features: Tensor) -> Tensor:
        return F.normalize(self.standardize(features))

    def retrieve(self, features: Tensor) -> tuple[Tensor, Tensor]:
        cosines, neighbours = (self.place(features) @ self.images.float().T).topk(int(self.count))
        return torch.tensor([self._consensus(images) for images in neighbours.tolist()]), cosines.mean(1)

    def _consensus(self, images: list[int]) -> int:
        """The caption most like their others, by the cosine of tf-idf n-grams, as in CIDEr."""
        captions = [caption for image in images for caption in self.pool.of_image[image]]
        grams = self.grams[captions]
        return captions[int((grams @ grams.sum(0) - grams.power(2).sum(1)).argmax())]


def gram_weights(pool: Pool, order: int) -> csr_array:
    """(P, n-grams): each caption's tf-idf weights, as a unit row. Rarity is counted in images."""
    split = [text.split() for text in pool.texts]
    grams = [[" ".join(words[start : start + order]) for start in range(len(words) - order + 1)] for words in split]
    table = Vocabulary(gram for own in grams for gram in own)
    counts = _counts([table.encode(own) for own in grams], len(table))
    images = ((_counts(pool.of_image, len(grams)) @ counts) > 0).sum(0)
    weighted = counts.multiply(np.log((1 + len(pool.of_image)) / np.maximum(images, 1)))
    return weighted.multiply(np.maximum(weighted.power(2).sum(1), 1e-12)[:, None] ** -0.5).tocsr()


def _counts(rows: list[list[int]], columns: int) -> csr_array:
    where = np.array([(row, column) for row, own in enumerate(rows) for column in own], int).reshape(-1, 2).T
    return csr_array((np.ones(where.shape[1]), tuple(where)), (len(rows), columns))


RETRIEVER = Nearest
