"""A reader for each layout of annotations. It returns a file's entries, or None if the file has another layout."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from defusedxml import DefusedXmlException, ElementTree

from sdrsic.data.captions import embedded
from sdrsic.data.captions.entries import (
    SPLIT_WORDS,
    AnnotationFile,
    Entry,
    Problem,
    ReadOptions,
    as_id,
    as_name,
    is_image,
    not_utf8,
    stem,
)
from sdrsic.data.captions.records import header_of, read_by_id, read_json_records, read_one_record, read_records
from sdrsic.data.captions.tables import (
    captions_in,
    choose_captions,
    find_header,
    is_header,
    joined,
    names_image,
    not_a_header,
    read_table,
    split_in,
)
from sdrsic.results import reading as results
from sdrsic.results.files import TITLE_ROWS, Numbered, as_text, filled, require_path
from sdrsic.runtime.errors import SdrsicError, some

COCO_REFERENCES = 5  # a few COCO images have six or seven; the topic paper keeps five

RAW = re.compile(r"raw(_\d+)?")

TOKEN = re.compile(r"([^\t#]+)#\d+(?:[\t ](.*))?")  # 1000268201.jpg#0, a tab, the caption
FIRST_TOKEN = re.compile(r"[^\t#]+#\d+\t|[^\s#]+\.\w+#\d+ ")
PIPES = re.compile(r"([^|]+)\|\s*\d+\s*\|?(.*)")  # one row of Flickr30k's results.csv lacks its second bar

CAPTION_LIST = re.compile(r"(?<![a-z])(cap|caption|sentence|text|description|ref|reference)s?(?![a-z])", re.IGNORECASE)
NAME_LIST = re.compile(r"(?<![a-z])((image|img|file)_?)?(name|image|img|file|path|id)s?(?![a-z])", re.IGNORECASE)

MAX_SIDECAR_BYTES = 1_000_000
NOT_A_SIDECAR = re.compile(r"read_?me|licen[cs]e|copying|notes?|classes|labels|requirements|sources?")

Layouts = dict[str, tuple[tuple[str, ...], Callable[[AnnotationFile], list[Entry] | None]]]


def read_karpathy(file: AnnotationFile) -> list[Entry] | None:
    """Read the JSON of UCM-Captions, Sydney-Captions and RSICD, and Karpathy's splits of Flickr and COCO."""
    content = file.json
    images = content.get("images") if isinstance(content, dict) else None
    if not isinstance(images, list) or not any(isinstance(image, dict) and "sentences" in image for image in images):
        return None
    limit = COCO_REFERENCES if content.get("dataset") == "coco" else None
    return [
        _karpathy_entry(file, image, f"{file}: images[{index}]", limit) for index, image in enumerate(_tagged(images))
    ]


def _tagged(images: list[Any]) -> list[Any]:
    """Give each image the split that its tags name, provided that the tags name at least two splits."""
    splits = [split_in(image.get("tags"), "tags") if isinstance(image, dict) else "" for image in images]
    if len(set(splits) - {""}) < 2:
        return images
    return [{"split": split} | image if split else image for image, split in zip(images, splits, strict=True)]


def _karpathy_entry(file: AnnotationFile, image: Any, where: str, limit: int | None) -> Entry:
    _require_filename(image, where)
    name = as_name("/".join(str(image[key]).strip() for key in ("filepath", "filename") if image.get(key)), where)
    # `raw` before `tokens`: the two disagree in UCM, where the tokens have the typos.
    sentences = image.get("sentences")
    if not isinstance(sentences, list) or not all(
        isinstance(sentence, dict) and isinstance(sentence.get("raw", sentence.get("tokens", 0)), str | list | None)
        for sentence in sentences
    ):
        raise SdrsicError(f'{where} ({name}) needs `sentences` of the form [{{"raw": "A caption."}}].')
    return Entry(
        name,
        as_id(image.get("cocoid", image.get("imgid"))),
        file.split(image.get("split"), f"{where} ({name})"),
        [_as_written(sentence.get("raw", sentence.get("tokens")), where) for sentence in sentences[:limit]],
        file.group(image),
    )


def _require_filename(image: object, where: str) -> None:
    if not isinstance(image, dict) or not isinstance(image.get("filename"), str):
        raise SdrsicError(f"{where} has no `filename`. Give it the name of its image file.")


def _as_written(caption: str | list[Any] | None, where: str) -> str:
    return captions_in([caption], None, where)[0] if isinstance(caption, list) else caption or ""


def read_nwpu(file: AnnotationFile) -> list[Entry] | None:
    """Read NWPU-Captions' JSON. Each class lists its images, whose captions are `raw`, `raw_1` and so on."""
    content = file.json
    if not isinstance(content, dict) or not all(isinstance(images, list) for images in content.values()):
        return None
    listed = [(scene, index, image) for scene, images in content.items() for index, image in enumerate(images)]
    if not any(isinstance(image, dict) and {"filename", "raw"} <= image.keys() for _, _, image in listed):
        return None
    return [_nwpu_entry(file, image, scene, f"{file}: {scene!r}[{index}]") for scene, index, image in listed]


def _nwpu_entry(file: AnnotationFile, image: Any, scene: str, where: str) -> Entry:
    _require_filename(image, where)
    captions = [image[key] or "" for key in sorted(image) if RAW.fullmatch(key)]
    if not all(isinstance(caption, str) for caption in captions):
        raise SdrsicError(f"{where} has a caption that is not text. Put it in quotes.")
    name, split = as_name(image["filename"], where), file.split(image.get("split"), where)
    return Entry(name, as_id(image.get("imgid")), split, captions, file.group({"class": scene} | image))


def read_coco(file: AnnotationFile) -> list[Entry] | None:
    """Read COCO's caption annotations. Their split, if they have one, is in the file's name."""
    content = file.json
    annotations = content.get("annotations") if isinstance(content, dict) else None
    if not isinstance(annotations, list) or not (field := _coco_field(file, annotations)):
        return None
    entries: dict[str, Entry] = {}  # by id as text: one file may have both 7 and "7"
    listed = content.get("images")
    for index, image in enumerate(_tagged(listed) if isinstance(listed, list) else []):
        where = f"{file}: images[{index}]"
        if not isinstance(image, dict) or (number := as_id(image.get("id"))) is None:
            raise SdrsicError(f"{where} has no `id`. Give it the `image_id` of its captions.")
        if str(number) in entries:
            raise SdrsicError(f"{where} has the id {number!r} of an earlier image. Give each its own.")
        entries[str(number)] = _coco_entry(file, number, image, where)
    for index, annotation in enumerate(annotations):
        where = f"{file}: annotations[{index}]"
        match annotation:
            case {"image_id": given} if (number := as_id(given)) is not None and isinstance(
                caption := annotation.get(field, 0), str | list | None
            ):
                if str(number) not in entries:
                    entries[str(number)] = _coco_entry(file, number, {}, where)
                entries[str(number)].captions.extend(
                    joined([captions_in(caption, None, where)])[0] if isinstance(caption, list) else [caption or ""]
                )
            case _:
                raise SdrsicError(f"{where} needs an `image_id` and a `{field}` that is text.")
    return list(entries.values())


def _coco_field(file: AnnotationFile, annotations: list[Any]) -> str | None:
    """Return the key that holds the captions, or None if the annotations are not in COCO's layout."""
    records = [annotation for annotation in annotations if isinstance(annotation, dict)]
    header = header_of(records)
    listed = isinstance(file.json.get("images"), list)
    if "image_id" not in header or not (listed or "caption" in header):
        return None
    if not set(header) & set(file.options.caption_columns) and not file.options.predicted and "caption" in header:
        return "caption"
    if not is_header(header, (), file.options):
        return None
    return str(header[choose_captions(file, header, [[r.get(name) for name in header] for r in records[:200]])[0]])


def _coco_entry(file: AnnotationFile, number: int | str, image: dict[str, Any], where: str) -> Entry:
    name = as_name(str(image.get("file_name") or image.get("filename") or number), where)
    return Entry(name, number, file.split(image.get("split"), where), [], file.group(image))


def read_cvat(file: AnnotationFile) -> list[Entry] | None:
    """Read CVAT's XML for images. A caption is a tag's attribute, and becomes a column such as `caption.text`."""
    if "<annotations" not in file.head:
        return None
    try:
        root = ElementTree.fromstring(file.text)
    except DefusedXmlException:
        raise SdrsicError(f"{file} declares XML entities, which are not expanded. Export it again.") from None
    except ElementTree.ParseError as error:
        raise SdrsicError(f"{file} is not valid XML: {error}. Mend it, or move it out of the folder.") from None
    records = []
    for image in root.findall("image"):
        tags, attributes = [image.get("subset", "")], defaultdict(list)
        for tag in image.findall("tag"):
            tags.append(tag.get("label", ""))
            for attribute in tag.findall("attribute"):
                attributes[f"{tags[-1]}.{attribute.get('name')}"].append(attribute.text or "")
        cells = {name: texts[0] if len(texts) == 1 else texts for name, texts in attributes.items()}
        records.append({"image": image.get("name"), "tags": tags} | cells)
    return read_records(file, records)


def read_parallel(file: AnnotationFile) -> list[Entry] | None:
    """Read lines of captions beside a list of their images, such as `train_caps.txt` and `train_filename.txt`.

    If there are five times as many captions as names, each name stands for five lines in a row.
    """
    if not CAPTION_LIST.search(file.path.name):
        return None
    rest = CAPTION_LIST.sub("", file.path.stem)
    lists = (path for path in sorted(file.path.parent.glob("*.txt")) if NAME_LIST.search(path.name))
    if not (listed := next((path for path in lists if NAME_LIST.sub("", path.stem) == rest), None)):
        return None
    names, captions = (one.text.rstrip().split("\n") for one in (AnnotationFile(listed, file.options), file))
    each, spare = divmod(len(captions), len(names))
    if spare:
        raise SdrsicError(
            f"{file} has {len(captions):,} lines and {listed.name} has {len(names):,}. "
            "Give each caption's image on the line of the same number."
        )
    rows = [(line + 1, [names[line // each], caption]) for line, caption in enumerate(captions)]
    return read_table(file, ["image", "caption"], filled(rows), "line")


def read_flickr(file: AnnotationFile) -> list[Entry] | None:
    """Read the text files of Flickr8k and Flickr30k, and Kaggle's copy of Flickr8k's."""
    first = file.head.lstrip().partition("\n")[0]
    header = first.replace(" ", "").lower()
    if FIRST_TOKEN.match(first) and ".lemma." not in file.path.name:  # Flickr8k ships its captions lemmatized, too
        rows = _matches(file, TOKEN, 0, "IMAGE#N, a tab and a caption")
    elif header == "image_name|comment_number|comment":
        rows = _matches(file, PIPES, 1, "IMAGE|N|caption")
    elif header == "image,caption" and file.path.name == "captions.txt" and (kaggle := _kaggle(file)):
        rows = iter(kaggle)
    else:
        return None

    captions = defaultdict(list)
    for name, caption in rows:
        captions[name].append(caption.strip())
    return [Entry(name, None, None, texts) for name, texts in captions.items()]


def _matches(file: AnnotationFile, pattern: re.Pattern[str], skip: int, form: str) -> Iterator[tuple[str, str]]:
    lines = [(number, line) for number, line in enumerate(file.text.split("\n"), 1) if line.strip()]
    for number, line in lines[skip:]:
        if not (found := pattern.fullmatch(line)):
            raise SdrsicError(f"{file}: line {number} should be {form}.")
        yield as_name(found[1], f"{file}: line {number}"), found[2] or ""


def _kaggle(file: AnnotationFile) -> list[tuple[str, str]] | None:
    """Read Kaggle's lines, whose commas may not be quoted. Return None if any line names no Flickr photo."""
    lines = [line for line in file.text.split("\n") if line.strip()][1:]
    if not all(re.match(r"\d+(_[0-9a-f]+)?\.jpg,", line) for line in lines):
        return None
    return [(name, ",".join(parts)) for line in lines for name, *parts in csv.reader([line])]


def read_delimited(file: AnnotationFile) -> list[Entry] | None:
    """Read a CSV or TSV file, such as Hugging Face's metadata.csv."""
    plain = file.path.suffix.lower() == ".txt"

    def header_in(top: list[Numbered]) -> int | None:
        at = find_header(top, file.options)
        is_prose = plain and at is not None and not any(names_image(row) for _, row in top[at + 1 :])
        return None if is_prose else at  # a line of a read-me may pass for a header

    if table := file.table(header_in):
        return read_table(file, table[0][1], table[1:], "line")
    for delimiter, top in file.tops.items():
        if _is_bare(top):
            return read_table(file, ["image", "caption"], file.rows(delimiter), "line")
    if not plain:
        not_a_header(file, max((row for top in file.tops.values() for _, row in top[:3]), key=len, default=()))
    return None


def _is_bare(top: list[Numbered]) -> bool:
    """Tell whether the rows are images and sentences without a header. A class label is too short to count."""
    rows = [row for _, row in top[:TITLE_ROWS]]
    if not all(len(row) == 2 and is_image(as_text(row[0])) for row in rows[:-1] or rows):
        return False
    return 2 * sum(len(as_text(row[-1]).split()) > 2 for row in rows) > len(rows)


def read_xlsx(file: AnnotationFile) -> list[Entry] | None:
    """Read an Excel workbook that has one sheet of captions, or one for each split."""
    if file.path.suffix.lower() in (".xls", ".ods"):
        file.hint = f"Save {file} as .xlsx or CSV."
        return None
    sheets, wanted = file.sheets(file.options.sheet), file.options.sheet
    if wanted is not None:
        if wanted not in sheets:
            raise SdrsicError(f"{file} has no sheet {wanted!r}. It has {some(list(map(repr, sheets)), 12)}.")
        sheets = {wanted: sheets[wanted]}
    places = {name: at for name, rows in sheets.items() if (at := find_header(rows, file.options)) is not None}
    if not places:
        widest = (row for rows in sheets.values() for _, row in rows[:3])
        not_a_header(file, max(widest, key=lambda row: sum(map(bool, map(as_text, row))), default=()))
        return None
    splits = {name: SPLIT_WORDS.get(name.strip().lower()) if len(places) > 1 else None for name in places}
    if len(places) > 1 and None in splits.values():
        raise SdrsicError(f"{file} has captions in the sheets {some(list(map(repr, places)))}. Choose with --sheet.")

    entries = []
    for name, place in places.items():
        (_, header), *rows = sheets[name][place:]
        table = read_table(file, header, rows, f"sheet {name!r}, row")
        entries += [replace(entry, split=entry.split or file.split(splits[name], name)) for entry in table]
    return entries


def read_layer(file: AnnotationFile) -> list[Entry] | None:
    """Read a GIS layer, such as the GeoJSON or GeoPackage that `sdrsic caption` writes."""
    if file.path.suffix.lower() == ".json" and not (
        isinstance(file.json, dict) and file.json.get("type") == "FeatureCollection"
    ):
        return None
    try:
        records = results.read_records(file.path)
    except SdrsicError as error:  # a dataset's folder may hold any other layers
        file.hint = str(error)
        return None
    return read_records(
        file, [{name: cell for name, cell in record.items() if name != "geometry"} for record in records]
    )


def pair_sidecars(texts: Sequence[str], images: Sequence[str]) -> dict[str, str]:
    """Map each text file to the image of its name. If two images have that name, map it to the bare name."""
    beside: dict[tuple[str, str], list[str]] = {}
    for image in images:
        beside.setdefault(_place(image), []).append(image)
    found = {text: beside[_place(text[:-4])] for text in texts if _place(text[:-4]) in beside}
    return {text: matches[0] if len(matches) == 1 else text[:-4] for text, matches in found.items()}


def orphan_sidecars(texts: Sequence[str], paired: dict[str, str]) -> dict[str, str]:
    """Return the text files that lie among paired ones but have no image, so that it is reported as missing."""
    folders = {_place(text)[0] for text in paired}
    among = (text for text in texts if _place(text)[0] in folders)
    return {text: text[:-4] for text in among if not NOT_A_SIDECAR.fullmatch(stem(text[:-4]))}


def read_sidecars(folder: Path, images: dict[str, str], options: ReadOptions) -> tuple[list[Entry], list[Problem]]:
    """Read the text file beside each image, such as `a.txt` or `a.jpg.txt`. Each line is a caption."""
    entries, encodings = [], {}
    for text, image in sorted(images.items()):
        file = AnnotationFile(folder / text, options)
        if require_path(file.path).st_size > MAX_SIDECAR_BYTES:
            raise SdrsicError(f"{file} is over 1 MB, the limit for one image's captions. Shorten or move it.")
        captions = [line.strip() for line in file.text.split("\n") if line.strip()]
        entries.append(Entry(as_name(image, str(file)), None, None, captions or [""]))
        encodings[text] = file.encoding
    return entries, not_utf8(encodings)


def _place(path: str) -> tuple[str, str]:
    return path.rpartition("/")[0], stem(path)


# Each layout's suffixes and reader, in the order in which they are tried.
LAYOUTS: Layouts = {
    "karpathy": ((".json",), read_karpathy),
    "nwpu": ((".json",), read_nwpu),
    "coco": ((".json",), read_coco),
    "geojson": ((".json",), read_layer),
    "records": ((".json", ".jsonl", ".ndjson"), read_json_records),
    "flickr": ((".txt", ".token", ".csv", ".tsv"), read_flickr),
    "delimited": ((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    "xlsx": ((".xlsx", ".xlsm", ".xls", ".ods"), read_xlsx),
    "parquet": ((embedded.PARQUET,), embedded.read),
}
# Tried if a folder has none of those: beside one, such files are metadata, boxes or a backup.
FURTHER_LAYOUTS: Layouts = {
    "by_id": ((".json",), read_by_id),
    "one_record": ((".json",), read_one_record),
    "layer": ((".geojson", ".gpkg", ".shp", ".fgb", ".geoparquet"), read_layer),
    "cvat": ((".xml",), read_cvat),
    "parallel": ((".txt",), read_parallel),
    "webdataset": ((embedded.TAR,), embedded.read),
}
