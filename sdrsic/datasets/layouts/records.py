"""JSON Lines, Hugging Face's metadata.jsonl, a JSON list of records, or a JSON object from images to captions."""

from sdrsic.core.errors import SdrsicError
from sdrsic.datasets.reading.entry import Entry, is_image
from sdrsic.datasets.reading.source import Source
from sdrsic.datasets.reading.table import read_records

SUFFIXES = (".json", ".jsonl", ".ndjson")


def read(source: Source) -> list[Entry] | None:
    content = source.json
    if isinstance(content, dict) and content and all(map(is_image, content)):
        content = [{"image": name} | (v if isinstance(v, dict) else {"caption": v}) for name, v in content.items()]
    elif isinstance(content, dict):  # such as {"version": 2, "data": [...]}
        lists = [value for value in content.values() if isinstance(value, list)]
        content = lists[0] if len(lists) == 1 else None
    if not isinstance(content, list):
        return None
    entries = read_records(source, [record for record in content if isinstance(record, dict)])
    if entries and (odd := [number for number, record in enumerate(content, 1) if not isinstance(record, dict)]):
        raise SdrsicError(f"{source}: record {odd[0]} is not an object with an image and a caption. Mend or delete it.")
    return entries
