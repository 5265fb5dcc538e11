"""LDA on the lemmas of the captions' content words (section 3.3 of the topic paper).

The fitted model gives any caption its topics, and is kept as a folder.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from scipy.special import digamma

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_versioned, write_bytes, write_json
from sdrsic.runtime.params import Settings
from sdrsic.runtime.progress import say

FORMAT = 1
ABOUT, MATRIX = "topics.json", "topic_word.safetensors"
CAPTIONS, IMAGES = "caption_topics.json", "image_topics.safetensors"
ITERATIONS, TOLERANCE = 50, 1e-3  # inference stops at these limits, which are gensim's defaults
CELLS = 1 << 22  # the number of words times topics that are inferred at once
TIED = 0.01  # a caption's two best topics are nearly tied within this much probability
SHOWN = 10  # the number of words that describe a topic

Count = Annotated[int, Field(ge=2, le=1000)]


@dataclass
class TopicModel:
    """This is a fitted LDA model, with K topics over L terms. A term is the lemma of a content word."""

    terms: list[str]
    lexicon: dict[str, int]  # word -> its term; stop words have none
    counts: np.ndarray  # (K, L) how often each topic used each term, plus the prior β
    alpha: float
    words: list[list[str]]  # each topic's likeliest terms, as the captions most often spell them

    def __len__(self) -> int:
        return len(self.counts)

    def bag(self, caption: str) -> tuple[int, ...]:
        """Return the sorted numbers of a caption's terms, without the words that the model does not know."""
        return tuple(sorted(self.lexicon[word] for word in caption.split() if word in self.lexicon))

    def infer(self, captions: Sequence[str]) -> np.ndarray:
        """Return each caption's distribution over the topics, as (captions, K).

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
        """Return each caption's likeliest topic. A caption without a known term gets topic 0, which is the largest."""
        return list(self.infer(captions).argmax(1).tolist())

    def label_images(self, captions: Mapping[str, Sequence[str]]) -> list[list[int]]:
        """Return, for each image, the likeliest topic of each of its captions."""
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
    """Return the topic distributions (D, K) of D captions, from the affinities (D, T, K) of their T terms.

    Each caption is updated until its own distribution settles.
    """
    gamma = np.ones((len(affinity), affinity.shape[2]))
    moving = np.arange(len(gamma))
    for _ in range(ITERATIONS):
        shares = affinity[moving] * np.exp(digamma(gamma[moving]))[:, None]
        updated = alpha + (shares / (shares.sum(2, keepdims=True) + 1e-300)).sum(1)
        change = np.abs(updated - gamma[moving]).mean(1)
        gamma[moving] = updated
        moving = moving[change >= TOLERANCE]
    return gamma / gamma.sum(1, keepdims=True)


@dataclass
class Assignments:
    """This holds the topics that LDA gives to the training captions and images."""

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


@cache
def _english() -> tuple[set[str], dict[str, str]]:
    from spacy.lang.en.stop_words import STOP_WORDS
    from spacy.util import load_language_data, registry

    return STOP_WORDS, dict(load_language_data(registry.lookups.get("en")["lemma_lookup"]))


def term(word: str) -> str | None:
    """Return a tokenized word's lemma, or None for a stop word or a symbol."""
    stop_words, lemmas = _english()
    lemma = lemmas.get(word, word).lower()
    is_word = word[0].isalnum() and any(map(str.isalpha, word))
    return lemma if is_word and word not in stop_words else None


def terms(caption: str) -> list[str]:
    return [lemma for word in caption.split() if (lemma := term(word))]


def lexicon(words: Iterable[str]) -> dict[str, str]:
    """Map these words to their terms, and every other English form of those terms too, so inference needs no spaCy."""
    own = {word: lemma for word in words if (lemma := term(word))}
    known = set(own.values())
    return own | {word: lemma for word in (*_english()[1], *known) if (lemma := term(word)) and lemma in known}


class LdaSettings(Settings):
    count: Count = 20
    count_for: dict[str, Count] = {}  # by dataset, in place of `count`
    alpha: float = Field(default=0.1, ge=0.01, le=100)
    beta: float = Field(default=0.01, ge=0.01, le=100)
    passes: int = Field(default=6, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)


def fit_lda(captions: Sequence[str], dataset: str, settings: LdaSettings) -> TopicModel:
    """Fit topics to the captions, and number them from the largest down.

    The fit is in batch mode and on one core: gensim's online fit leaves most captions between two topics, and its
    multicore fit varies under a fixed seed.
    """
    from gensim.models import LdaModel

    spelling = _spellings(captions)
    if not spelling:
        raise SdrsicError(f"{dataset} has no topics: its training captions hold only stop words and numbers.")
    names = sorted(spelling)
    ids = {name: index for index, name in enumerate(names)}
    bags = [sorted(Counter(ids[name] for name in terms(caption)).items()) for caption in captions]
    count = settings.count_for.get(dataset, settings.count)
    say(f"{dataset}: fitting {count} topics to {len(bags):,} captions")
    logging.getLogger("gensim").setLevel(logging.ERROR)
    lda = LdaModel(
        bags,
        count,
        dict(enumerate(names)),
        chunksize=len(bags),
        passes=settings.passes,
        update_every=0,
        eval_every=None,
        alpha=settings.alpha,
        eta=settings.beta,
        random_state=settings.seed,
        dtype=np.float64,
    )

    counts = lda.state.get_lambda()
    known = {word: ids[name] for word, name in lexicon({word for text in captions for word in text.split()}).items()}
    sizes = np.bincount(TopicModel(names, known, counts, settings.alpha, []).label(captions), minlength=len(counts))
    counts = counts[np.argsort(-sizes, kind="stable")]
    words = [[spelling[names[index]] for index in _likeliest(row, settings.beta)] for row in counts]
    return TopicModel(names, known, counts, settings.alpha, words)


def _spellings(captions: Sequence[str]) -> dict[str, str]:
    """Return each term's commonest word, since a lemma can mislead: that of "building" is "build"."""
    counts = Counter(word for caption in captions for word in caption.split())
    return {lemma: word for word, _ in reversed(counts.most_common()) if (lemma := term(word))}


def _likeliest(counts: np.ndarray, beta: float) -> list[int]:
    """Return a topic's likeliest terms. After the first, only those that it has used at least once are listed."""
    best, *rest = np.argsort(-counts, kind="stable")[:SHOWN].tolist()
    return [best, *(index for index in rest if counts[index] >= 1 + beta)]


def coherence(model: TopicModel, captions: Sequence[str]) -> list[float | None]:
    """Return each topic's mean normalised pointwise mutual information (NPMI) over the pairs of its words.

    It is -1 for words that never share a caption, 0 if they do so by chance, and 1 if they always do. A topic of one
    word has None.
    """
    from gensim.corpora import Dictionary
    from gensim.models import CoherenceModel

    texts = [[model.terms[term] for term in model.bag(caption)] for caption in captions]
    topics = [[model.terms[model.lexicon[word]] for word in words] for words in model.words if len(words) > 1]
    if not topics:
        return [None] * len(model)
    measure = CoherenceModel(
        topics=topics,
        texts=texts,
        dictionary=Dictionary(texts),
        coherence="c_npmi",
        window_size=max(map(len, texts)) + 1,
        processes=1,
    )
    values = iter(measure.get_coherence_per_topic())
    return [round(float(next(values)), 3) if len(words) > 1 else None for words in model.words]


def topic_figures(
    model: TopicModel, assignments: Assignments, captions: Sequence[str]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return a row with each topic's size, coherence and words, and the figures of the whole model."""
    sizes = Counter(topic for topics in assignments.captions.values() for topic in topics)
    scores = coherence(model, captions)
    rows = [
        {"topic": topic, "captions": sizes[topic], "coherence": score, "words": " ".join(words)}
        for topic, (score, words) in enumerate(zip(scores, model.words, strict=True))
    ]
    measured = [score for topic, score in enumerate(scores) if sizes[topic] and score is not None]
    mean = round(fmean(measured), 3) if measured else None
    return rows, {"topics": len(model), "used": len(sizes), "coherence": mean, "tied_captions": assignments.tied}
