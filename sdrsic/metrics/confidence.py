"""What it means for a caption to be right, and how well a confidence foretells that."""

from collections.abc import Sequence

import numpy as np

SUPPORT = 0.75  # the share of its content words that a right caption's references have
BINS = 10
COVERAGES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
# Words that claim nothing about an image which could be checked. Colours and numbers do.
FILLER = """a an the this that these those it its there here they them which is are was were be been has have with of in
    on at to by for from into through across along over under near next beside besides between around surrounded and or
    while also very some many several lots lot few other another side sides piece pieces area image picture photo"""
_FILLER = frozenset(FILLER.split())


def content_words(caption: str) -> set[str]:
    """Return the words of a tokenized caption that claim something, without a plural's final s."""
    return {word.removesuffix("s") for word in caption.split() if word not in _FILLER}


def is_right(caption: str, references: Sequence[str]) -> bool:
    words = content_words(caption)
    return bool(words) and len(words & content_words(" ".join(references))) >= SUPPORT * len(words)


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy, in bins of equal width."""
    bins = np.minimum(confidences * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - right)).sum() / len(right))


def coverage_curve(confidences: np.ndarray, quality: np.ndarray) -> dict[float, float]:
    """Return the mean quality of the most confident captions, for each share of them that is kept."""
    ranked = quality[np.argsort(-confidences, kind="stable")]
    return {share: float(ranked[: max(round(share * len(ranked)), 1)].mean()) for share in COVERAGES}
