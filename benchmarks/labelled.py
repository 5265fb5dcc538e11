"""Reading the labels that people gave to UCM and NWPU VHR-10. A label is 1, 0, or NaN where the truth is unclear."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

VHR_THINGS = (
    *("airplane", "ship", "storage tank", "baseball diamond", "tennis court"),
    *("basketball court", "running track", "harbor", "bridge", "vehicle"),
)


def ucm_labels(tags: Path, images: Sequence[str | Path]) -> dict[str, np.ndarray]:
    """Return, for each of the 17 tags of Chaudhuri et al. (2018), its label in each of these images."""
    table = pd.read_csv(tags, sep="\t", index_col=0).iloc[[int(Path(image).stem) - 1 for image in images]]
    return {str(name).replace("-", " "): table[name].to_numpy(float) for name in table}


def vhr_boxes(folder: Path, image: str | Path) -> np.ndarray:
    """Return an image's boxes (N, 5), each as its left, top, right and bottom in pixels and its kind, from 1."""
    text = (folder / "ground_truth" / f"{Path(image).stem}.txt").read_text()
    return np.array(re.findall(r"\d+", text), int).reshape(-1, 5)


def overlaps(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Return the area that each box shares with a window, which is given by its left, top, right and bottom."""
    return (np.minimum(boxes[:, 2:4], window[2:]) - np.maximum(boxes[:, :2], window[:2])).clip(0).prod(1)


def vhr_labels(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Return a window's label for each of ``VHR_THINGS``.

    It is 1 if the window holds half of a box or is half filled by one, 0 if it meets none, and NaN otherwise.
    """
    areas = np.minimum((boxes[:, 2:4] - boxes[:, :2]).prod(1), (window[2:] - window[:2]).prod())
    shares = overlaps(boxes, window) / areas
    most = np.array([shares[boxes[:, 4] == kind].max(initial=0) for kind in range(1, len(VHR_THINGS) + 1)])
    return np.select([most >= 0.5, most == 0], [1, 0], np.nan)
