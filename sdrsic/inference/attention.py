"""Pictures of where each word of a caption looked."""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sdrsic.runtime.files import write_bytes

SUFFIX = ".attention.png"
PANEL, LABEL, GAP, ACROSS = 176, 30, 8, 6
SHADE = 0.15  # the brightness of what a word does not look at


def draw_attention(image: Image.Image, caption: str, maps: np.ndarray) -> Image.Image:
    """Draw the image, and then a copy for each word that is lit by that word's map, (words, side, side)."""
    plain = np.asarray(image.resize((PANEL, PANEL), Image.Resampling.LANCZOS))
    panels = [("", plain), *((word, _lit(plain, one)) for word, one in zip(caption.split(), maps, strict=True))]
    across, step = min(ACROSS, len(panels)), (PANEL + GAP, PANEL + LABEL + GAP)
    sheet = Image.new("RGB", (GAP + across * step[0], GAP + math.ceil(len(panels) / across) * step[1]), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for place, (word, pixels) in enumerate(panels):
        x, y = GAP + place % across * step[0], GAP + place // across * step[1]
        sheet.paste(Image.fromarray(pixels), (x, y))
        pen.text((x + PANEL / 2, y + PANEL + LABEL / 2), word, "black", font, anchor="mm")
    return sheet


def _lit(pixels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    light = Image.fromarray(weights / weights.max()).resize((PANEL, PANEL), Image.Resampling.BICUBIC)
    return (pixels * (SHADE + (1 - SHADE) * np.asarray(light).clip(0, 1))[:, :, None]).astype(np.uint8)


class AttentionFolder:
    """This saves the pictures in a folder. They keep their images' names and subfolders, so that no two clash."""

    def __init__(self, folder: Path, images: Sequence[str]) -> None:
        self._folder, self._root = folder, os.path.commonpath([_absolute(image).parent for image in images])

    def save(self, image: str, drawing: Image.Image) -> None:
        content = io.BytesIO()
        drawing.save(content, "PNG")
        write_bytes(self._folder / f"{_absolute(image).relative_to(self._root)}{SUFFIX}", content.getvalue())


def _absolute(path: str) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))
