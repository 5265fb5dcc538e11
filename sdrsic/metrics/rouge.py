"""ROUGE (Lin 2004), on whole words without stemming: ROUGE-L of captions, and the F1 scores of summaries."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from pycocoevalcap.rouge.rouge import Rouge, my_lcs

from sdrsic.metrics.base import MeanMetric, References

Words = Sequence[str]


class RougeMetric(MeanMetric):
    """ROUGE-L is an F-score of the best precision and recall of the longest subsequence shared with a reference."""

    name = "rouge_l"
    gives = ("rouge_l",)
    package = "pycocoevalcap"
    parameters = {"beta": Rouge().beta}

    def per_image(self, captions: Sequence[str], references: References) -> np.ndarray:
        images = zip(captions, references, strict=True)
        return np.array([Rouge().calc_score([caption], texts) for caption, texts in images])


def rouge(summaries: Sequence[Words], references: Sequence[Words]) -> dict[str, float]:
    """Return the F1 of ROUGE-1, ROUGE-2 and ROUGE-L, averaged over pairs."""
    totals = {"rouge1": 0.0, "rouge2": 0.0, "rougeL": 0.0}
    for summary, reference in zip(summaries, references, strict=True):
        for n in (1, 2):
            ours, theirs = _ngrams(summary, n), _ngrams(reference, n)
            totals[f"rouge{n}"] += _f1((ours & theirs).total(), ours.total(), theirs.total())
        totals["rougeL"] += _f1(my_lcs(summary, reference), len(summary), len(reference))
    return {name: 100 * total / len(references) for name, total in totals.items()}


def _ngrams(words: Words, n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(words[start : start + n]) for start in range(len(words) - n + 1))


def _f1(shared: int, ours: int, theirs: int) -> float:
    return 2 * shared / (ours + theirs) if shared else 0.0
