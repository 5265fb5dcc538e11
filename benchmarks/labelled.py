"""Tiles that people have labelled, on which settings of the encoder are compared."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from sdrsic.data.captions.annotations import read_annotations

VHR_THINGS = [
    *("airplane", "ship", "storage tank", "baseball diamond", "tennis court"),
    *("basketball court", "running track", "harbor", "bridge", "vehicle"),
]
TILE = 256  # pixels


class Labelled(NamedTuple):
    """N pictures, and which of K things each one shows."""

    pictures: list[Image.Image]
    things: list[str]
    labels: np.ndarray  # (N, K): 1 or 0, or NaN where a tile holds only a small part of the thing
    groups: np.ndarray  # (N,): the image that each picture was cut from


def ucm_tags(folder: Path, tags: Path, count: int) -> Labelled:
    """Take evenly spaced images of UCM's training split, with the tags of Chaudhuri et al. (2018)."""
    entries = [entry for entry in read_annotations(folder / "dataset.json") if entry.split == "train"]
    numbers = np.sort([int(Path(entry.name).stem) for entry in entries])
    numbers = numbers[np.linspace(0, len(numbers) - 1, count).astype(int)]
    table = pd.read_csv(tags, sep="\t", index_col=0)
    pictures = [Image.open(folder / "imgs" / f"{number}.tif").convert("RGB") for number in numbers]
    things = [name.replace("-", " ") for name in table.columns]
    return Labelled(pictures, things, table.to_numpy(float)[numbers - 1], numbers)


def vhr_tiles(folder: Path, count: int) -> Labelled:
    """Cut tiles from NWPU VHR-10 at random, the same number around each kind of object."""
    random, pictures, labels, groups = np.random.default_rng(0), [], [], []
    boxes = {
        file.stem: np.array(re.findall(r"\d+", file.read_text()), int).reshape(-1, 5)  # two corners, and a kind
        for file in sorted((folder / "ground_truth").glob("*.txt"))
    }
    kinds = range(1, len(VHR_THINGS) + 1)
    for kind in kinds:
        names = random.permutation([name for name, own in boxes.items() if kind in own[:, 4]])
        for name in np.resize(names, count // len(kinds)):
            image, own = Image.open(folder / "positive_image_set" / f"{name}.jpg"), boxes[name]
            centre = random.choice(own[own[:, 4] == kind])[:4].reshape(2, 2).mean(0)
            corner = (centre - random.uniform(0.15, 0.85, 2) * TILE).clip(0, np.array(image.size) - TILE).astype(int)
            inside = (np.minimum(own[:, 2:4], corner + TILE) - np.maximum(own[:, :2], corner)).clip(0).prod(1)
            shares = inside / np.minimum((own[:, 2:4] - own[:, :2]).prod(1), TILE**2)
            most = np.array([shares[own[:, 4] == other].max(initial=0) for other in kinds])
            pictures.append(image.convert("RGB").crop((*corner, *(corner + TILE))))
            labels.append(np.select([most >= 0.5, most == 0], [1, 0], np.nan))
            groups.append(int(name))
    return Labelled(pictures, VHR_THINGS, np.array(labels), np.array(groups))
