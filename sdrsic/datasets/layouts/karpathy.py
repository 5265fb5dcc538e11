"""Karpathy-style JSON: UCM-Captions, Sydney-Captions, RSICD, and Karpathy's splits of Flickr and COCO."""

from pathlib import Path
from typing import Any

from sdrsic.core.errors import SdrsicError
from sdrsic.core.files import read_json
from sdrsic.datasets.layouts import Entry, as_id

SUFFIXES = (".json",)
COCO_REFERENCES = 5  # a few COCO images have six or seven; the topic paper keeps five
SPLITS = {"train": "train", "restval": "train", "test": "test"} | dict.fromkeys(["val", "valid", "validation"], "val")


def read(path: Path) -> list[Entry] | None:
    content = read_json(path)
    images = content.get("images") if isinstance(content, dict) else None
    if not isinstance(images, list) or not any(isinstance(image, dict) and "sentences" in image for image in images):
        return None
    limit = COCO_REFERENCES if content.get("dataset") == "coco" else None
    return [_entry(image, f"{path}: images[{index}]", limit) for index, image in enumerate(images)]


def _entry(image: Any, where: str, limit: int | None) -> Entry:
    if not isinstance(image, dict) or not isinstance(image.get("filename"), str):
        raise SdrsicError(f"{where} has no `filename`. Give it the name of its image file.")
    name = "/".join(str(image[key]).strip() for key in ("filepath", "filename") if image.get(key))
    split = image.get("split")
    if split is not None and str(split).strip().lower() not in SPLITS:
        raise SdrsicError(f"{where} ({name}) has the split {split!r}. Use train, val or test.")
    # `raw`, never `tokens`: the two disagree in UCM, where the tokens have the typos.
    sentences = image.get("sentences")
    if not isinstance(sentences, list) or not all(
        isinstance(sentence, dict) and isinstance(sentence.get("raw"), str) for sentence in sentences
    ):
        raise SdrsicError(f'{where} ({name}) needs `sentences` of the form [{{"raw": "A caption."}}].')
    return Entry(
        name.replace("\\", "/").removeprefix("./"),
        as_id(image.get("cocoid", image.get("imgid"))),
        split and SPLITS[split.strip().lower()],
        [sentence["raw"] for sentence in sentences[:limit]],
    )
