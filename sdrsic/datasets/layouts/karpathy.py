"""Karpathy-style JSON: UCM-Captions, Sydney-Captions, RSICD, and Karpathy's splits of Flickr and COCO."""

from typing import Any

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.entry import Entry, as_id, as_name
from sdrsic.datasets.reading.source import Source

SUFFIXES = (".json",)
COCO_REFERENCES = 5  # a few COCO images have six or seven; the topic paper keeps five


def read(source: Source) -> list[Entry] | None:
    content = source.json
    images = content.get("images") if isinstance(content, dict) else None
    if not isinstance(images, list) or not any(isinstance(image, dict) and "sentences" in image for image in images):
        return None
    limit = COCO_REFERENCES if content.get("dataset") == "coco" else None
    return [_entry(source, image, f"{source}: images[{index}]", limit) for index, image in enumerate(images)]


def _entry(source: Source, image: Any, where: str, limit: int | None) -> Entry:
    if not isinstance(image, dict) or not isinstance(image.get("filename"), str):
        raise SdrsicError(f"{where} has no `filename`. Give it the name of its image file.")
    name = as_name("/".join(str(image[key]).strip() for key in ("filepath", "filename") if image.get(key)), where)
    # `raw`, never `tokens`: the two disagree in UCM, where the tokens have the typos.
    sentences = image.get("sentences")
    if not isinstance(sentences, list) or not all(
        isinstance(sentence, dict) and isinstance(sentence.get("raw", 0), str | None) for sentence in sentences
    ):
        raise SdrsicError(f'{where} ({name}) needs `sentences` of the form [{{"raw": "A caption."}}].')
    return Entry(
        name,
        as_id(image.get("cocoid", image.get("imgid"))),
        source.split(image.get("split"), f"{where} ({name})"),
        [sentence["raw"] or "" for sentence in sentences[:limit]],
        source.group(image),
    )
