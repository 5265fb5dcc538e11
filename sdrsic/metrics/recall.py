"""Retrieval recall: how often an image finds one of its captions, and a caption its image, among the first few."""

import numpy as np

from sdrsic.metrics.base import DECIMALS

RANKS = (1, 5, 10)


def recalls(fits: np.ndarray, owners: np.ndarray) -> dict[str, float]:
    """Return the recalls ×100, given how well each caption fits each image (captions, images).

    ``owners`` has each caption's own image. That is its only right one, even where another has the same sentence. Such
    copies tie, and the first of them in the dataset's order wins.
    """
    by_text = np.argsort(-fits, 1, kind="stable")[:, : max(RANKS)] == owners[:, None]
    by_image = owners[np.argsort(-fits.T, 1, kind="stable")[:, : max(RANKS)]] == np.arange(fits.shape[1])[:, None]
    ways = {"text_to_image": by_text, "image_to_text": by_image}
    found = {f"{way}_r{k}": 100 * float(hits[:, :k].any(1).mean()) for way, hits in ways.items() for k in RANKS}
    return {
        name: round(value, DECIMALS)
        for name, value in (found | {"mean_recall": sum(found.values()) / len(found)}).items()
    }
