"""Predictions in COCO's results format: a list of ``{"image_id": ..., "caption": ...}``."""

from collections import defaultdict
from collections.abc import Container, Sequence
from pathlib import Path

from sdrsic.core.errors import SdrsicError, some
from sdrsic.core.files import read_json
from sdrsic.datasets.layouts import Entry, as_id


def read_results(path: Path, names: Container[str] = ()) -> dict[str, str]:
    """Each image's caption, by its ``file_name`` if that is among ``names``, else by its id as text.

    A name is the safer of the two: UCM's 1.tif has the id 0.
    """
    results = read_json(path)
    if not isinstance(results, list) or not results:
        raise SdrsicError(f'{path} is not COCO results. Expected [{{"image_id": 1, "caption": "..."}}, ...].')
    captions = {}
    for index, result in enumerate(results):
        match result:
            case {"image_id": given, "caption": str(caption)} if (image := as_id(given)) is not None:
                if str(result.get("file_name")) in names:
                    image = result["file_name"]
                if str(image) in captions:
                    raise SdrsicError(f"{path} has two captions for image {image}. Keep one per image.")
                captions[str(image)] = caption
            case _:
                raise SdrsicError(f"{path}: entry {index} needs an `image_id` and a `caption` that is text.")
    return captions


def match_entries(ids: Sequence[str], entries: Sequence[Entry], source: Path) -> list[Entry]:
    """The entry that each id stands for: by the annotations' own id, by name, or by file name without folders."""
    by_id, by_file = defaultdict(list), defaultdict(list)
    for entry in entries:
        for key in {entry.name, str(entry.number)}:
            by_id[key].append(entry)
        by_file[_file_name(entry.name)].append(entry)

    found = {image: by_id.get(image) or by_file[_file_name(image)] for image in ids}
    if unknown := [image for image, matches in found.items() if not any(match.captions for match in matches)]:
        raise SdrsicError(f"{source} has no captions for the image_id {some(unknown)}. Give the matching annotations.")
    if unclear := [image for image, matches in found.items() if len(matches) > 1]:
        raise SdrsicError(f"{source} has several images that match {some(unclear)}. Use their full names as image_id.")
    taken: dict[str, str] = {}
    for image, (entry,) in found.items():
        if taken.setdefault(entry.name, image) != image:
            raise SdrsicError(f"The ids {taken[entry.name]} and {image} both stand for {entry.name}. Keep one of them.")
    return [entry for (entry,) in found.values()]


def _file_name(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]
