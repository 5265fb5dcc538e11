import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import sdrsic
from sdrsic.cli import app
from sdrsic.metrics.names import ScoreInfo, stored_info
from sdrsic.metrics.scorer import Scorer
from sdrsic.metrics.significance import Estimate
from sdrsic.report.comparison import Comparison
from sdrsic.report.results import find_pair
from sdrsic.report.tables import gain_cell
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_json, write_json
from sdrsic.workspace.grid import Grid
from tests.metrics.own_example import write_example
from tests.report.study import stage

NIC, SDRSIC = (f"data/predictions/ucm-resnet50-{name}-0/test.json" for name in ("nic", "sdrsic-news"))


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


def test_models_are_compared_on_the_means_that_the_summary_gives(study):
    found = json.loads(compare("nic", "sdrsic", "--json").stdout)
    assert (found["a"], found["images"]) == ({"name": "ucm-resnet50-nic", "seeds": 2}, 70)
    summary = read_json(Path("metrics/summary.json"))["ucm"]["resnet50"]
    assert list(found["metrics"]) == ["bleu4", "cider"]
    for metric, row in found["metrics"].items():
        assert (row["a"], row["b"]) == pytest.approx((summary["nic"][metric], summary["sdrsic"][metric]), abs=1e-5)
        assert 0 < row["low"] < row["difference"] < row["high"]
        assert row["significant"]

    mirrored = json.loads(compare("sdrsic", "nic", "--json").stdout)["metrics"]["cider"]
    assert (mirrored["low"], mirrored["high"]) == (-row["high"], -row["low"])
    assert json.loads(compare("nic", "sdrsic", "--json", "--split", "val").stdout)["images"] == 6


def test_the_table_names_the_better_model_and_says_what_was_left_out(study):
    done = compare("sdrsic", "data/models/ucm-resnet50-nic-1")
    assert (done.stdout.count("A is better"), done.stdout.count("B is better")) == (2, 0)
    assert "With one run of B," in done.stdout
    assert "METEOR needs Java" in done.stderr
    assert "is better" not in compare("nic", "nic").stdout


def test_files_in_any_order_and_case_compare_as_their_runs_do(study):
    expected = json.loads(compare("ucm-resnet50-nic-0", "ucm-resnet50-sdrsic-news-0", "--json").stdout)["metrics"]
    rows = [{"image_id": row["image_id"], "caption": row["caption"].upper() + "."} for row in read_json(Path(SDRSIC))]
    write_json(Path("theirs.json"), rows[::-1])
    for references in ([], ["--references", "data/raw/ucm/dataset.json"]):
        found = json.loads(compare(NIC, "theirs.json", *references, "--json").stdout)["metrics"]
        assert {metric: found[metric] for metric in expected} == expected


def test_predictions_for_several_splits_are_scored_and_compared_apart(study):
    truth = "data/raw/ucm/dataset.json"
    for name, path in (("a.json", Path(NIC)), ("b.json", Path(SDRSIC))):
        write_json(Path(name), read_json(path) + read_json(path.with_name("val.json")))
    alone = {split: sdrsic.score(Path(NIC).with_stem(split), truth) for split in ("val", "test")}
    assert sdrsic.score("a.json", truth) == alone and sdrsic.score("a.json", truth, split="test") == alone["test"]
    assert sdrsic.score("a.json", truth, split="all")["cider"].images == 76
    lines = CliRunner().invoke(app, ["score", "a.json", truth]).stdout.splitlines()
    assert [line.partition(" scored")[0] for line in lines[1:]] == ["val, 6", "test, 70"]

    both = sdrsic.compare("a.json", "b.json")
    assert both["test"]["metrics"] == sdrsic.compare(NIC, SDRSIC)["metrics"] and both["val"]["images"] == 6
    assert json.loads(compare("a.json", "b.json", "--json", "--split=val").stdout) == both["val"]
    assert compare("a.json", "b.json").stdout.count("Split: ") == 2


def test_own_metrics_and_truth_reach_the_stage_and_compare_where_lower_is_better(study):
    write_example(Path())
    metrics = ["unsupported", "missed", "hallucinated", "cider"]
    write_json(Path("params.yaml"), read_json(Path("params.yaml")) | {"metrics": metrics})
    runs = [Path(file).parent.name for file in (NIC, SDRSIC)]
    for run in runs:
        stage("score", "ucm", run)
    files = [Path(f"metrics/scores/{run}.json") for run in runs]
    found = sdrsic.compare(*runs)["metrics"]
    assert list(found) == ["cider", "hallucinated", "missed", "unsupported"]
    for name, row in found.items():
        assert [row["a"], row["b"]] == pytest.approx([read_json(file)["test"][name] for file in files], abs=1e-5)
        assert row["lower_is_better"] == (row["high"] < 0) == (name != "cider")
    assert sdrsic.compare(NIC, SDRSIC)["metrics"] == found
    text = compare(*runs, "--metrics", "unsupported,cider").stdout
    assert text.count("B is better") == 2 and "Unsupported words ↓" in text

    Path("scorers/unsupported.py").unlink()
    assert stored_info(files)["unsupported"][:2] == ("Unsupported words", True)


def test_a_score_is_rounded_once_and_a_significant_interval_never_shows_zero():
    a = Estimate(74.351, np.full(100, 74.351))
    b = Estimate(60.0, a.replicates + np.repeat([-29.5, -0.02], 50))
    text = "\n".join(Comparison(("a", "b"), (1, 1), 9, {"cider": (a, b)}).lines())
    assert " 74.4 " in text and "-29.50 to -0.02" in text and "A is better" in text
    small = {"mine": (Estimate(0.0123, np.full(100, 0.0123)), Estimate(0.02, np.full(100, 0.02)))}
    text = "\n".join(Comparison(("a", "b"), (1, 1), 9, small, {"mine": ScoreInfo("Mine")}).lines())
    assert "Mine 0.0123 0.0200 +0.0077" in " ".join(text.split())
    assert gain_cell(b - a).interval_text.endswith("0.02")
    assert Scorer(["bleu1"]).score(["a b c"], [["a x y"]])["bleu1"] == pytest.approx(100 / 3, abs=1e-6)


def test_mistakes_are_named(study):
    rows = read_json(Path(SDRSIC))
    write_json(Path("one.json"), rows[:1])
    write_json(Path(SDRSIC), rows[1:])
    Path(NIC).with_name("val.json").unlink()
    for arguments, message in {
        (NIC, SDRSIC): f"{SDRSIC} has no caption for {rows[0]['file_name']}, which {NIC} has",
        ("nic", "sdrsic"): f"{SDRSIC} has no caption for {rows[0]['file_name']}, so it is out of date",
        ("nic", "sdrsic", "--split=val"): "val.json does not exist. Make it with `sdrsic repro`",
        ("one.json", "one.json"): "a single image",
        ("nic", "one.json"): "nic is not a file",
        ("one.json", "one.json", "--split=val"): "No predicted image is in the val split .* they are in test",
        ("nic", "nik"): "nik is no file, and no model .* ucm-resnet50-nic, ucm-resnet50-sdrsic-news",
    }.items():
        with pytest.raises(SdrsicError, match=message):
            compare(*arguments)
    Path("params.yaml").unlink()
    with pytest.raises(SdrsicError, match="--references"):
        compare(NIC, NIC)


def test_a_short_name_takes_its_dataset_and_encoder_from_the_other():
    lists = {"datasets": ["ucm", "rsicd"], "corpora": ["news", "web"], "encoders": ["vgg", "resnet"], "seeds": [0, 1]}
    grid = Grid.of(lists | {"models": {"plain": ["nic"], "guided": ["sdrsic"]}})

    def pair(a, b):
        return " ".join(runs[-1].name for runs in find_pair(grid, a, b))

    assert pair("rsicd-vgg-nic", "sdrsic") == "rsicd-vgg-nic-1 rsicd-vgg-sdrsic-news-1"
    assert pair("ucm-sdrsic-web", "resnet-nic") == "ucm-resnet-sdrsic-web-1 ucm-resnet-nic-1"
    assert pair("ucm-vgg-nic-0", "resnet-nic") == "ucm-vgg-nic-0 ucm-resnet-nic-1"
    with pytest.raises(SdrsicError, match=r"(?s)several pairs.*\n  rsicd-vgg-nic rsicd-vgg-sdrsic-news\n"):
        pair("nic", "sdrsic")
    with pytest.raises(SdrsicError, match="different datasets"):
        pair("ucm-nic", "rsicd-nic")
