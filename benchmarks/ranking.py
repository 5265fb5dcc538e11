"""Two measures of how well scores rank the right items above the wrong ones. Both run from 0 to 1."""

import numpy as np
from scipy.stats import mannwhitneyu


def auroc(higher: np.ndarray, lower: np.ndarray) -> float:
    """Return the chance that a score of ``higher`` is above one of ``lower``, with a tie counting as half."""
    return float(mannwhitneyu(higher, lower).statistic / (len(higher) * len(lower)))


def average_precision(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean of the precision at each item whose label is 1, or NaN if there is none.

    Items whose label is NaN are left out. Among equal scores the wrong items come first, so their order cannot help.
    """
    known = ~np.isnan(labels)
    right = labels[known] == 1
    hits = right[np.lexsort((right, -scores[known]))]
    return float((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean()) if hits.any() else np.nan
