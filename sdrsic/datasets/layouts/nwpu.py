"""NWPU-Captions' JSON: each class has a list of images, whose captions are `raw`, `raw_1` and so on."""

import re
from typing import Any

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.entry import Entry, as_id, as_name
from sdrsic.datasets.reading.source import Source

SUFFIXES = (".json",)
RAW = re.compile(r"raw(_\d+)?")


def read(source: Source) -> list[Entry] | None:
    content = source.json
    if not isinstance(content, dict) or not all(isinstance(images, list) for images in content.values()):
        return None
    listed = [(scene, index, image) for scene, images in content.items() for index, image in enumerate(images)]
    if not any(isinstance(image, dict) and {"filename", "raw"} <= image.keys() for _, _, image in listed):
        return None
    return [_entry(source, image, scene, f"{source}: {scene!r}[{index}]") for scene, index, image in listed]


def _entry(source: Source, image: Any, scene: str, where: str) -> Entry:
    if not isinstance(image, dict) or not isinstance(image.get("filename"), str):
        raise SdrsicError(f"{where} has no `filename`. Give it the name of its image file.")
    captions = [image[key] or "" for key in sorted(image) if RAW.fullmatch(key)]
    if not all(isinstance(caption, str) for caption in captions):
        raise SdrsicError(f"{where} has a caption that is not text. Put it in quotes.")
    name, split = as_name(image["filename"], where), source.split(image.get("split"), where)
    return Entry(name, as_id(image.get("imgid")), split, captions, source.group({"class": scene} | image))
