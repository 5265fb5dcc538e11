"""A frozen encoder: images in, one vector each out, with the preprocessing that belongs to its weights."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from PIL import Image

from sdrsic.core.params import Settings
from sdrsic.features.resnet import for_device, plain_resnet
from sdrsic.features.settings import EncoderSettings
from sdrsic.features.store import About
from sdrsic.features.weights import find_weights
from sdrsic.imagery.images import Source, open_rgb
from sdrsic.runtime import to_device


class Preprocessing(Settings):
    """The whole image is resized to a square: a crop could cut off what its captions describe."""

    size: int
    resize: Literal["bilinear"] = "bilinear"
    mean: list[float] = [0.485, 0.456, 0.406]
    std: list[float] = [0.229, 0.224, 0.225]


class Encoder:
    def __init__(self, settings: EncoderSettings, preprocessing: Preprocessing, device: torch.device) -> None:
        path = find_weights(settings.weights, settings.revision)
        digest = settings.require_hash(path)
        self.device, self._size = device, preprocessing.size
        network, self.width = plain_resnet(settings.architecture, path)
        self._network = for_device(network, device)
        self._mean, self._std = (255 * torch.tensor(x, device=device) for x in (preprocessing.mean, preprocessing.std))
        self.about: About = {
            **settings.expects(),
            "weights_sha256": digest,
            "preprocessing": preprocessing.model_dump(),
            "precision": "mixed float16" if device.type == "cuda" else "float32",
        }

    @classmethod
    def from_settings(cls, settings: EncoderSettings, device: torch.device) -> Self:
        return cls(settings, Preprocessing(size=settings.image_size), device)

    @classmethod
    def from_about(cls, about: About, source: Path, device: torch.device) -> Self:
        """The encoder that made the features that ``source`` describes."""
        values = {
            "architecture": about.get("encoder"),
            "weights": about.get("weights"),
            "revision": about.get("revision"),
            "sha256": about.get("weights_sha256"),
        }
        preprocessing = Preprocessing.parse(about.get("preprocessing"), "encoder.preprocessing", source)
        return cls(EncoderSettings.parse(values, "encoder", source), preprocessing, device)

    def pixels(self, source: Source) -> np.ndarray:
        """(size, size, 3) bytes. They stay bytes until they reach the device, which is a quarter of the traffic."""
        return np.asarray(open_rgb(source).resize((self._size, self._size), Image.Resampling.BILINEAR))

    @torch.no_grad()
    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """(B, size, size, 3) bytes to (B, width) features."""
        images = ((to_device(pixels, self.device) - self._mean) / self._std).permute(0, 3, 1, 2)  # channels last
        with torch.autocast("cuda", torch.float16, enabled=self.device.type == "cuda"):
            return self._network(images).float().cpu().numpy()
