"""COCO caption annotations. They name no split, so they serve as references for scoring."""

from collections import defaultdict
from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.core.files import read_json
from sdrsic.datasets.layouts import Entry

SUFFIXES = (".json",)


def read(path: Path) -> list[Entry] | None:
    content = read_json(path)
    annotations = content.get("annotations") if isinstance(content, dict) else None
    if not isinstance(annotations, list) or not any(isinstance(a, dict) and "caption" in a for a in annotations):
        return None
    captions = defaultdict(list)
    for index, annotation in enumerate(annotations):
        match annotation:
            case {"image_id": int() | str() as number, "caption": str(caption)}:
                captions[number].append(caption)
            case _:
                raise SdrsicError(f"{path}: annotations[{index}] needs an `image_id` and a `caption` that is text.")
    names = {}
    for image in content.get("images") or []:
        match image:
            case {"id": int() | str() as number, "file_name": str(name)}:
                names[number] = name
    return [Entry(names.get(number, str(number)), number, None, texts) for number, texts in captions.items()]
