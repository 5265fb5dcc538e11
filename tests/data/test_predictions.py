import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sdrsic.cli import app
from sdrsic.data.captions.entries import Entry, ReadOptions
from sdrsic.data.predictions import match_entries, match_predictions, read_results, unscored
from sdrsic.runtime.errors import SdrsicError
from tests.data.folders import delimited, write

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


TRUTH = {"x/a.tif": ["A River.", "Some water"], Path("b.tif"): "A road", 7: ("A field", "")}


def test_dicts_are_matched_and_tokenized_in_the_predictions_order():
    matched = match_predictions({"7": ["Green field."], Path("/imgs/x/a.tif"): "The river!"}, TRUTH)
    assert (matched.images, matched.captions) == (["7", "x/a.tif"], ["green field", "the river"])
    assert matched.references == [["a field"], ["a river", "some water"]]
    assert matched.notes == [
        "In the references, 1 empty caption is dropped: 7",
        "1 annotated image has no prediction and was not scored: b.tif",
    ]


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        (["a"], TRUTH, "predictions should be a path or a dict by image, not list"),
        ({7: "a"}, None, "references should be a path or a dict"),
        ({}, TRUTH, "predictions is empty"),
        ({7: None}, TRUTH, "has None for 7"),
        ({7: "a"}, {7: [None]}, "references has .* for 7"),
        ({7: ["a", "b"]}, TRUTH, "two captions for image 7"),
        ({7: "a", "7": "b"}, TRUTH, "lists 7 twice"),
        ({7.5: "a"}, TRUTH, "has the key 7.5"),
        ({"None": "a"}, TRUTH, "no captions for the image_id None"),
        ({7: "a"}, {7: " "}, "Every caption"),
        ("absent.json", TRUTH, "absent.json does not exist"),
    ],
)
def test_wrong_types_and_unknown_images_are_refused(predictions, references, message):
    with pytest.raises(SdrsicError, match=message):
        match_predictions(predictions, references)


def test_options_for_files_are_refused_with_a_dict():
    with pytest.raises(SdrsicError, match="do not apply"):
        match_predictions({7: "a"}, TRUTH, ReadOptions(sheet="new"))


@pytest.mark.parametrize(
    ("name", "text"),
    [("p.json", '[{"image_id": "a.tif", "caption": "A road"}]'), ("p.csv", "image,text\na.tif,A road")],
)
def test_predictions_may_lie_among_the_references_and_their_encoding_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-16")
    (tmp_path / "truth.csv").write_text("image,caption\na.tif,A lane")
    matched = match_predictions(str(tmp_path / name), tmp_path)
    assert (matched.captions, matched.references) == (["a road"], [["a lane"]])
    assert matched.notes[0] == f"In the predictions, 1 file is not UTF-8, and was read as UTF-16: {name}"


@pytest.mark.parametrize("loop", ["p.json", "refs", "refs/more.csv", "refs/more.parquet", "refs/a.txt", "refs/val.txt"])
def test_a_loop_of_links_is_named(tmp_path, loop):
    (tmp_path / loop).parent.mkdir(exist_ok=True)
    (tmp_path / loop).symlink_to(tmp_path / loop)
    files = {"p.json": '{"a.tif": "A road"}', "refs/a.tif": "", "refs/truth.csv": "image,caption\na.tif,A lane"}
    write(tmp_path, {name: text for name, text in files.items() if not name.startswith(loop)})
    with pytest.raises(SdrsicError, match=f"{loop} is a loop of symbolic links"):
        match_predictions(tmp_path / "p.json", tmp_path / "refs")


def test_a_loop_that_could_not_be_annotations_is_passed_over(tmp_path):
    write(tmp_path, {"p.json": '{"a.tif": "A road"}', "truth.csv": "image,caption\na.tif,A lane"})
    (tmp_path / "loop").symlink_to("loop")
    assert match_predictions(tmp_path / "p.json", tmp_path).references == [["a lane"]]


SAID = {"a.tif": "a wide green field", "b.tif": "two <unk> planes here"}
REFERENCES = {"a.tif": ["a field of green grass"], "b.tif": ["some planes on an apron"]}
PLAIN = list(SAID.values())


@pytest.mark.parametrize(
    "form",
    [
        "<start> {} <end>",
        "<s>{}</s><pad><pad>",
        "[CLS] {} [SEP] [PAD]",
        "<BOS> {}<|endoftext|>",
        "<|im_start|>{}<end_of_turn>",
        "startseq {} endseq",
        "start {} end",
        "\x1b[1;32m{}\x1b[0m\x1b[K",
    ],
)
def test_marks_are_removed_and_named_but_unk_stays(tmp_path, form):
    marked = {name: form.format(text) for name, text in SAID.items()}
    (tmp_path / "p.json").write_text(json.dumps([{"image_id": name, "caption": text} for name, text in marked.items()]))
    for given in (marked, tmp_path / "p.json"):
        matched = match_predictions(given, REFERENCES)
        assert matched.captions == PLAIN
        assert "2 captions have start, end or padding marks" in matched.notes[0]
    assert read_results(tmp_path / "p.json")["b.tif"].strip() == SAID["b.tif"]


def test_a_terminals_log_may_colour_the_names_too(tmp_path):
    write(tmp_path, {"log.txt": "".join(f"\x1b[32m{name}\t{text}\x1b[0m\n" for name, text in SAID.items())})
    assert match_predictions(tmp_path / "log.txt", REFERENCES).captions == PLAIN


def test_words_that_resemble_marks_stay():
    matched = match_predictions({"a.tif": "start of a runway", "b.tif": "a pad at the end"}, REFERENCES)
    assert (matched.captions, matched.notes) == (["start of a runway", "a pad at the end"], [])


def beside(folder, suffix, truth, generated):
    rows = [{"image_id": name, truth: REFERENCES[name][0], generated: SAID[name], "pred_score": 0.5} for name in SAID]
    text = json.dumps(rows) if suffix == "json" else delimited([rows[0], *(row.values() for row in rows)])
    return write(folder, {f"p.{suffix}": text}) / f"p.{suffix}"


@pytest.mark.parametrize("suffix", ["csv", "json"])
@pytest.mark.parametrize(
    ("truth", "generated"),
    [("caption", "predictedCaption"), ("text", "hyp"), ("gt", "caption"), ("reference", "output"), ("label", "pred")],
)
def test_the_generated_column_is_scored_and_not_the_truth(tmp_path, suffix, truth, generated):
    matched = match_predictions(beside(tmp_path, suffix, truth, generated), REFERENCES)
    assert matched.captions == PLAIN
    assert matched.notes == [f"In the predictions, the column {generated!r} is scored, and not {truth!r}."]


@pytest.mark.parametrize("suffix", ["csv", "json"])
@pytest.mark.parametrize("truth", ["caption", "ground_truth", "output"])
def test_a_column_that_could_be_the_truth_is_asked_about(tmp_path, suffix, truth):
    path = beside(tmp_path, suffix, truth, "blip")
    with pytest.raises(SdrsicError, match=f"'{truth}', 'blip'. Choose with --prediction-column"):
        match_predictions(path, REFERENCES)
    assert match_predictions(path, REFERENCES, column="blip").captions == PLAIN


def test_one_table_may_be_both_sides(tmp_path):
    path = beside(tmp_path, "csv", "ground_truth", "prediction")
    matched = match_predictions(path, path)
    assert (matched.captions, matched.references) == (PLAIN, list(REFERENCES.values()))


@pytest.mark.parametrize(
    "form", [str, str.split, lambda text: [text], lambda text: [text.split()], lambda text: [{"caption": text}]]
)
def test_predictions_and_references_may_be_by_id(tmp_path, form):
    said, truth = (dict(enumerate(side.values())) for side in (SAID, REFERENCES))
    said = {number: form(text) for number, text in said.items()}
    write(tmp_path, {"p.json": json.dumps(said), "r.json": json.dumps(truth)})
    for matched in (match_predictions(said, truth), match_predictions(tmp_path / "p.json", tmp_path / "r.json")):
        assert (matched.captions, matched.references) == (PLAIN, list(REFERENCES.values()))


def test_the_commands_take_the_predictions_column(tmp_path, monkeypatch):
    monkeypatch.setattr("sdrsic.metrics.scorer.has_java", lambda: False)
    rows = [(name, f"<s>{texts[0]}</s>", texts[0], SAID[name]) for name, texts in REFERENCES.items()]
    table = str(write(tmp_path, {"p.csv": delimited([("image", "ours", "caption", "blip"), *rows])}) / "p.csv")

    def run(*command):
        return CliRunner().invoke(app, [*command, "--json", "--prediction-column", "ours"], catch_exceptions=False)

    assert json.loads(run("score", table, table).stdout)["bleu4"] == 100
    done = run("compare", table, table, "--references", table, "--prediction-column", "blip")
    assert [json.loads(done.stdout)["metrics"]["bleu4"][side] for side in "ab"] == [0, 100]
    assert "p.csv (ours): In the predictions, 2 captions have start" in done.stderr
