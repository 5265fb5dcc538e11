import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sdrsic.cli import app
from sdrsic.formats.workspace import Grid
from sdrsic.report.results import find_pair
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_json, write_json

NIC, SDRSIC = (f"data/predictions/ucm-resnet50-{name}-0/test.json" for name in ("nic", "sdrsic-news"))


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


def test_models_are_compared_on_the_means_that_the_summary_gives(study):
    found = json.loads(compare("nic", "sdrsic", "--json").stdout)
    assert (found["a"], found["images"]) == ({"name": "ucm-resnet50-nic", "seeds": 2}, 70)
    summary = read_json(Path("metrics/summary.json"))["ucm"]["resnet50"]
    assert list(found["metrics"]) == ["bleu4", "cider"]
    for metric, row in found["metrics"].items():
        assert (row["a"], row["b"]) == pytest.approx((summary["nic"][metric], summary["sdrsic"][metric]), abs=0.011)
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
        ("one.json", "one.json", "--split=val"): "--split is for models",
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
