import json

import pytest
from typer.testing import CliRunner

from sdrsic.cli import app
from sdrsic.data.audit import typos
from sdrsic.data.ingest import ingest
from tests.data.folders import delimited, picture, write

TABLE = [
    ("image", "split", "caption", "caption", "caption"),
    ("a.png", "train", "a green field", "a green field", "a green field"),
    ("b.png", "train", "two planes parked", "Two planes parked.", "three planes parked"),
    ("c.png", "val", "a river", "boats in a harbour", ""),
    ("d.png", "test", "a green field", "A green field", " ."),
    ("e.png", "test", "a green field", "sand \x1b]0;title\x07", "sand \x1b]0;title\x07!"),
    ("f.png", "val", "sea", "waves by a beach", "a pier  and a boat"),
]
IMAGES = {"a.png": picture(1), "b.png": picture(2), "c.png": picture(3, size=(5, 4)), "d.png": picture(1, "BMP")}


def audit(*arguments):
    return CliRunner().invoke(app, ["audit", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, IMAGES | {"e.png": "damaged", "spare.png": picture(9), "a.csv": delimited(TABLE)})


def test_every_figure_and_problem(folder):
    found = json.loads(audit(folder, "--json"))
    assert (found["images"], found["captions"], found["unique_captions"], found["images_read"]) == (6, 17, 13, 4)
    assert found["splits"] == {"train": 2, "val": 2, "test": 2}
    assert found["distinct_captions"] == {"1": 1, "2": 1, "3": 4}
    assert found["commonest_captions"] == [{"caption": "a green field", "count": 5}]
    assert found["seen_in_training"]["test"] == {"captions": 6, "seen": 2, "percent": 33.3}
    assert (found["sizes"], found["bands"]) == ({"4x4": 3, "5x4": 1}, {"3": 4})
    assert {problem["kind"]: (problem["count"], problem["examples"][0][:28]) for problem in found["problems"]} == {
        "empty_captions": (1, "c.png"),
        "wordless_captions": (1, "d.png"),
        "missing_images": (1, "f.png"),
        "unused_images": (1, "spare.png"),
        "unreadable_images": (1, "e.png is damaged or not an i"),
        "identical_images_across_splits": (1, "a.png (train) = d.png (test)"),
        "unusual_sizes": (1, "c.png (5x4)"),
        "repeated_captions": (1, "a.png"),
        "near_repeats": (4, "Two planes parked. / two pla"),
        "test_captions_in_training": (2, "a green field"),
        "double_spaces": (1, "f.png"),
    }


def test_annotations_alone_are_audited_and_no_caption_steers_the_terminal(tmp_path):
    text = audit(write(tmp_path, {"a.csv": delimited(TABLE[:2] + TABLE[5:])}) / "a.csv")
    assert "33.3% of test captions" in text
    assert "sand \\x1b]0;title\\x07" in text
    assert "\x1b" not in text


def test_the_pipeline_keeps_the_same_audit(dataset, tmp_path):
    ingest(dataset, tmp_path)
    assert json.loads((tmp_path / "audit.json").read_bytes()) == json.loads(audit(dataset, "--json"))


def test_a_typo_is_rare_not_english_and_near_a_common_word():
    counts = {
        "green": 50,
        "trees": 15,
        "grene": 1,
        "gren": 2,
        "greem": 3,
        "greet": 1,
        "tress": 1,
        "treez": 2,
        "zzzz": 1,
    }
    assert typos(counts) == {"gren": "green", "grene": "green"}
