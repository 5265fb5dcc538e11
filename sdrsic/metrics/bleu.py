"""BLEU-1 to BLEU-4 (Papineni et al. 2002), from pycocoevalcap's counts of n-grams."""

from collections.abc import Sequence

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test

from sdrsic.metrics.base import Metric, References

TINY, SMALL = 1e-15, 1e-9  # pycocoevalcap's guards against dividing by zero


class BleuMetric(Metric):
    name = "bleu"
    gives = ("bleu1", "bleu2", "bleu3", "bleu4")
    package = "pycocoevalcap"
    parameters = {"reflen": "closest", "smooth": "none"}

    def statistics(self, captions: Sequence[str], references: References) -> np.ndarray:
        """Return nine columns: the matching 1- to 4-grams, all 1- to 4-grams, and the closest reference's length."""
        counts = (
            cook_test(caption, cook_refs(texts), eff="closest")
            for caption, texts in zip(captions, references, strict=True)
        )
        return np.array([[*image["correct"], *image["guess"], image["reflen"]] for image in counts], float)

    @classmethod
    def from_sums(cls, sums: np.ndarray) -> np.ndarray:
        """Return the geometric mean of the precisions up to each n, times the penalty for brevity."""
        precisions = (sums[..., 0:4] + TINY) / (sums[..., 4:8] + SMALL)
        ratio = (sums[..., 4:5] + TINY) / (sums[..., 8:9] + SMALL)
        return precisions.cumprod(axis=-1) ** (1 / np.arange(1, 5)) * np.exp(np.minimum(1 - 1 / ratio, 0))
