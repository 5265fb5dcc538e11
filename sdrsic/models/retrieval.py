"""Baselines that pick one of the training captions. P counts the distinct ones, and D is a shared space's width."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, chain

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdrsic.models.base import Count, Counts, Margin, ModelSettings, Network, Positive, Share, Sizes, register_model
from sdrsic.models.layers import Blocks


class Retriever(Network):
    family = "retrieval"

    def __init__(self, settings: ModelSettings, sizes: Sizes) -> None:
        """Each distinct caption gets a number, the commonest first, so that a tie goes to it."""
        super().__init__(settings, sizes)
        self.captions = [words for words, _ in Counter(map(tuple, chain(*sizes.pool))).most_common()]
        number = {words: place for place, words in enumerate(self.captions)}
        self.of_image = [[number[tuple(words)] for words in own] for own in sizes.pool]

    @abstractmethod
    def retrieve(self, features: Tensor) -> tuple[list[list[int]], Tensor]:
        """Return the numbers of each image's candidate captions, and the cosine (B,) that chose them."""


class NearestSettings(ModelSettings):
    neighbours: Counts = [1, 3, 5, 10, 15, 25, 50]


@register_model("nearest")
class Nearest(Retriever):
    """The captions of the nearest training images (Devlin et al. 2015). It has no weights to learn."""

    Settings = NearestSettings

    def __init__(self, settings: NearestSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.images = nn.Buffer(torch.zeros(len(sizes.pool), sizes.features, dtype=torch.float16))  # unit rows
        self.count = nn.Buffer(torch.tensor(1))  # of neighbours: the one of the settings' that validation chose

    def prepare(self, features: Blocks, words: Sequence[Sequence[int]]) -> None:
        super().prepare(features, words)
        self.images.copy_(torch.cat([F.normalize(self.standardize(block)).half() for block in features()]))

    def retrieve(self, features: Tensor) -> tuple[list[list[int]], Tensor]:
        cosines, neighbours = (F.normalize(self.standardize(features)) @ self.images.float().T).topk(int(self.count))
        return [list(chain(*(self.of_image[image] for image in row))) for row in neighbours.tolist()], cosines.mean(1)


class LinearSettings(ModelSettings):
    feature_dropout: Share = 0.5


class LinearRetriever(Retriever):
    """Learns a linear map from features to a space where captions lie, and takes the caption nearest by cosine."""

    def __init__(self, settings: LinearSettings, sizes: Sizes, width: int) -> None:
        super().__init__(settings, sizes)
        self.feature_dropout, self.image = nn.Dropout(settings.feature_dropout), nn.Linear(sizes.features, width)

    def place(self, features: Tensor) -> Tensor:
        return F.normalize(self.image(self.feature_dropout(self.standardize(features))))  # (B, D) unit rows

    @abstractmethod
    def nearest(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Return each place's greatest cosine (B,), and the caption (B,) that has it."""

    @abstractmethod
    def loss(self, features: Tensor, images: Sequence[int]) -> Tensor:
        """Return the mean loss of a batch of training images, given by their features and numbers."""

    def retrieve(self, features: Tensor) -> tuple[list[list[int]], Tensor]:
        cosines, captions = self.nearest(self.place(features))
        return captions[:, None].tolist(), cosines

    def pairs(self, images: Sequence[int]) -> Tensor:
        """Return (2, pairs): for each caption of these images, its image's place in the batch and its own number."""
        pairs = [(row, caption) for row, image in enumerate(images) for caption in self.of_image[image]]
        return torch.tensor(pairs, device=self.mean.device).T


@register_model("bow")
class Bow(LinearRetriever):
    """In the style of BoW+CNN: the space is that of the captions' tf-idf bags of words."""

    Settings = LinearSettings

    def __init__(self, settings: LinearSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes, sizes.words)
        bags = [Counter(sorted(words)) for words in self.captions]
        words, starts = flattened([list(bag) for bag in bags])
        rarity = ((1 + len(bags)) / (1 + words.bincount())).log() + 1
        weights = torch.tensor([count for bag in bags for count in bag.values()]) * rarity[words]
        weights = torch.cat([F.normalize(bag, dim=0) for bag in weights.tensor_split(starts[1:].tolist())])
        self.words, self.starts, self.weights = (nn.Buffer(x, persistent=False) for x in (words, starts, weights))

    def cosines(self, places: Tensor) -> Tensor:
        table = places.T.contiguous()
        return F.embedding_bag(self.words, table, self.starts, mode="sum", per_sample_weights=self.weights).T  # (B, P)

    def nearest(self, places: Tensor) -> tuple[Tensor, Tensor]:
        return self.cosines(places).max(1)

    def loss(self, features: Tensor, images: Sequence[int]) -> Tensor:
        rows, captions = self.pairs(images)
        return 1 - self.cosines(self.place(features)).index_select(0, rows).gather(1, captions[:, None]).mean()


class VectorSettings(LinearSettings):
    width: Count = 300


class VectorRetriever(LinearRetriever):
    """The space is that of fixed word vectors, and a caption lies at the mean of its own."""

    def __init__(self, settings: VectorSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes, settings.width)
        self.vectors = nn.Buffer(torch.zeros(sizes.words, settings.width))

    def set_vectors(self, vectors: Tensor) -> None:
        """Set the word vectors, and centre the captions' to take out the direction that they all share."""
        self.vectors.copy_(vectors - means(self.captions, vectors).mean(0))

    @cached_property
    def sentences(self) -> Tensor:
        return F.normalize(means(self.captions, self.vectors))  # (P, D)


class DeviseSettings(VectorSettings):
    margin: Margin = 0.1


@register_model("devise")
class Devise(VectorRetriever):
    """In the style of DeViSE (Frome et al. 2013)."""

    Settings = DeviseSettings

    def __init__(self, settings: DeviseSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.margin = settings.margin

    def nearest(self, places: Tensor) -> tuple[Tensor, Tensor]:
        return (self.sentences @ places.T).max(0)

    def loss(self, features: Tensor, images: Sequence[int]) -> Tensor:
        """Return the hinge rank loss: an image's caption should beat by the margin each one that it lacks."""
        rows, captions = self.pairs(images)
        distinct, columns = captions.unique(return_inverse=True)
        cosines = self.place(features) @ self.sentences[distinct].T  # (B, distinct captions)
        wrong = cosines.new_ones(cosines.shape).index_put_((rows, columns), cosines.new_zeros(()))
        cosines, wrong = cosines.index_select(0, rows), wrong.index_select(0, rows)
        return (F.relu(self.margin - cosines.gather(1, columns[:, None]) + cosines) * wrong).sum(1).mean()


class CsmlfSettings(VectorSettings):
    temperature: Positive = 0.1


@register_model("csmlf")
class Csmlf(VectorRetriever):
    """In the style of CSMLF (Wang et al. 2019): a learnt metric between an image and all its captions as one vector.

    The nearest such collective vector wins, and gives the one of its captions that is nearest to it.
    """

    Settings = CsmlfSettings

    def __init__(self, settings: CsmlfSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.temperature = settings.temperature
        self.text = nn.Linear(settings.width, settings.width)

    @cached_property
    def collective(self) -> Tensor:
        return F.normalize(torch.stack([self.sentences[own].mean(0) for own in self.of_image]))  # (images, D)

    def nearest(self, places: Tensor) -> tuple[Tensor, Tensor]:
        cosines, images = (F.normalize(self.text(self.collective)) @ places.T).max(0)
        found = ((self.of_image[image], self.collective[image]) for image in images.tolist())
        return cosines, torch.tensor([own[int((self.sentences[own] @ vector).argmax())] for own, vector in found])

    def loss(self, features: Tensor, images: Sequence[int]) -> Tensor:
        """Return a loss that draws each image to its own collective vector, and from the others of the batch."""
        cosines = self.place(features) @ F.normalize(self.text(self.collective[list(images)])).T
        return F.cross_entropy(cosines / self.temperature, torch.arange(len(images), device=features.device))


def flattened(lists: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Return all the items in a row, and where each list starts."""
    return torch.tensor(list(chain(*lists))), torch.tensor([0, *accumulate(map(len, lists[:-1]))])


def means(captions: Sequence[Sequence[int]], vectors: Tensor) -> Tensor:
    """Return the mean (P, D) of each caption's word vectors (V, D)."""
    words, starts = flattened(captions)
    return F.embedding_bag(words.to(vectors.device), vectors, starts.to(vectors.device))
