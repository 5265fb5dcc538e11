"""One dataset in every layout, and what is said when a folder is ambiguous."""

import json

import numpy as np
import pytest

from sdrsic.data.captions.annotations import read_annotations
from sdrsic.data.captions.entries import ReadOptions
from sdrsic.runtime.errors import SdrsicError
from tests.data.folders import delimited, lines, load, parquet, picture, pictures, workbook, write

DATA = {
    "007.png": ("train", ["NA", 'A café, with a sign saying "open"']),
    "b.png": ("val", ["It's a river; it bends", "Река и мост"]),
    "c.png": ("test", ["2 planes", "null"]),
}
LONG = [(name, split, text) for name, (split, texts) in DATA.items() for text in texts]
WIDE = [(name, split, *texts) for name, (split, texts) in DATA.items()]
FLAT = pictures(f"imgs/{name}" for name in DATA)
BY_SPLIT = pictures(f"{split}/{name}" for name, (split, _) in DATA.items())
SPELT = {"train": "restval", "val": "Valid", "test": " TEST"}


def in_a_cell(form):
    return {"a.csv": delimited([("filename", "split", "captions"), *((n, s, form(t)) for n, (s, t) in DATA.items())])}


def per_split(path, content):
    return {path.format(split): content(name, texts) for name, (split, texts) in DATA.items()}


def coco(name, texts):
    annotations = [{"image_id": 5, "caption": text} for text in texts]
    return json.dumps({"images": [{"id": 5, "file_name": name}], "annotations": annotations})


def embedded(name, texts):
    return parquet([{"image": {"bytes": picture(ord(name[0])), "path": f"/home/x/{name}"}, "captions": texts}])


LAYOUTS = {
    "rows": FLAT | {"a.csv": delimited([("Image", "SPLIT", "Caption"), *((n, SPELT[s], t) for n, s, t in LONG)])},
    "columns": FLAT | {"a.tsv": delimited([("File Name", "usage", "Caption 1", "caption_2"), *WIDE], delimiter="\t")},
    "unknown image column": FLAT | {"a.csv": delimited([("Bild", "split", "text", "text"), *WIDE])},
    "json list": FLAT | in_a_cell(json.dumps),
    "python list": FLAT | in_a_cell(repr),
    "numpy list": FLAT | in_a_cell(lambda texts: np.array2string(np.array(texts), max_line_width=10)),
    "xlsx": FLAT
    | {"a.xlsx": workbook(s=[["Survey"], [], *([None, *r] for r in [("image", "split", "caption"), *LONG])])},
    "sheets": FLAT
    | {"a.xlsx": workbook(**{s: [["image", "caption1", "caption2"], [n, *t]] for n, (s, t) in DATA.items()})},
    "jsonl": FLAT | {"a.jsonl": lines({"image": n, "split": s, "captions": t} for n, (s, t) in DATA.items())},
    "jsonl as json": FLAT | {"a.json": lines({"image": n, "split": s, "text": t} for n, s, t in LONG)},
    "json object": BY_SPLIT | {"a.json": json.dumps({name: texts for name, (_, texts) in DATA.items()})},
    "metadata": BY_SPLIT
    | per_split("{}/metadata.jsonl", lambda name, texts: lines([{"file_name": name, "text": texts}])),
    "coco": FLAT | per_split("annotations/captions_{}2017.json", coco),
    "nwpu": FLAT
    | {"a.json": json.dumps({n[0]: [{"raw_1": b, "raw": a, "filename": n, "split": s}] for n, s, a, b in WIDE})},
    "sidecars": BY_SPLIT
    | {f"{s}/{n[:-4]}.txt": "\r\n\r\n".join(t) for n, (s, t) in DATA.items()}
    | {"val/README.txt": "x"},
    "lists": FLAT
    | {"a.csv": delimited([("image", "caption"), *((n, t) for n, _, t in LONG)])}
    | per_split("{}.txt", lambda name, _: name),
    "parquet": FLAT | {"a.parquet": parquet({"file_name": n, "split": s, "caption": t} for n, s, t in LONG)},
    "embedded": per_split("data/{}-00000-of-00001.parquet", embedded),
}
DEBRIS = {
    "Thumbs.db": b"\xd0\xcf",
    "._a.csv": b"\0\5",
    "~$a.xlsx": b"\5",
    "__MACOSX/a.csv": "image,caption\nz.png,z",
    "notes.txt": "数据说明\nimages, captions\nand more, more, more".encode("gbk"),
    "classes.csv": "name,description\nriver,Water that flows",
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_is_detected_among_other_files(tmp_path, files):
    dataset = load(write(tmp_path, files | DEBRIS))
    assert {dataset.paths[e.name].rpartition("/")[2]: (e.split, e.captions) for e in dataset.entries} == DATA
    assert dataset.problems == []


ONE = "image,caption\na.png,one\n"


@pytest.mark.parametrize(
    ("files", "message", "options", "captions"),
    [
        ({"a.csv": ONE, "b.csv": ONE + "a.png,2"}, "a.csv, b.csv.*--annotations", {"annotations": ["a.*"]}, ["one"]),
        ({"a.csv": ONE, "old/a.csv": ONE}, "several annotation files", {"annotations": ["a.csv"]}, ["one"]),
        ({"m.csv": ONE, "a.txt": "two", "a.png": ""}, r"m\.csv, \*\.txt", {"annotations": ["*.txt"]}, ["two"]),
        ({"a.csv": "image,caption,text\na.png,1,2"}, "'caption', 'text'", {"caption_columns": ["Text"]}, ["2"]),
        ({"a.csv": "Bild;Satz\na.png;eins"}, "columns 'Bild', 'Satz'", {"caption_columns": ["satz"]}, ["eins"]),
        ({"a.csv": "sar,rgb,text\nb.png,a.png,1"}, "'sar', 'rgb' all name", {"image_column": "rgb"}, ["1"]),
        ({"a.csv": "image,caption\na.png,1 | 2"}, "--caption-separator '|'", {"caption_separator": "|"}, ["1", "2"]),
        ({"a.csv": 'image,captions\na.png,"1\n2"'}, "separator newline", {"caption_separator": "newline"}, ["1", "2"]),
        ({"a.csv": "image,captions\na.png,1; 2"}, "separator none", {"caption_separator": "none"}, ["1; 2"]),
        (
            {"a.xlsx": workbook(old=[["image", "text"], ["a.png", 1]], new=[["image", "text"], ["a.png", 2.0]])},
            "'old', 'new'.*--sheet",
            {"sheet": "new"},
            ["2"],
        ),
    ],
)
def test_what_is_ambiguous_is_refused_until_an_option_settles_it(tmp_path, files, message, options, captions):
    with pytest.raises(SdrsicError, match=message):
        read_annotations(write(tmp_path, files))
    (entry,) = read_annotations(tmp_path, ReadOptions(**options))
    assert (entry.name, entry.captions) == ("a.png", captions)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": ONE + "b.png,a road, a car"}, "line 3 has 'a car' beyond the header"),
        ({"a.csv": ONE + 'b.png,"a road\nc.png,a car'}, "line 3 opens a quotation mark"),
        ({"a.csv": ONE + "\n,two"}, "line 4 names no image"),
        ({"a.csv": ONE + "b.png,\"['a', 'b\""}, "line 3 starts like a list"),
        ({"a.csv": "a.png,forest\nb.png,river"}, "has no header"),
        ({"a.csv": "image,caption\na.png,\n"}, "every caption in a.csv is empty"),
        ({"a.csv": "image,text,split\na.png,1,dev\na.png,2,test"}, "line 3 puts a.png in the split 'test'"),
        ({"train.csv": ONE, "test.csv": ONE}, "both test.csv and train.csv list a.png"),
        ({"a.jsonl": '{"image": "a.png", "text": "a"}\n\n{'}, "line 3 is not valid JSON"),
        ({"a.jsonl": '{"image": "a.png", "text": {"en": "a"}}'}, "record 1 has a caption that is not text"),
        ({"a.json": "[" * 100_000}, "not valid JSON"),
        ({"a.xlsx": ONE}, "not a workbook"),
        ({"a.xls": ONE}, r"a\.xls as \.xlsx or CSV"),
        ({"a.parquet": "version https://git-lfs"}, "git lfs pull"),
        ({"a.png": "", "a.txt": "0 0.5 0.5 0.1 0.2"}, "holds no annotations"),
        ({"a.png": "", "a.txt": "a\n" * 500_001}, "over 1 MB"),
    ],
)
def test_a_bad_file_is_refused_by_its_line_and_cause(tmp_path, files, message):
    with pytest.raises(SdrsicError, match=message):
        read_annotations(write(tmp_path, files))


def test_a_workbook_is_measured_as_it_would_unpack(tmp_path, monkeypatch):
    content = workbook(s=[["image", "caption"], *([f"{n}.png", f"{n} " + "a" * 4000] for n in range(20))])
    monkeypatch.setattr("sdrsic.data.captions.entries.MAX_BYTES", 2 * len(content))
    with pytest.raises(SdrsicError, match="the limit for annotations"):
        read_annotations(write(tmp_path, {"a.xlsx": content}))


def test_unquoted_tabs_may_start_a_caption_with_a_quotation(tmp_path):
    (entry,) = read_annotations(write(tmp_path, {"a.tsv": 'image\tcaption\na.png\t"STOP" on a road\n'}))
    assert entry.captions == ['"STOP" on a road']


def test_folders_may_reuse_a_name(tmp_path):
    files = {f"{split}/metadata.csv": f"file_name,text\n0.png,{split}" for split in ("train", "test")}
    dataset = load(write(tmp_path, files | pictures(["train/0.png", "test/0.png"])))
    assert {dataset.paths[e.name]: (e.split, *e.captions) for e in dataset.entries} == {
        "train/0.png": ("train", "train"),
        "test/0.png": ("test", "test"),
    }


def test_embedded_images_stay_apart_and_inside_whatever_their_names(tmp_path):
    names = [None, "0.png", "0.png", "../../../../escaped.png"]
    rows = [{"name": name, "image": picture(n, size=(n + 1, 1)), "text": f"w{n + 1}"} for n, name in enumerate(names)]
    dataset = load(write(tmp_path, {"a.parquet": parquet([*rows, rows[0] | {"text": "again"}])}))
    widths = {dataset.infos[entry.name].width: entry.captions for entry in dataset.entries}
    assert widths == {1: ["w1", "again"], 2: ["w2"], 3: ["w3"], 4: ["w4"]}
    assert dataset.paths["escaped.png"] == "images/escaped.png"
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]


def test_a_text_file_without_its_image_is_a_missing_image(tmp_path):
    files = pictures(["a.png", "b.png"]) | {
        "a.txt": "one",
        "b.png.txt": "A crème roof".encode("cp1252"),
        "c.txt": "three",
    }
    assert [(problem.kind, problem.examples) for problem in load(write(tmp_path, files)).problems] == [
        ("windows_1252", ["b.png.txt"]),
        ("missing_images", ["c"]),
    ]
