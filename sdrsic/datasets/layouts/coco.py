"""COCO caption annotations. Their split, if they have one, is in the file's name."""

from typing import Any

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.entry import Entry, as_id, as_name
from sdrsic.datasets.reading.source import Source

SUFFIXES = (".json",)


def read(source: Source) -> list[Entry] | None:
    content = source.json
    annotations = content.get("annotations") if isinstance(content, dict) else None
    if not isinstance(annotations, list) or not any(isinstance(a, dict) and "caption" in a for a in annotations):
        return None
    entries: dict[str, Entry] = {}  # by id as text: one file may have both 7 and "7"
    listed = content.get("images")
    for index, image in enumerate(listed if isinstance(listed, list) else []):
        where = f"{source}: images[{index}]"
        if not isinstance(image, dict) or (number := as_id(image.get("id"))) is None:
            raise SdrsicError(f"{where} has no `id`. Give it the `image_id` of its captions.")
        if str(number) in entries:
            raise SdrsicError(f"{where} has the id {number!r} of an earlier image. Give each its own.")
        entries[str(number)] = _entry(source, number, image, where)
    for index, annotation in enumerate(annotations):
        where = f"{source}: annotations[{index}]"
        match annotation:
            case {"image_id": given, "caption": str() | None as caption} if (number := as_id(given)) is not None:
                if str(number) not in entries:
                    entries[str(number)] = _entry(source, number, {}, where)
                entries[str(number)].captions.append(caption or "")
            case _:
                raise SdrsicError(f"{where} needs an `image_id` and a `caption` that is text.")
    return list(entries.values())


def _entry(source: Source, number: int | str, image: dict[str, Any], where: str) -> Entry:
    name = as_name(str(image.get("file_name") or image.get("filename") or number), where)
    return Entry(name, number, source.split(image.get("split"), where), [], source.group(image))
