"""What every captioner provides. A new one is a module of this package, named in ``ARCHITECTURES``."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sdrsic.formats.workspace import DECODERS
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import PARAMS
from sdrsic.sequence.fit import Schedule
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.search import Rows, Step

ARCHITECTURES = ("nic", "glstm", "attention", "transformer", "topic")
WITH_TOPICS = ("topic",)  # these are trained as grid.models.topic
RETRIEVERS = ("bow", "devise", "csmlf", "nearest")  # modules of `retrieval`, trained as grid.models.retrieval
BUILT_IN = ARCHITECTURES + RETRIEVERS


class ModelSettings(Schedule):
    architecture: str
    min_distinct_captions: int = Field(default=3, ge=1)  # of the validation images that select the epoch


class CaptionerSettings(ModelSettings):
    width: int = Field(default=512, ge=1)
    beam: int = Field(default=4, ge=1, le=1000)
    max_length: int = Field(default=40, ge=1, le=1000)
    length_power: float = Field(default=0, ge=0, le=2)  # search divides a score by its length to this power
    consensus: int = Field(default=0, ge=0, le=1000)  # choose among this many samples, in place of the beam search
    members: int = Field(default=1, ge=1, le=100)  # of an ensemble

    def decoder_class(self) -> type["Decoder"]:
        return model_class(self.architecture)


class Sizes(NamedTuple):
    features: int
    words: int
    topics: int = 0
    cell_width: int = 0


class Standardizing(nn.Module):
    """A network that reads features."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def fit_statistics(self, batches: Iterable[Tensor]) -> None:
        """Learn to centre and scale features, from the training images alone."""
        count, total, squares = 0, 0.0, 0.0
        for batch in batches:
            values = batch[:, : len(self.mean)].cpu().numpy().astype(np.float64)
            count, total, squares = count + len(values), total + values.sum(0), squares + np.square(values).sum(0)
        variance = np.maximum(squares / count - np.square(total / count), 0)
        # The floor keeps a feature that hardly varies in training from swamping the rest on a new image.
        self.mean.copy_(torch.as_tensor(total / count))
        self.scale.copy_(torch.as_tensor(np.sqrt(variance + 0.1 * variance.mean() + 1e-12)))

    def standardize(self, features: Tensor) -> Tensor:
        """The pooled features, without any grid that follows them."""
        return (features[..., : len(self.mean)] - self.mean) / self.scale


class Decoder(Standardizing, ABC):
    """Turns an image's features into words. Shapes: B images, N tokens, V words, W the settings' ``width``."""

    Settings: ClassVar[type[CaptionerSettings]]
    code: ClassVar[bytes] = b""  # the file that a user's own decoder came from
    attends: ClassVar[bool] = False  # it reads the grid, and can `look`

    def __init__(self, settings: CaptionerSettings, sizes: Sizes) -> None:
        super().__init__(sizes.features)
        self.image_width = settings.width  # of the leading columns of `embed`, which sum the image up

    def prepare(self, examples: Iterable[tuple[Tensor, list[list[int]]]]) -> None:
        """Learn whatever stays fixed in training, from batches of features with each image's captions' words."""

    @abstractmethod
    def embed(self, features: Tensor) -> Tensor:
        """(B, ·): all that the decoder is told of each image."""

    @abstractmethod
    def forward(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        """(N, V): the logits of each word of the padded captions (B, T) given those before it, in packed order."""

    @abstractmethod
    def start(self, images: Tensor) -> tuple[Step, Rows]:
        """Prepare a search from image embeddings."""

    def look(self, images: Tensor, captions: np.ndarray, packing: Packing) -> Tensor:
        """(N, cells): the attention that each of those words is written with."""
        raise NotImplementedError


def model_class(architecture: str) -> Any:
    """A built-in ``Decoder`` or ``Retriever``. It is imported only now, so a stage depends on its own family alone."""
    if architecture in RETRIEVERS:
        return import_module(f"sdrsic.captioners.retrieval.{architecture}").RETRIEVER
    return import_module(f"sdrsic.captioners.{architecture}").DECODER


def parse_model(values: object, name: str, file: Path = PARAMS, code: bytes = b"") -> ModelSettings:
    """Validate a model's block against the settings of its architecture: a built-in one, or the user's ``code``."""
    architecture = values.get("architecture") if isinstance(values, dict) else None
    if architecture in BUILT_IN:
        return model_class(architecture).Settings.parse(values, name, file)
    if code:
        return import_module("sdrsic.captioners.own").settings_class(architecture, code).parse(values, name, file)
    raise SdrsicError(
        f"{file}: {name}.architecture is {architecture!r}: it should be one of {', '.join(BUILT_IN)}, "
        f"or the NAME of a file {DECODERS}/NAME.py."
    )


def parse_settings(values: object, name: str, file: Path = PARAMS, code: bytes = b"") -> CaptionerSettings:
    """The same, for a model that must have a decoder."""
    settings = parse_model(values, name, file, code)
    if not isinstance(settings, CaptionerSettings):
        raise SdrsicError(
            f"{file}: {name} is a `{settings.architecture}`, which retrieves captions and has no decoder."
        )
    return settings
