"""Small copies of the test images and of a few training ones, so that the report needs no raw data."""

import base64
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sdrsic.formats.dataset import read_image_list, read_splits
from sdrsic.imagery.images import open_rgb
from sdrsic.imagery.pixels import read_imagery
from sdrsic.runtime.devices import workers
from sdrsic.runtime.files import read_versioned, write_json
from sdrsic.runtime.progress import progress, say

FORMAT = 1
SIDE, QUALITY = 160, 60
MOST = {"train": 12, "test": 5000}

Thumbnails = dict[str, dict[str, str | None]]  # split -> image name -> its WebP in base 64


def make_thumbnails(ingested: Path, folder: Path) -> Thumbnails:
    """Choose the images and shrink them. If their ``folder`` is missing, the same ones are listed without pictures."""
    splits, imagery = read_splits(ingested / "splits.json"), read_imagery(ingested / "imagery.json")
    chosen: Thumbnails = {split: dict.fromkeys(_spaced(list(splits[split]), most)) for split, most in MOST.items()}
    if not folder.exists():  # a laptop must still train and score
        say(
            f"{folder} is not here, so the report will have no pictures. "
            f"Where the images are, run `sdrsic repro --force --downstream thumbnails@{ingested.name}`."
        )
        return chosen
    paths = dict(read_image_list(ingested / "images.csv"))

    def shrink(name: str) -> str:
        image, webp = open_rgb(folder / paths[name], imagery), io.BytesIO()
        image.thumbnail((SIDE, SIDE))
        image.save(webp, "WEBP", quality=QUALITY)
        return base64.b64encode(webp.getvalue()).decode()

    with ThreadPoolExecutor(workers()) as pool, progress("Thumbnails", sum(map(len, chosen.values()))) as advance:
        for images in chosen.values():
            for name, picture in zip(images, pool.map(shrink, images), strict=True):
                images[name] = picture
                advance(1)
    return chosen


def write_thumbnails(path: Path, thumbnails: Thumbnails) -> None:
    write_json(path, {"format": FORMAT, "thumbnails": thumbnails}, indent=0)


def read_thumbnails(path: Path) -> Thumbnails:
    return dict(read_versioned(path, FORMAT)["thumbnails"])


def _spaced(names: Sequence[str], most: int) -> list[str]:
    """Choose evenly spaced names, since datasets are usually in the order of their classes."""
    count = min(most, len(names))
    return [names[(2 * place + 1) * len(names) // (2 * count)] for place in range(count)]
