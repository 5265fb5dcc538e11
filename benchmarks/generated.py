"""Large generated inputs for the scale benchmark, and an encoder that costs nothing."""

import io
import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from sdrsic.encoders.encoder import Encoder
from sdrsic.formats.features import Layout
from sdrsic.imagery.images import ImageLike, open_rgb

KINDS = 30  # of image; each has its own pixels and its own stock of phrases
SIDE = 16


def _zipf(rng: np.random.Generator, words: int, size: int | tuple[int, ...]) -> np.ndarray:
    weights = 1 / np.arange(1, words + 1)
    return np.char.add("w", np.arange(words).astype(str))[rng.choice(words, size, p=weights / weights.sum())]


def write_dataset(folder: Path, images: int) -> None:
    """Write a dataset like RSICD: an image has five captions, two of them distinct, of 11 words from about 2,500."""
    rng = np.random.default_rng(0)
    pictures = []
    for _ in range(KINDS):
        buffer = io.BytesIO()
        Image.fromarray(rng.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)).save(buffer, "PNG")
        pictures.append(buffer.getvalue())
    phrases = _zipf(rng, 2500, (KINDS, 40, 14)).tolist()
    rare = _zipf(rng, 2500, (images, 2)).tolist()

    (folder / "imgs").mkdir(parents=True)
    entries = []
    for number in range(images):
        kind = int(rng.integers(KINDS))
        (folder / "imgs" / f"{number}.png").write_bytes(pictures[kind])
        chosen = zip(rng.integers(40, size=2), rare[number], strict=True)
        first, second = (" ".join([*phrases[kind][phrase][: 6 + phrase % 9], word, "."]) for phrase, word in chosen)
        sentences = [{"raw": text} for text in (first, first, first, second, second)]
        split = {8: "val", 9: "test"}.get(number % 10, "train")
        entries.append({"filename": f"{number}.png", "imgid": number, "split": split, "sentences": sentences})
    (folder / "dataset.json").write_text(json.dumps({"images": entries}))


def write_corpus(folder: Path, pairs: int, block: int = 100_000) -> None:
    """Write a corpus like Gigaword: articles of 31 words and titles of 8, from 120,000. One block of text repeats."""
    rows = _zipf(np.random.default_rng(0), 120_000, (block, 31)).tolist()
    folder.mkdir(parents=True)
    for side, length in (("article", 31), ("title", 8)):
        lines = [" ".join(row[:length]) + "\n" for row in rows]
        (folder / f"valid.{side}.txt").write_text("".join(lines[:2500]))
        with (folder / f"train.{side}.txt").open("w") as file:
            for start in range(0, pairs, block):
                file.writelines(lines[: pairs - start])


class TrivialEncoder(Encoder):
    """This encoder only repeats an image's pixels up to the width of ResNet-50's features."""

    width = 2048
    layouts = [Layout(width)]
    device = torch.device("cpu")

    def __init__(self) -> None:
        self.about = {"encoder": "trivial", "preprocessing": {}, "precision": "float32"}

    def pixels(self, image: ImageLike) -> np.ndarray:
        return np.asarray(open_rgb(image))

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        return np.tile(pixels.reshape(len(pixels), -1), 3)[:, : self.width] / np.float32(255)
