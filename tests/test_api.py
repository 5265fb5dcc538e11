"""`sdrsic.score`, and a model's search as `sdrsic.load` overrides it. tests/pipeline has `sdrsic.train`."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import sdrsic
from sdrsic.cli import app
from tests.released.test_released import ANSWERS, unpack

REFERENCES = {"a.png": ["A red roof.", "A house by a road."], "b.png": ["Two planes."], "c.png": ["A wide river."]}
PREDICTIONS = {"a.png": "a red roof", "b.png": "Two boats."}
IMAGES = [f"dataset/imgs/demo_{number}.png" for number in range(14)]


def test_dicts_files_and_the_command_score_alike(tmp_path, monkeypatch):
    monkeypatch.setattr("sdrsic.metrics.scorer.has_java", lambda: False)
    files = tmp_path / "predictions.json", tmp_path / "references.json"
    for file, content in zip(files, (PREDICTIONS, REFERENCES), strict=True):
        file.write_text(json.dumps(content))
    scores = sdrsic.score(PREDICTIONS, REFERENCES)
    assert scores["bleu1"] == 80  # four words of five
    assert "metric:cider" in scores["cider"].signature
    assert sdrsic.score(*files) == sdrsic.score(str(files[0]), REFERENCES) == scores
    done = CliRunner().invoke(app, ["score", *map(str, files), "--json", "--signatures"])
    assert json.loads(done.stdout) == scores and scores["bleu4"].signature in done.stderr
    with pytest.raises(sdrsic.SdrsicError, match="Did you mean image_column"):
        sdrsic.score(*files, image_colum="name")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("models"), "inputs", "stored")


@pytest.fixture
def models(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")
    return lambda name: f"data/models/tiny-joined-{name}-0"


@pytest.mark.parametrize(("name", "search"), [("best", {"beam": 1}), ("best", {"consensus": 1}), ("nic", {"beam": 1})])
def test_an_override_searches_as_a_model_with_that_setting_does(models, name, search):
    about = json.loads(Path(models(name), "model.json").read_text())
    own = sdrsic.load(models(name))
    own.captioner.settings = own.captioner.settings.model_copy(update={"consensus": 0} | search)
    [(flag, value)] = search.items()
    done = CliRunner().invoke(app, ["caption", *IMAGES, "--model", models(name), f"--{flag}={value}"])
    captions = [line.partition("\t")[2] for line in done.stdout.splitlines()]
    assert captions == own.caption_many(IMAGES) == sdrsic.load(models(name), **search).caption_many(IMAGES)
    assert about["settings"][flag] != value and captions != ANSWERS[Path(models(name)).name]["captions"]


def test_a_consensus_from_a_folder_without_ngrams_says_so(models, capsys):
    assert all(sdrsic.load(models("nic"), consensus=32).caption_many(IMAGES))
    assert "weighs all n-grams alike" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "search", "message"),
    [
        ("nearest", {"beam": 2}, "has no search"),
        ("nic", {"beam": 2, "consensus": 8}, "one of the two"),
        ("nic", {"beam": 0}, "beam is 0"),
    ],
)
def test_an_override_that_cannot_hold_is_refused(models, name, search, message):
    with pytest.raises(sdrsic.SdrsicError, match=message):
        sdrsic.load(models(name), **search)


def test_a_prediction_may_be_repeated_on_a_row_for_each_reference(tmp_path, monkeypatch):
    monkeypatch.setattr("sdrsic.metrics.scorer.has_java", lambda: False)
    rows = [{"image_id": image, "caption": caption} for image, caption in PREDICTIONS.items()]
    (tmp_path / "results.json").write_text(json.dumps(rows * 2))
    assert sdrsic.score(tmp_path / "results.json", REFERENCES) == sdrsic.score(PREDICTIONS, REFERENCES)
