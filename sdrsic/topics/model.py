"""A fitted LDA model: the topics of any caption, and the folder that it is kept in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from scipy.special import digamma

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_versioned, write_bytes, write_json

FORMAT = 1
ABOUT, MATRIX = "topics.json", "topic_word.safetensors"
ITERATIONS, TOLERANCE = 50, 1e-3  # of inference; gensim's defaults
CELLS = 1 << 22  # words times topics that are inferred at once


@dataclass
class TopicModel:
    """K topics over L terms."""

    terms: list[str]
    lexicon: dict[str, int]  # word -> its term; stop words have none
    counts: np.ndarray  # (K, L) how often each topic used each term, plus the prior β
    alpha: float
    words: list[list[str]]  # each topic's likeliest terms, as the captions most often spell them

    def __len__(self) -> int:
        return len(self.counts)

    def bag(self, caption: str) -> tuple[int, ...]:
        return tuple(sorted(self.lexicon[word] for word in caption.split() if word in self.lexicon))

    def infer(self, captions: Sequence[str]) -> np.ndarray:
        """(len(captions), K): each caption's distribution over the topics.

        This is gensim's variational inference, started from equal weights where gensim draws random ones. So a
        caption's topics depend on its words alone, and not on the call or on the captions beside it.
        """
        bags = list(map(self.bag, captions))
        affinity = np.exp(digamma(self.counts) - digamma(self.counts.sum(1, keepdims=True))).T  # (L, K)
        found: dict[tuple[int, ...], np.ndarray] = {(): np.full(len(self), 1 / len(self))}
        for length in set(map(len, bags)) - {0}:
            alike, size = sorted({bag for bag in bags if len(bag) == length}), CELLS // (length * len(self)) + 1
            for start in range(0, len(alike), size):
                block = alike[start : start + size]
                found.update(zip(block, _posterior(affinity[np.array(block)], self.alpha), strict=True))
        return np.array([found[bag] for bag in bags]).reshape(len(bags), len(self))

    def label(self, captions: Sequence[str]) -> list[int]:
        """Each caption's likeliest topic. One without a known term has topic 0, which is the largest."""
        return list(self.infer(captions).argmax(1).tolist())

    def label_images(self, captions: Mapping[str, Sequence[str]]) -> list[list[int]]:
        """The same for each image's captions."""
        labels = iter(self.label([text for texts in captions.values() for text in texts]))
        return [list(islice(labels, len(texts))) for texts in captions.values()]

    def save(self, folder: Path) -> None:
        write_bytes(folder / MATRIX, save({"counts": np.ascontiguousarray(self.counts)}))
        about = {"format": FORMAT, "alpha": self.alpha, "words": self.words, "terms": self.terms}
        write_json(folder / ABOUT, about | {"lexicon": dict(sorted(self.lexicon.items()))}, None)

    @classmethod
    def load(cls, folder: Path) -> Self:
        about = read_versioned(folder / ABOUT, FORMAT)
        try:
            counts = load_file(folder / MATRIX)["counts"]
            return cls(about["terms"], about["lexicon"], counts, about["alpha"], about["words"])
        except (KeyError, SafetensorError, FileNotFoundError):
            raise SdrsicError(
                f"{folder} has damaged topics. Copy it again, or restore it with `dvc checkout`."
            ) from None


def _posterior(affinity: np.ndarray, alpha: float) -> np.ndarray:
    """(D, K) from the (D, T, K) affinities of D captions' T terms. Each caption stops when it has settled."""
    gamma = np.ones((len(affinity), affinity.shape[2]))
    moving = np.arange(len(gamma))
    for _ in range(ITERATIONS):
        shares = affinity[moving] * np.exp(digamma(gamma[moving]))[:, None]
        updated = alpha + (shares / (shares.sum(2, keepdims=True) + 1e-300)).sum(1)
        change = np.abs(updated - gamma[moving]).mean(1)
        gamma[moving] = updated
        moving = moving[change >= TOLERANCE]
    return gamma / gamma.sum(1, keepdims=True)


# The topics of the training captions and images.

CAPTIONS, IMAGES = "caption_topics.json", "image_topics.safetensors"
TIED = 0.01  # a caption's two best topics are nearly tied within this much probability


@dataclass
class Assignments:
    captions: dict[str, list[int]]  # image name -> the topic of each of its captions
    images: np.ndarray  # (images, K) the mean distribution of each image's captions, in the same order
    tied: float  # the percentage of captions whose topic is nearly tied with another

    @classmethod
    def of(cls, model: TopicModel, captions: dict[str, list[str]]) -> Self:
        shares = model.infer([text for texts in captions.values() for text in texts])
        second, first = np.partition(shares, -2)[:, -2:].T
        by_image = np.split(shares, np.cumsum([len(texts) for texts in captions.values()])[:-1])
        return cls(
            {name: rows.argmax(1).tolist() for name, rows in zip(captions, by_image, strict=True)},
            np.array([rows.mean(0) for rows in by_image], np.float32),
            round(float(100 * np.mean(first - second < TIED)), 2),
        )

    def save(self, folder: Path) -> None:
        write_json(folder / CAPTIONS, {"format": FORMAT, "tied": self.tied, "topics": self.captions}, None)
        write_bytes(folder / IMAGES, save({"distributions": self.images}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        about = read_versioned(folder / CAPTIONS, FORMAT)
        return cls(about["topics"], load_file(folder / IMAGES)["distributions"], about["tied"])
