"""Saving a picture of each caption's attention."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from sdrsic.core.files import write_bytes
from sdrsic.features.encoder import Encoder
from sdrsic.report.attention import draw_attention
from sdrsic.scenes.jobs import Row

SUFFIX = ".attention.png"


class Pictures:
    """They keep the images' names and subfolders, so no two share a file."""

    def __init__(self, folder: Path, images: Sequence[str], encoder: Encoder) -> None:
        self._folder, self._encoder = folder, encoder
        self._root = os.path.commonpath([_whole(image).parent for image in images])

    def save(self, row: Row) -> None:
        image, content = Image.fromarray(self._encoder.pixels(row["image"])), io.BytesIO()
        draw_attention(image, row["caption"], row["attention"]).save(content, "PNG")
        write_bytes(self._folder / f"{_whole(row['image']).relative_to(self._root)}{SUFFIX}", content.getvalue())


def _whole(path: str) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))
