"""Karpathy-style JSON: UCM-Captions, Sydney-Captions, RSICD, and Karpathy's splits of Flickr and COCO."""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from sdrsic.data import parquet
from sdrsic.data.source import (
    MAX_BYTES,
    SPLIT_WORDS,
    Entry,
    Problem,
    ReadOptions,
    Source,
    as_id,
    as_name,
    as_text,
    is_image,
    noted,
    stem,
)
from sdrsic.data.tables import (
    TITLE_ROWS,
    Numbered,
    filled,
    find_header,
    names_image,
    not_a_header,
    read_records,
    read_table,
)
from sdrsic.runtime.errors import SdrsicError, some

KARPATHY_SUFFIXES = (".json",)
COCO_REFERENCES = 5  # a few COCO images have six or seven; the topic paper keeps five


def read_karpathy(source: Source) -> list[Entry] | None:
    content = source.json
    images = content.get("images") if isinstance(content, dict) else None
    if not isinstance(images, list) or not any(isinstance(image, dict) and "sentences" in image for image in images):
        return None
    limit = COCO_REFERENCES if content.get("dataset") == "coco" else None
    return [_karpathy_entry(source, image, f"{source}: images[{index}]", limit) for index, image in enumerate(images)]


def _karpathy_entry(source: Source, image: Any, where: str, limit: int | None) -> Entry:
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


# NWPU-Captions' JSON: each class has a list of images, whose captions are `raw`, `raw_1` and so on.

NWPU_SUFFIXES = (".json",)
RAW = re.compile(r"raw(_\d+)?")


def read_nwpu(source: Source) -> list[Entry] | None:
    content = source.json
    if not isinstance(content, dict) or not all(isinstance(images, list) for images in content.values()):
        return None
    listed = [(scene, index, image) for scene, images in content.items() for index, image in enumerate(images)]
    if not any(isinstance(image, dict) and {"filename", "raw"} <= image.keys() for _, _, image in listed):
        return None
    return [_nwpu_entry(source, image, scene, f"{source}: {scene!r}[{index}]") for scene, index, image in listed]


def _nwpu_entry(source: Source, image: Any, scene: str, where: str) -> Entry:
    if not isinstance(image, dict) or not isinstance(image.get("filename"), str):
        raise SdrsicError(f"{where} has no `filename`. Give it the name of its image file.")
    captions = [image[key] or "" for key in sorted(image) if RAW.fullmatch(key)]
    if not all(isinstance(caption, str) for caption in captions):
        raise SdrsicError(f"{where} has a caption that is not text. Put it in quotes.")
    name, split = as_name(image["filename"], where), source.split(image.get("split"), where)
    return Entry(name, as_id(image.get("imgid")), split, captions, source.group({"class": scene} | image))


# COCO caption annotations. Their split, if they have one, is in the file's name.

COCO_SUFFIXES = (".json",)


def read_coco(source: Source) -> list[Entry] | None:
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
        entries[str(number)] = _coco_entry(source, number, image, where)
    for index, annotation in enumerate(annotations):
        where = f"{source}: annotations[{index}]"
        match annotation:
            case {"image_id": given, "caption": str() | None as caption} if (number := as_id(given)) is not None:
                if str(number) not in entries:
                    entries[str(number)] = _coco_entry(source, number, {}, where)
                entries[str(number)].captions.append(caption or "")
            case _:
                raise SdrsicError(f"{where} needs an `image_id` and a `caption` that is text.")
    return list(entries.values())


def _coco_entry(source: Source, number: int | str, image: dict[str, Any], where: str) -> Entry:
    name = as_name(str(image.get("file_name") or image.get("filename") or number), where)
    return Entry(name, number, source.split(image.get("split"), where), [], source.group(image))


# JSON Lines, Hugging Face's metadata.jsonl, a JSON list of records, or a JSON object from images to captions.

RECORDS_SUFFIXES = (".json", ".jsonl", ".ndjson")


def read_json_records(source: Source) -> list[Entry] | None:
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


# Flickr8k's and Flickr30k's text files of captions, and Kaggle's copy of Flickr8k's.

FLICKR_SUFFIXES = (".txt", ".token", ".csv", ".tsv")
TOKEN = re.compile(r"([^\t#]+)#\d+(?:[\t ](.*))?")  # 1000268201.jpg#0, a tab, the caption
FIRST_TOKEN = re.compile(r"[^\t#]+#\d+\t|[^\s#]+\.\w+#\d+ ")
PIPES = re.compile(r"([^|]+)\|\s*\d+\s*\|?(.*)")  # one row of Flickr30k's results.csv lacks its second bar


def read_flickr(source: Source) -> list[Entry] | None:
    first = source.head.lstrip().partition("\n")[0]
    header = first.replace(" ", "").lower()
    if FIRST_TOKEN.match(first) and ".lemma." not in source.path.name:  # Flickr8k ships its captions lemmatized, too
        rows = _matches(source, TOKEN, 0, "IMAGE#N, a tab and a caption")
    elif header == "image_name|comment_number|comment":
        rows = _matches(source, PIPES, 1, "IMAGE|N|caption")
    elif header == "image,caption" and source.path.name == "captions.txt" and (kaggle := _kaggle(source)):
        rows = iter(kaggle)
    else:
        return None

    captions = defaultdict(list)
    for name, caption in rows:
        captions[name].append(caption.strip())
    return [Entry(name, None, None, texts) for name, texts in captions.items()]


def _matches(source: Source, pattern: re.Pattern[str], skip: int, form: str) -> Iterator[tuple[str, str]]:
    lines = [(number, line) for number, line in enumerate(source.text.split("\n"), 1) if line.strip()]
    for number, line in lines[skip:]:
        if not (found := pattern.fullmatch(line)):
            raise SdrsicError(f"{source}: line {number} should be {form}.")
        yield as_name(found[1], f"{source}: line {number}"), found[2] or ""


def _kaggle(source: Source) -> list[tuple[str, str]] | None:
    """Some copies do not quote a caption's commas. A file that is not one Flickr photo per line is a table."""
    lines = [line for line in source.text.split("\n") if line.strip()][1:]
    if not all(re.match(r"\d+(_[0-9a-f]+)?\.jpg,", line) for line in lines):
        return None
    return [(name, ",".join(parts)) for line in lines for name, *parts in csv.reader([line])]


# CSV and TSV, which include Hugging Face's metadata.csv.

DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
DELIMITERS = ",;\t|"


def read_delimited(source: Source) -> list[Entry] | None:
    csv.field_size_limit(MAX_BYTES)  # a column may hold whole images; captions have a limit of their own
    tops = {mark: list(islice(filled(_rows(source, source.head, mark)), TITLE_ROWS + 1)) for mark in DELIMITERS}
    headers = {mark: place for mark, top in tops.items() if (place := find_header(top, source.options)) is not None}
    plain = source.path.suffix.lower() == ".txt"
    if plain:  # a line of a read-me may pass for a header
        headers = {m: at for m, at in headers.items() if any(names_image(row) for _, row in tops[m][at + 1 :])}
    if headers:
        delimiter = max(headers, key=lambda mark: (len(tops[mark][headers[mark]][1]), headers[mark]))
        (_, header), *rows = _all_rows(source, delimiter)[headers[delimiter] :]
        return read_table(source, header, rows, "line")
    for delimiter, top in tops.items():
        if _is_bare(top):
            return read_table(source, ["image", "caption"], _all_rows(source, delimiter), "line")
    if not plain:
        not_a_header(source, max((row for top in tops.values() for _, row in top[:3]), key=len, default=()))
    return None


def _is_bare(top: list[Numbered]) -> bool:
    """Whether it is images and sentences without a header, as `sdrsic caption` prints. Class labels are shorter."""
    rows = [row for _, row in top[:TITLE_ROWS]]
    if not all(len(row) == 2 and is_image(as_text(row[0])) for row in rows[:-1] or rows):
        return False
    return 2 * sum(len(as_text(row[-1]).split()) > 2 for row in rows) > len(rows)


def _all_rows(source: Source, delimiter: str) -> list[Numbered]:
    try:
        return list(filled(_rows(source, source.text, delimiter, strict=True)))
    except SdrsicError:
        # Many programs write tabs with no quoting, so a caption may start with a quotation.
        lines = [(number, line.split("\t")) for number, line in enumerate(source.text.split("\n"), 1)]
        if delimiter != "\t" or any(line[0].startswith('"') for _, line in lines):
            raise
        return list(filled(lines))


def _rows(source: Source, text: str, delimiter: str, strict: bool = False) -> Iterator[Numbered]:
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise SdrsicError(
            f"{source}: line {line} opens a quotation mark that does not close at the end of its cell. "
            'Put the whole cell in quotes, and write each " within it as "".'
        ) from None


# Excel workbooks: one sheet of captions, or a sheet per split.

XLSX_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_xlsx(source: Source) -> list[Entry] | None:
    if source.path.suffix.lower() in (".xls", ".ods"):
        source.hint = f"Save {source} as .xlsx or CSV."
        return None
    sheets, wanted = _sheets(source), source.options.sheet
    if wanted is not None:
        if wanted not in sheets:
            raise SdrsicError(f"{source} has no sheet {wanted!r}. It has {some(list(map(repr, sheets)), 12)}.")
        sheets = {wanted: sheets[wanted]}
    places = {name: at for name, rows in sheets.items() if (at := find_header(rows, source.options)) is not None}
    if not places:
        widest = (row for rows in sheets.values() for _, row in rows[:3])
        not_a_header(source, max(widest, key=lambda row: sum(map(bool, map(as_text, row))), default=()))
        return None
    splits = {name: SPLIT_WORDS.get(name.strip().lower()) if len(places) > 1 else None for name in places}
    if len(places) > 1 and None in splits.values():
        raise SdrsicError(f"{source} has captions in the sheets {some(list(map(repr, places)))}. Choose with --sheet.")

    entries = []
    for name, place in places.items():
        (_, header), *rows = sheets[name][place:]
        table = read_table(source, header, rows, f"sheet {name!r}, row")
        entries += [replace(entry, split=entry.split or source.split(splits[name], name)) for entry in table]
    return entries


def _sheets(source: Source) -> dict[str, list[Numbered]]:
    """The rows of each sheet that is not hidden. A formula gives the value that was saved with it."""
    import openpyxl

    sheets = {}
    try:
        with zipfile.ZipFile(source.path) as archive:
            source.require_size(sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename))
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and extensions that openpyxl leaves out
            closing(openpyxl.load_workbook(source.path, read_only=True, data_only=True)) as book,
        ):
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible" or sheet.title == source.options.sheet:
                    sheet.reset_dimensions()  # some programs record them wrongly
                    sheets[sheet.title] = list(filled(enumerate(sheet.iter_rows(values_only=True), 1)))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, SyntaxError, TypeError, ValueError):
        raise SdrsicError(f"{source} is damaged, encrypted or not a workbook. Save it again as .xlsx or CSV.") from None
    return sheets


# A text file beside each image, `a.txt` or `a.jpg.txt` for `a.jpg`, with a caption on each line.

MAX_SIDECAR_BYTES = 1_000_000
ABOUT = re.compile(r"read_?me|licen[cs]e|copying|notes?|classes|labels|requirements|sources?")


def pair_sidecars(texts: Sequence[str], images: Sequence[str]) -> dict[str, str]:
    """The image of each text file that has one. Where two differ only in suffix, it is the name that they share."""
    beside: dict[tuple[str, str], list[str]] = {}
    for image in images:
        beside.setdefault(_place(image), []).append(image)
    found = {text: beside[_place(text[:-4])] for text in texts if _place(text[:-4]) in beside}
    return {text: matches[0] if len(matches) == 1 else text[:-4] for text, matches in found.items()}


def orphan_sidecars(texts: Sequence[str], paired: dict[str, str]) -> dict[str, str]:
    """Those of the other text files that lie among captions, so that their image must be missing."""
    folders = {_place(text)[0] for text in paired}
    return {text: text[:-4] for text in texts if _place(text)[0] in folders and not ABOUT.fullmatch(stem(text[:-4]))}


def read_sidecars(folder: Path, images: dict[str, str], options: ReadOptions) -> tuple[list[Entry], list[Problem]]:
    entries, western = [], []
    for text, image in sorted(images.items()):
        source = Source(folder / text, options)
        if source.path.stat().st_size > MAX_SIDECAR_BYTES:
            raise SdrsicError(f"{source} is over 1 MB, the limit for one image's captions. Shorten or move it.")
        captions = [line.strip() for line in source.text.split("\n") if line.strip()]
        entries.append(Entry(as_name(image, str(source)), None, None, captions or [""]))
        western += [text] * len(source.problems)
    return entries, noted("windows_1252", western, "{} [file is|files are] not UTF-8, and read as Windows-1252.")


def _place(path: str) -> tuple[str, str]:
    return path.rpartition("/")[0], stem(path)


LAYOUTS = {
    "karpathy": (KARPATHY_SUFFIXES, read_karpathy),
    "nwpu": (NWPU_SUFFIXES, read_nwpu),
    "coco": (COCO_SUFFIXES, read_coco),
    "records": (RECORDS_SUFFIXES, read_json_records),
    "flickr": (FLICKR_SUFFIXES, read_flickr),
    "delimited": (DELIMITED_SUFFIXES, read_delimited),
    "xlsx": (XLSX_SUFFIXES, read_xlsx),
    "parquet": (parquet.SUFFIXES, parquet.read),
}
