"""What every captioner provides. A new one is a module of this package, named in ``ARCHITECTURES``."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sdrsic.core.errors import SdrsicError
from sdrsic.core.params import PARAMS
from sdrsic.sequence.fit import Schedule
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.search import Rows, Step

ARCHITECTURES = ("nic", "glstm", "topic")
WITH_TOPICS = ("topic",)  # these are trained as grid.models.topic


class CaptionerSettings(Schedule):
    architecture: str
    width: int = Field(default=512, ge=1)
    min_distinct_captions: int = Field(default=3, ge=1)  # of the validation images that select the epoch
    beam: int = Field(default=4, ge=1, le=1000)
    max_length: int = Field(default=40, ge=1, le=1000)
    length_power: float = Field(default=0, ge=0, le=2)  # search divides a score by its length to this power


class Sizes(NamedTuple):
    features: int
    words: int
    topics: int = 0


class Decoder(nn.Module, ABC):
    """Turns an image's features into words. Shapes: B images, N tokens, V words, W the settings' ``width``."""

    Settings: ClassVar[type[CaptionerSettings]]
    mean: Tensor
    scale: Tensor

    def __init__(self, settings: CaptionerSettings, sizes: Sizes) -> None:
        super().__init__()
        self.image_width = settings.width  # of what `embed` returns
        self.register_buffer("mean", torch.zeros(sizes.features))
        self.register_buffer("scale", torch.ones(sizes.features))

    def fit_statistics(self, batches: Iterable[Tensor]) -> None:
        """Learn to centre and scale features, from the training images alone."""
        count, total, squares = 0, 0.0, 0.0
        for batch in batches:
            values = batch.cpu().numpy().astype(np.float64)
            count, total, squares = count + len(values), total + values.sum(0), squares + np.square(values).sum(0)
        variance = np.maximum(squares / count - np.square(total / count), 0)
        # The floor keeps a feature that hardly varies in training from swamping the rest on a new image.
        self.mean.copy_(torch.as_tensor(total / count))
        self.scale.copy_(torch.as_tensor(np.sqrt(variance + 0.1 * variance.mean() + 1e-12)))

    def prepare(self, examples: Iterable[tuple[Tensor, list[list[int]]]]) -> None:
        """Learn whatever stays fixed in training, from batches of features with each image's captions' words."""

    def standardize(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    @abstractmethod
    def embed(self, features: Tensor) -> Tensor:
        """(B, image_width): all that the decoder is told of each image."""

    @abstractmethod
    def forward(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        """(N, V): the logits of each word of the padded captions (B, T) given those before it, in packed order."""

    @abstractmethod
    def start(self, images: Tensor) -> tuple[Step, Rows]:
        """Prepare a search from image embeddings."""


def decoder_class(architecture: str) -> type[Decoder]:
    return import_module(f"sdrsic.captioners.{architecture}").DECODER


def parse_settings(values: object, name: str, file: Path = PARAMS) -> CaptionerSettings:
    """Validate a model's block against the settings of the architecture that it names."""
    architecture = values.get("architecture") if isinstance(values, dict) else None
    if architecture not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise SdrsicError(f"{file}: {name}.architecture is {architecture!r}: it should be one of {known}.")
    return decoder_class(architecture).Settings.parse(values, name, file)
