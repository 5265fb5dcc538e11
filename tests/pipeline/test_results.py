import csv
import io
import json
import re
import shlex
import shutil

import pytest
from PIL import Image

import sdrsic as api
from sdrsic.formats.curves import read_curves
from sdrsic.metrics.names import DIAGNOSTIC_TITLES
from tests.pipeline.workspace import CLOSING

NAME = "tiny-resnet18-sdrsic-news-0"


def read(workspace, path):
    return json.loads((workspace.root / path).read_text())


def predicted(workspace, name=NAME):
    rows = [row for split in ("val", "test") for row in read(workspace, f"data/predictions/{name}/{split}.json")]
    return {row["file_name"]: row["caption"] for row in rows}


def test_run_ends_with_a_table_and_a_command_that_prints_the_evaluated_caption(finished):
    summary = read(finished, "metrics/summary.json")["tiny"]["resnet18"]
    assert list(summary) == ["nic", "sdrsic", "topic"]
    assert list(summary["nic"]) == [
        "bleu1",
        "bleu2",
        "bleu3",
        "bleu4",
        "rouge_l",
        "cider",
        "distinct",
        "copied",
        "broken",
    ]
    assert re.search(rf"resnet18 nic .* {summary['nic']['cider']:.1f}\n", finished.output)
    assert finished.output.count("METEOR") == 1
    assert "  report/index.html\n" in finished.output
    assert "report" not in finished.shell("git status --short")

    *_, command, image, option, model = shlex.split(finished.output.splitlines()[-1])
    expected = predicted(finished, model.rpartition("/")[2])[image.rpartition("/")[2]]
    assert finished.run(command, image, option, model).stdout == f"{expected}\n"


def test_the_advice_on_java_scores_again_and_does_nothing_else(finished, workspace):
    arguments = re.search(r"repro (.*)`", finished.output)[1].split()
    scoring = {f"{stage}_{family}" for stage in ("score", "by_topic") for family in ("plain", "guided", "topic")}
    assert workspace.pending(*arguments) == (scoring | CLOSING, set())


def test_api_gives_the_evaluated_captions_from_a_moved_model(finished, dataset, weights, tmp_path):
    expected = predicted(finished)
    assert len(set(expected.values())) > 1
    paths = [dataset / "imgs" / name for name in expected]
    assert api.load(finished.root / "data/models" / NAME).caption_many(paths) == list(expected.values())

    moved = shutil.copytree(finished.root / "data/models" / NAME, tmp_path / "model")
    with pytest.raises(api.SdrsicError, match="--weights"):
        api.load(moved)
    with Image.open(paths[0]) as image:
        assert api.load(moved, weights=weights).caption(image) == expected[paths[0].name]


def test_captions_and_predictions_score_as_the_pipeline_did(finished, tmp_path):
    predictions = f"data/predictions/{NAME}/test.json"
    images = [f"data/raw/tiny/imgs/{row['file_name']}" for row in read(finished, predictions)]
    captioned = finished.run("caption", *images, "--model", f"data/models/{NAME}", "--format", "coco")
    (tmp_path / "results.json").write_text(captioned.stdout)
    for results in (predictions, tmp_path / "results.json"):
        scores = json.loads(finished.run("score", results, "data/raw/tiny", "--json").stdout)
        summary = read(finished, "metrics/summary.json")["tiny"]["resnet18"]["sdrsic"]
        assert scores == {name: value for name, value in summary.items() if name not in DIAGNOSTIC_TITLES}


def test_csv_keeps_names_as_text_and_a_bad_image_loses_nothing(sdrsic, finished, dataset, tmp_path):
    (tmp_path / "0.png").write_text("not an image")
    shutil.copy(dataset / "imgs/demo_8.png", tmp_path / "=1+1, x.png")
    shutil.copy(dataset / "imgs/demo_9.png", tmp_path / "b.PNG")
    done = sdrsic(
        "caption", ".", "--model", finished.root / "data/models" / NAME, "--format=csv", cwd=tmp_path, status=1
    )
    assert [row[:2] for row in csv.reader(io.StringIO(done.stdout))] == [
        ["image", "caption"],
        ["'=1+1, x.png", predicted(finished)["demo_8.png"]],
        ["b.PNG", predicted(finished)["demo_9.png"]],
    ]
    assert "0.png is damaged" in done.stderr


def test_dvc_finds_the_curves(finished):
    plots = json.loads(finished.shell("dvc plots show --json"))
    assert "errors" not in plots
    curves = [f"{NAME}/plots/metrics/loss", f"{NAME}/plots/metrics/val_cider", "news/plots/metrics/val_rouge1"]
    assert {f"metrics/guidance/{NAME}.csv", *(f"metrics/curves/{name}.tsv" for name in curves)} <= set(plots["data"])
    assert finished.shell("git status --short dvc.yaml; git for-each-ref refs/exps") == ""


def test_the_warm_up_begins_a_guided_models_curve_and_counts_among_its_epochs(finished):
    [nic], [guided] = (read_curves(finished.root / "metrics/curves" / name) for name in ("tiny-resnet18-nic-0", NAME))
    assert guided[:2] == nic[:2] and guided[2] != nic[2]
    assert [row["epoch"] for row in guided] == list(range(1, 2 + 12 + 1))
    best = max(guided[2:], key=lambda row: row["val_cider"])
    assert read(finished, f"data/models/{NAME}/model.json")["training"]["epoch"] == best["epoch"]
