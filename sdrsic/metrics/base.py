"""The caption metrics by name."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_versioned, write_json
from sdrsic.runtime.params import PARAMS

TITLES = {
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "semantic": "Semantic",
}
STANDARD = tuple(name for name in TITLES if name != "semantic")  # that one needs a model, so it must be asked for
HABIT_TITLES = {"distinct": "Distinct", "copied": "Copied", "broken": "Broken"}
TOPIC_TITLES = {"topic_consistency": "Consistency", "topic_f1": "Topic F1", "one_recall": "One-recall"}
NO_JAVA = "METEOR needs Java: install it (`apt install default-jre-headless` or `brew install openjdk`)"


def parse_metrics(names: object) -> Collection[str]:
    if not isinstance(names, list) or not names or not all(str(name) in TITLES for name in names):
        raise SdrsicError(f"{PARAMS}: metrics is {names!r}: it should list some of {', '.join(TITLES)}.")
    return names


# What each image adds to a score. Summed over any sample of the images, these give that sample's score.

FORMAT = 1

# An (images, columns) array for each scorer:
#   bleu            matching 1- to 4-grams, all 1- to 4-grams, and the length of the closest reference
#   meteor          as `meteor_columns` gives them
#   the others      the image's own score, and 1 to count it
Statistics = dict[str, np.ndarray]

TINY, SMALL = 1e-15, 1e-9  # pycocoevalcap's guards against dividing by zero
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75  # METEOR 1.5's parameters for English
MATCHERS = (1.0, 0.6, 0.8, 0.6)  # its weights of exact, stem, synonym and paraphrase matches


class Scored(NamedTuple):
    """A run's caption of each image, and the statistics in the same order."""

    captions: dict[str, str]
    statistics: Statistics
    attention: dict[str, list[str]] | None = None  # each word's cells, as hexadecimal digits

    def save(self, path: Path) -> None:
        columns = {name: values.round(8).tolist() for name, values in self.statistics.items()}
        write_json(path, {"format": FORMAT, **self._asdict(), "statistics": columns}, indent=None)

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = read_versioned(path, FORMAT)
        statistics = {name: np.array(rows, float) for name, rows in stored["statistics"].items()}
        return cls(stored["captions"], statistics, stored.get("attention"))


def meteor_columns(counts: Sequence[Sequence[float]]) -> np.ndarray:
    """From the 23 counts that METEOR prints for a caption and its best reference, the six that its formula needs.

    They are the weighted matches and the weighted length, of the caption and of the reference; chunks; matched words.
    """
    table = np.array(counts, float).reshape(-1, 23)
    length, function, chunks = table[:, 0:2], table[:, 2:4], table[:, 20]
    matches = table[:, 4:20].reshape(-1, 4, 2, 2)  # (images, matcher, content or function word, caption or reference)
    whole = (matches.sum(axis=(1, 2)) == length).all(axis=1) & (chunks == 1)  # a perfect match has no penalty
    return np.column_stack(
        [
            np.einsum("imws,m,w->is", matches, MATCHERS, (DELTA, 1 - DELTA)),
            DELTA * (length - function) + (1 - DELTA) * function,
            np.where(whole, 0, chunks),
            table[:, 21:23].mean(axis=1),
        ]
    )


def scores_of(sums: Statistics) -> dict[str, np.ndarray]:
    """Scores ×100 from statistics summed over images, for any number of samples at once: (..., columns) to (...)."""
    scores: dict[str, np.ndarray] = {}
    for name, total in sums.items():
        if name == "bleu":
            scores |= {f"bleu{n}": value for n, value in enumerate(np.moveaxis(_bleu(total), -1, 0), 1)}
        else:
            scores[name] = _meteor(total) if name == "meteor" else total[..., 0] / total[..., 1]
    return {name: 100 * value for name, value in scores.items()}


def _bleu(total: np.ndarray) -> np.ndarray:
    precisions = (total[..., 0:4] + TINY) / (total[..., 4:8] + SMALL)
    ratio = (total[..., 4:5] + TINY) / (total[..., 8:9] + SMALL)
    return precisions.cumprod(axis=-1) ** (1 / np.arange(1, 5)) * np.exp(np.minimum(1 - 1 / ratio, 0))


def _meteor(total: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):  # no match at all scores 0
        precision, recall = total[..., 0] / total[..., 2], total[..., 1] / total[..., 3]
        mean = 1 / ((1 - ALPHA) / precision + ALPHA / recall)
        return np.nan_to_num(mean * (1 - GAMMA * (total[..., 4] / total[..., 5]) ** BETA))
