"""What holds for any captions and any way of saving them. The examples are the same on every run."""

import csv
import json
from contextlib import suppress
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrsic.data.audit import one_edit_apart
from sdrsic.data.captions.annotations import read_annotations
from sdrsic.data.captions.entries import Entry
from sdrsic.data.splits import draw_split
from sdrsic.runtime.errors import SdrsicError
from tests.data.folders import delimited, lines, parquet, workbook, write

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
SPELLINGS = {"train": ["train", "Train", "restval"], "val": ["VAL", "Valid", "validation", "dev"], "test": ["test "]}

words = st.sampled_from(["NA", "null", "007", "1e5", "café", '"big"', "it's", "a,b", "a;b", "a\\b", "#1", "€5"])
scripts = st.text("aZ9ßİжλ河川강جب", min_size=1, max_size=4)
names = st.sampled_from(
    ["".join(parts) for parts in product(["", "a/", "é b/"], ["007", "7", "NA"], ["", ".tif", ".JPG"])]
)


def datasets(words):
    captions = st.lists(st.lists(words, min_size=1, max_size=4).map(" ".join), min_size=1, max_size=3)
    captions = captions.filter(lambda texts: len(texts) < 3 or " " in texts[0])  # or they are one caption's tokens
    return st.dictionaries(names, st.tuples(st.sampled_from(list(SPELLINGS)), captions), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("annotations")

    def read(name, content):
        return {e.name: (e.split, e.captions) for e in read_annotations(write(folder, {name: content}) / name)}

    return read


@st.composite
def tables(draw, dataset):
    """The dataset's rows, as a person may type them."""
    shape, slash, space = (draw(st.sampled_from(choices)) for choices in ("RCJP", "/\\", (" ", "\n", "\r\n")))
    width = 3 if shape == "C" else 1
    rows = [["file name", "split", *(f"caption_{n}" if shape == "C" else "caption" for n in range(width))]]
    rows[0] = list(map(draw(st.sampled_from([str.upper, str.title, str])), rows[0]))
    for name, (split, texts) in dataset.items():
        texts = [text.replace(" ", space) for text in texts]
        cells = {"R": [[t] for t in texts], "C": [texts], "J": [[json.dumps(texts)]], "P": [[repr(texts)]]}[shape]
        rows += [[name.replace("/", slash), draw(st.sampled_from(SPELLINGS[split])), *row] for row in cells]
        rows += draw(st.lists(st.sampled_from([[], ["", "", ""]]), max_size=2))
    order = draw(st.sampled_from([[0, 1], [1, 0]]))
    title = draw(st.sampled_from([[], [["Captions"], []], [["Images, captions"]], [["Survey", "2024"]]]))
    return title + [[row[n] for n in order] + row[2:] if row else row for row in rows]


@seeded
@given(st.data(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]))
def test_delimited_text_reads_the_same_however_it_is_saved(read, data, encoding):
    dataset = data.draw(datasets(words | scripts))
    text = delimited(
        data.draw(tables(dataset)),
        delimiter=data.draw(st.sampled_from(",;\t")),
        lineterminator="\r\n",
        quoting=data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    assert (
        read("a.csv", text.replace("\r\n", data.draw(st.sampled_from(["\r\n", "\n", "\r"]))).encode(encoding))
        == dataset
    )


@settings(seeded, max_examples=15)
@given(st.data(), datasets(words | scripts))
def test_a_workbook_reads_the_same_however_it_is_typed(read, data, dataset):
    assert read("a.xlsx", workbook(sheet=data.draw(tables(dataset)))) == dataset


def as_json(dataset):
    images = [{"id": n, "file_name": name, "split": split} for n, (name, (split, _)) in enumerate(dataset.items())]
    annotations = [{"image_id": n, "caption": text} for n, (_, texts) in enumerate(dataset.values()) for text in texts]
    karpathy = [{"filename": n, "split": s, "sentences": [{"raw": x} for x in t]} for n, (s, t) in dataset.items()]
    nwpu = [
        {"filename": n, "split": s, "raw": t[0]} | {f"raw_{i}": text for i, text in enumerate(t[1:], 1)}
        for n, (s, t) in dataset.items()
    ]
    return [{"images": images, "annotations": annotations}, {"images": karpathy}, {"airport": nwpu}]


@seeded
@given(datasets(words | scripts), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_structured_layouts_agree(read, dataset, encoding):
    records = [{"file_name": name, "split": split, "text": texts} for name, (split, texts) in dataset.items()]
    for content in [records, *as_json(dataset)]:
        assert read("a.json", json.dumps(content, ensure_ascii=False).encode(encoding)) == dataset
    assert read("a.jsonl", lines(records).encode(encoding)) == read("a.parquet", parquet(records)) == dataset
    tokens = "".join(f"{n}#{i}\t{text}\r\n" for n, (_, texts) in dataset.items() for i, text in enumerate(texts))
    assert read("a.token", tokens.encode(encoding)) == {name: (None, texts) for name, (_, texts) in dataset.items()}


SOUND = {"a.png": ("train", ["one, two", "é"]), "b.png": ("val", ["three"])}
FILES = [
    *(("a.json", json.dumps(content).encode()) for content in as_json(SOUND)),
    ("a.csv", b"image,captions,split\na.png,\"['one', 'two']\",train\nb.png,three,val\n"),
    ("a.token", b"a.png#0\tone\nb.png#0\ttwo\n"),
    ("a.xlsx", workbook(sheet=[["image", "caption"], ["a.png", "one"]])),
    ("a.parquet", parquet([{"image": "a.png", "caption": "one"}])),
]


@settings(seeded, max_examples=200)
@given(st.sampled_from(FILES), st.floats(0, 1), st.integers(0, 20), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_with_a_message(read, file, place, lost, added):
    name, content = file
    at = int(place * len(content))
    with suppress(SdrsicError):
        assert read(name, content[:at] + added + content[at + lost :])


keys = st.sampled_from(["images", "annotations", "id", "image_id", "filename", "sentences", "raw", "caption", "split"])
scalars = st.sampled_from([None, True, 1, 1.5, "", "a.png", "train"])


@settings(seeded, max_examples=100)
@given(st.sampled_from(as_json(SOUND)), st.data())
def test_json_with_a_value_of_the_wrong_kind_is_read_or_refused_with_a_message(read, content, data):
    content = place = json.loads(json.dumps(content))
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not isinstance(place[key], dict | list) or data.draw(st.integers(0, 3)) == 3:
            break
        place = place[key]
    place[key] = data.draw(scalars | st.lists(scalars, max_size=2) | st.dictionaries(keys, scalars, max_size=2))
    with suppress(SdrsicError):
        assert read("a.json", json.dumps(content))


@seeded
@given(st.integers(20, 200), st.integers(1, 100), st.integers(0, 10**6), st.booleans())
def test_a_split_is_near_80_10_10_and_new_images_move_no_other(count, more, salt, grouped):
    entries = [
        Entry(str(n), None, None, [], f"{salt} {n // 2}" if grouped else None) for n in range(2 * (count + more))
    ]
    contents = {entry.name: f"{salt} {number // 2}" for number, entry in enumerate(entries)}
    before, seed = draw_split(entries[: 2 * count], contents, None)
    assert all(0.06 <= sum(e.split == split for e in before) / len(before) <= 0.14 for split in ("val", "test"))
    assert [entry.split for entry in before[::2]] == [entry.split for entry in before[1::2]]
    assert draw_split(entries[::-1], contents, seed)[0][::-1][: 2 * count] == before


def test_one_edit_is_exactly_an_insertion_deletion_change_or_swap():
    texts = ["".join(letters) for length in range(5) for letters in product("abc", repeat=length)]
    for text in texts:
        cuts = [(text[:at], text[at:]) for at in range(len(text) + 1)]
        near = {a + letter + b[skip:] for a, b in cuts for letter in ("", *"abc") for skip in (0, 1)}
        near |= {a + b[1::-1] + b[2:] for a, b in cuts}
        assert {other for other in texts if one_edit_apart(text, other)} == near & set(texts)
