"""The topics of the training captions and images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save

from sdrsic.core.files import read_versioned, write_bytes, write_json
from sdrsic.topics.model import FORMAT, TopicModel

CAPTIONS, IMAGES = "caption_topics.json", "image_topics.safetensors"
TIED = 0.01  # a caption's two best topics are nearly tied within this much probability


@dataclass
class Assignments:
    captions: dict[str, list[int]]  # image name -> the topic of each of its captions
    images: np.ndarray  # (images, K) the mean distribution of each image's captions, in the same order
    tied: float  # the percentage of captions whose topic is nearly tied with another

    @classmethod
    def of(cls, model: TopicModel, captions: dict[str, list[str]]) -> Self:
        shares = model.infer([text for texts in captions.values() for text in texts])
        second, first = np.partition(shares, -2)[:, -2:].T
        by_image = np.split(shares, np.cumsum([len(texts) for texts in captions.values()])[:-1])
        return cls(
            {name: rows.argmax(1).tolist() for name, rows in zip(captions, by_image, strict=True)},
            np.array([rows.mean(0) for rows in by_image], np.float32),
            round(float(100 * np.mean(first - second < TIED)), 2),
        )

    def save(self, folder: Path) -> None:
        write_json(folder / CAPTIONS, {"format": FORMAT, "tied": self.tied, "topics": self.captions}, None)
        write_bytes(folder / IMAGES, save({"distributions": self.images}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        about = read_versioned(folder / CAPTIONS, FORMAT)
        return cls(about["topics"], load_file(folder / IMAGES)["distributions"], about["tied"])
