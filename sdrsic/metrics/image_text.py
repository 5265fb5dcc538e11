"""How well a caption fits its image, as CLIPScore measures it (Hessel et al. 2021). It needs no references.

The score is the cosine between the image's features and the caption's vector from the same encoder's text tower, or 0
if that is negative. The paper's factor of 2.5 and its prompt were chosen for CLIP, and are left out.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import encode_images
from sdrsic.encoders.text import TextTower
from sdrsic.formats.features import EncoderInfo, FeatureFile, Features
from sdrsic.formats.model_folder import ABOUT, READY, read_about
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.runtime.devices import pick_device
from sdrsic.runtime.errors import SdrsicError


def text_tower(encoder: EncoderInfo) -> TextTower:
    """Return the encoder's text tower, or raise an error that says how to get one."""
    if tower := TextTower.of(encoder, pick_device()):
        return tower
    raise SdrsicError(
        f"The `image_text` metric uses the first encoder of grid.encoders, and {encoder['weights']} has no text tower. "
        "List a SigLIP encoder first, such as siglip2_fast, or take image_text out of `metrics`."
    )


class ImageText:
    """This compares captions with images in one encoder's space, and encodes each image and each text only once."""

    def __init__(self, encoder: EncoderInfo, features: Callable[[list[str]], np.ndarray]) -> None:
        """``features`` returns the encoder's rows for the images with these names."""
        self._features, self._tower = features, text_tower(encoder)
        self.parameters = {
            "encoder": encoder["weights"],
            "sha256": encoder["weights_sha256"][:12],
            "size": encoder["preprocessing"]["size"],
        }
        self.images: dict[str, np.ndarray] = {}
        self.texts: dict[str, np.ndarray] = {}

    @classmethod
    def from_features(cls, path: Path) -> Self:
        """Use the features that the pipeline has cached, and the encoder that made them."""
        rows = partial(Features, path, device=torch.device("cpu"))
        return cls(FeatureFile(path).about, lambda names: rows(names).pooled(np.arange(len(names))).numpy())

    @classmethod
    def from_files(cls, files: Callable[[list[str]], Sequence[Path]]) -> Self:
        """Use the ready model's encoder. ``files`` returns the files of the images with these names."""
        encoder = Encoder.from_about(read_about(READY)["encoder"], READY / ABOUT, pick_device(), ImagerySettings())
        return cls(encoder.about, lambda names: np.concatenate(list(encode_images(encoder, files(names)))))

    def cosines(self, captions: Sequence[str], images: Sequence[str]) -> np.ndarray:
        """Return the cosine between each caption and its image."""
        if new := sorted(set(images) - self.images.keys()):
            rows = self._features(new)[:, : self._tower.width]
            self.images.update(zip(new, rows / np.linalg.norm(rows, axis=1, keepdims=True), strict=True))
        if new := sorted(set(captions) - self.texts.keys()):
            self.texts.update(zip(new, self._tower(new).cpu().numpy(), strict=True))
        return np.array([self.texts[text] @ self.images[image] for text, image in zip(captions, images, strict=True)])
