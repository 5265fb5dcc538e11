"""Which topics an image is found to have, and how well those agree with the topics of its references."""

import numpy as np

THRESHOLDS = np.geomspace(0.001, 1, 301)  # spaced by ratio, since many topics make every probability small


def found(probabilities: np.ndarray, threshold: float) -> np.ndarray:
    """Mark, in (B, K) booleans, each image's topics that reach the threshold. The likeliest is always marked."""
    chosen = probabilities >= threshold
    chosen[np.arange(len(chosen)), probabilities.argmax(1)] = True
    return chosen


def present(labels: list[list[int]], count: int) -> np.ndarray:
    """Mark, in (B, K) booleans, the topics that are listed for each image."""
    truth = np.zeros((len(labels), count), bool)
    for row, topics in zip(truth, labels, strict=True):
        row[topics] = True
    return truth


def f1(chosen: np.ndarray, truth: np.ndarray) -> float:
    """Return the F1 of Eq. 16 as a percentage, over all pairs of an image and a topic."""
    return float(200 * (chosen & truth).sum() / (chosen.sum() + truth.sum()))


def one_recall(chosen: np.ndarray, truth: np.ndarray) -> float:
    """Return the percentage of images for which at least one chosen topic is right."""
    return float(100 * (chosen & truth).any(1).mean())


def best_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """Return the threshold that gives the best F1."""
    return float(max(THRESHOLDS, key=lambda threshold: f1(found(probabilities, threshold), truth)))
