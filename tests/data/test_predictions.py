import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sdrsic.cli import app
from sdrsic.data.predictions import match_entries, read_results, unscored
from sdrsic.data.reading import Entry
from sdrsic.runtime.errors import SdrsicError

ENTRIES = [Entry(name, number, "test", ["text"]) for number, name in enumerate(["1.tif", "x/a.tif", "y/a.tif"])]


@pytest.mark.parametrize(
    ("image", "name"),
    [("1", "x/a.tif"), ("y/a.tif", "y/a.tif"), ("C:\\imgs\\1.tif", "1.tif"), ("/data/Y/A.png", "y/a.tif")],
)
def test_an_image_is_found_by_number_name_or_path(image, name):
    assert [entry.name for entry in match_entries([image], ENTRIES, Path("refs"))] == [name]


@pytest.mark.parametrize(
    ("ids", "message"), [(["9"], "no captions for the image_id 9"), (["a.tif"], "several"), (["0", "1.tif"], "both")]
)
def test_unknown_ambiguous_and_repeated_images_are_refused(ids, message):
    with pytest.raises(SdrsicError, match=message):
        match_entries(ids, ENTRIES, Path("refs"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"annotations": []}, "holds no annotations"),
        ([{"image_id": 1, "caption": None}], "entry 0 needs"),
        ([{"image_id": 1, "caption": "a"}, {"image_id": "1", "caption": "b"}], "two captions for image 1"),
    ],
)
def test_bad_results_are_refused(tmp_path, content, message):
    (tmp_path / "results.json").write_text(json.dumps(content))
    with pytest.raises(SdrsicError, match=message):
        read_results(tmp_path / "results.json")


def test_a_known_file_name_outranks_the_id(tmp_path):
    results = [{"image_id": float(n), "file_name": f"{n}.tif", "caption": "a"} for n in (1, 2)]
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert list(read_results(tmp_path / "results.json", {"1.tif"})) == ["1.tif", "2"]


def test_a_number_that_is_no_id_is_not_taken_for_a_name():
    with pytest.raises(SdrsicError, match="no captions for the image_id 2100"):
        match_entries(["2100"], [Entry("2100.tif", 2099, "test", ["text"])], Path("refs"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("out.csv", "Image;Prediction\r\n007.tif;NA\r\n2.tif;\r\n"),
        ("out.json", '[{"image": "007.tif", "caption": "NA"}, {"image": "2.tif", "caption": ""}]'),
        ("out.jsonl", '{"image_id": "007.tif", "caption": "NA"}\n{"image_id": "2.tif", "caption": ""}'),
    ],
)
def test_predictions_come_in_any_layout_and_an_empty_one_counts(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-16")
    assert read_results(tmp_path / name) == {"007.tif": "NA", "2.tif": ""}


def test_only_the_scored_splits_can_lack_predictions():
    (problem,) = unscored(ENTRIES[:2], [*ENTRIES, Entry("t.tif", 3, "train", ["text"])])
    assert str(problem) == "1 test image has no prediction and was not scored: y/a.tif"


def test_score_reads_tables_and_names_what_is_missing_or_extra(tmp_path, monkeypatch):
    monkeypatch.setattr("sdrsic.metrics.scorer.has_java", lambda: False)
    (tmp_path / "truth.csv").write_text("image,en\na.tif,a wide green field\nb.tif,two white planes here\nc.tif,sea\n")
    out = tmp_path / "out.txt"
    out.write_text("imgs/a.tif\ta wide green field\nimgs/b.tif\ttwo white planes here\n")
    command = ["score", str(out), str(tmp_path), "--json", "--caption-column", "en"]
    done = CliRunner().invoke(app, command, catch_exceptions=False)
    assert json.loads(done.stdout)["bleu4"] == 100
    assert "no prediction and was not scored: c.tif" in done.stderr
    out.write_text(out.read_text() + "imgs/z.tif\tnot an annotated image\n")
    with pytest.raises(SdrsicError, match=r"no captions for the image_id imgs/z\.tif"):
        CliRunner().invoke(app, command, catch_exceptions=False)
