"""Turning nested JSON into the rows of a table: finding where the records lie, and what their columns are."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sdrsic.data.captions.entries import SPLIT_WORDS, AnnotationFile, Entry, is_image, noted
from sdrsic.data.captions.tables import caption_families, is_header, is_prose, names_image, not_a_header, read_table
from sdrsic.results.files import as_text, filled
from sdrsic.runtime.errors import SdrsicError, some

DEPTH = 4  # of the objects within objects that are looked into

SPEAKER, SAID = ("role", "from", "speaker"), ("content", "value", "text", "parts")
ANSWERING = ("assistant", "gpt", "model", "bot", "ai")
PLACEHOLDER = re.compile(r"<image>|<img>(.*?)</img>")  # where a question has its image

Record = Mapping[str, Any]


def read_json_records(file: AnnotationFile) -> list[Entry] | None:
    """Read JSON Lines, or JSON whose records are in a list, under a key, or grouped by image or by split."""
    content = _records_in(file, file.json, DEPTH)
    entries = read_records(file, [record for record in content if isinstance(record, dict)])
    if entries and (odd := [number for number, record in enumerate(content, 1) if not isinstance(record, dict)]):
        raise SdrsicError(f"{file}: record {odd[0]} is not an object with an image and a caption. Mend or delete it.")
    return entries


def read_by_id(file: AnnotationFile) -> list[Entry] | None:
    """Read a JSON object that maps ids to captions, as pycocoevalcap takes them."""
    content = file.json
    if not isinstance(content, dict) or not any(content.values()):
        return None
    if caption_families(list(content)) or names_image(list(content.values())):  # the keys are fields, not ids
        return None
    records = _by_image(content)
    prose = len(content) > 1 and any(is_prose([record.get(name) for record in records]) for name in header_of(records))
    return read_records(file, records) if prose or file.options.predicted else None


def read_one_record(file: AnnotationFile) -> list[Entry] | None:
    """Read the JSON file of a single image. If it names no image, the file's own name is taken."""
    if not isinstance(file.json, dict):
        return None
    columns = _columns(file.json)[0]
    if file.options.image_column or names_image(list(columns.values())):
        return read_records(file, [file.json])
    not_a_header(file, list(columns), "keys")
    has_prose = any(is_prose([cell]) for cell in columns.values())
    return read_records(file, [file.json | {"file_name": file.path.stem}]) if has_prose else None


def read_records(file: AnnotationFile, records: Sequence[Record]) -> list[Entry] | None:
    """Read records as a table, whose columns are their keys."""
    flattened = list(map(_columns, records))
    header = header_of([columns for columns, _ in flattened])
    rows = list(filled(enumerate(([columns.get(name) for name in header] for columns, _ in flattened), 1)))
    if not is_header(header, rows[0][1] if rows else (), file.options):
        not_a_header(file, header, "keys")
        return None
    others = [answer[:40] for _, answers in flattened for answer in answers]
    file.problems += noted("other_answers", others, "{} [answer|answers] to later questions [is|are] left out.")
    return read_table(file, header, rows, "record")


def header_of(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record))


# Where the records lie.


def _records_in(file: AnnotationFile, content: Any, depth: int) -> list[Any]:
    """Return the list of records in parsed JSON, looking at most ``depth`` levels down."""
    if isinstance(content, list):
        return content
    if not isinstance(content, dict) or not content or not depth:
        return []
    if all(map(is_image, content)):
        return _by_image(content)
    if all(isinstance(value, dict) and _names_one_image(value) for value in content.values()):
        return list(content.values())  # each under its id
    if parallel := _parallel(content):
        return parallel

    parts = {name: _records_in(file, value, depth - 1) for name, value in content.items()}
    parts = {name: part for name, part in parts.items() if part and isinstance(part[0], dict)}
    if len(parts) > 1 or _names_one_image(content):  # the others list classes, licences or the objects in an image
        parts = {name: part for name, part in parts.items() if _are_captioned(file, part[0])}
    if len(parts) < 2:
        return next(iter(parts.values()), [])
    if any(name.lower() in SPLIT_WORDS for name in parts):
        return [{"split": name} | r if isinstance(r, dict) else r for name, part in parts.items() for r in part]
    named = [{v for r in part if isinstance(r, dict) for v in r.values() if _is_name(v)} for part in parts.values()]
    if len(set().union(*named)) < sum(map(len, named)) or not all(named):  # they are not classes, but rivals
        file.hint = f"{file} has captions under each of the keys {some(list(map(repr, parts)))}. Keep one of them."
        return []
    return [record for part in parts.values() for record in part]


def _by_image(content: Record) -> list[Record]:
    return [
        {"image": name} | (item if isinstance(item, dict) else {"caption": item})
        for name, value in content.items()
        for item in (value if _is_list_of_objects(value) and not _turns(value) else [value])
    ]


def _parallel(content: Record) -> list[Record]:
    """Return the records in lists of equal length, as in ``{"images": [...], "captions": [...]}``."""
    lists = {name: value for name, value in content.items() if isinstance(value, list)}
    length = max((len(value) for value in lists.values() if names_image(value[:1])), default=0)
    lists = {name: value for name, value in lists.items() if len(value) == length}
    if length < 2 or len(lists) < 2:
        return []
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _is_name(value: object) -> bool:
    return isinstance(value, str) and names_image([value])


def _names_one_image(record: Record) -> bool:
    return any(map(_is_name, record.values()))


def _are_captioned(file: AnnotationFile, record: Record) -> bool:
    columns = _columns(record)[0]
    header, row = list(columns), list(columns.values())
    return is_header(header, row, file.options) and (names_image(row) or "image_id" in header)


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


# What a record's columns are.


def _columns(record: Record) -> tuple[dict[str, Any], list[str]]:
    """Return a record's columns, and the answers in its conversation that are not captions.

    A conversation becomes a column of captions, and may also name the image.
    """
    columns, others = dict(_nested(_labelled(record), DEPTH)), []
    for name, value in list(columns.items()):
        if turns := _turns(value):
            columns[name], later = _answers(turns)
            others += later
            if not names_image(list(columns.values())):
                columns[f"{name}.image"] = list(dict.fromkeys(_images_in(value, DEPTH + 1)))
    return columns, others


def _nested(record: Record, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield a record's fields, and those of the objects within it under names such as ``data.image``."""
    for name, value in record.items():
        yield name, value
        if isinstance(value, dict) and depth:
            yield from ((f"{name}.{inner}", cell) for inner, cell in _nested(value, depth - 1))


def _labelled(record: Record) -> Record:
    """Flatten a task of Label Studio into its data and what people entered, without drafts. Keep other records."""
    annotations = record.get("annotations")
    if not isinstance(record.get("data"), dict) or not isinstance(annotations, list):
        return record
    texts, tags = defaultdict[str, list[str]](list), []
    for annotation in annotations:
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                for result in results:
                    match result:
                        case {"from_name": str(name), "value": {"text": list(text), **region}} if not region:
                            texts[name] += text
                        case {"value": {"choices": list(choices)}}:
                            tags += choices
    return {"data": record["data"], "tags": tags} | {name: {"text": text} for name, text in texts.items()}


def _turns(value: Any) -> list[tuple[bool, str]]:
    """Return whether each turn of a conversation is an answer, with its text. Any other value has no turns."""
    if not _is_list_of_objects(value):
        return []
    if all({"user", "assistant"} <= turn.keys() for turn in value):
        return [(who == "assistant", _said(turn[who])) for turn in value for who in ("user", "assistant")]
    speakers = [as_text(_first(turn, SPEAKER)).lower() for turn in value]
    if {"user", "human"}.isdisjoint(speakers) and "assistant" not in speakers:
        return []
    return [(who in ANSWERING, _said(_first(turn, SAID))) for who, turn in zip(speakers, value, strict=True)]


def _said(content: object) -> str:
    parts = content if isinstance(content, list) else [content]
    return " ".join(as_text(part.get("text") if isinstance(part, dict) else part) for part in parts).strip()


def _answers(turns: Sequence[tuple[bool, str]]) -> tuple[list[str], list[str]]:
    """Return the answers to the first question, however often it is asked, and then those to other questions."""
    question, answers = "", defaultdict(list)
    for is_answer, text in turns:
        if is_answer:
            answers[question].append(text)
        else:
            question = PLACEHOLDER.sub("", text).strip()
    first, *later = answers.values() or [[]]
    return first, [answer for texts in later for answer in texts]


def _images_in(value: object, depth: int) -> Iterator[str]:
    """Yield the images that a conversation names in its messages."""
    if isinstance(value, str):
        yield from filter(None, PLACEHOLDER.findall(value))
    elif isinstance(value, dict | list) and depth:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from [item] if name not in SAID and names_image([item]) else _images_in(item, depth - 1)


def _first(record: Record, names: Sequence[str]) -> Any:
    return next((record[name] for name in names if name in record), None)
