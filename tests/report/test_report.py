import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sdrsic.data.thumbnails import read_thumbnails
from sdrsic.formats.dataset import read_captions
from sdrsic.formats.workspace import Grid
from sdrsic.report.charts import axis
from sdrsic.report.comparison import compare_runs
from sdrsic.report.exports import latex, markdown
from sdrsic.report.results import cached_inputs, find_pair
from sdrsic.report.tables import MINUS, Cell, Row, Table
from sdrsic.report.terminal import closing
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_json, write_csv, write_json
from sdrsic.runtime.params import param
from tests.report.study import GRID, stage


def report(name="index.html"):
    return Path("report", name).read_text(encoding="utf-8")


def rows(title):
    """The rows of an exported table, by their first cell."""
    lines = report("tables.md").partition(f"{title}\n")[2].partition("\n## ")[0].splitlines()
    cells = [line[2:-2].split(" | ") for line in lines if line.startswith("|")]
    return {label: figures for label, *figures in cells}


def regrid(**changes):
    write_json(Path("params.yaml"), read_json(Path("params.yaml")) | {"grid": GRID | changes})


def test_tables_hold_the_summarys_scores_compares_intervals_and_the_published_rows(study):
    mean, spread = (read_json(Path(f"metrics/{name}.json"))["ucm"]["resnet50"] for name in ("summary", "spread"))
    scores = rows("ucm: Scores on the test split")
    assert scores["Model"] == ["BLEU-4", "CIDEr"]
    assert scores["nic"][1].startswith(f"{mean['nic']['cider']:.1f} ± {spread['nic']['cider']:.1f} (")
    assert scores["sdrsic"][1].startswith("**")
    assert (scores["SD-RSIC"], scores["SD-RSIC, ResNet50"]) == (["53.8", "213.2"], ["51.5", "205.7"])
    assert "SD-RSIC, VGG16" not in scores
    assert rows("Published scores by encoder")["SD-RSIC, VGG16"] == scores["SD-RSIC"]
    assert "capitalised references" in report()
    assert "meaningless" not in report()

    nic, sdrsic = compare_runs(*find_pair(Grid.of(GRID), "nic", "sdrsic")).scores["cider"]
    gain = "**{:+.1f}** ({:+.1f} to {:+.1f})".format((sdrsic - nic).value, *(sdrsic - nic).interval)
    assert rows("Differences between models")["sdrsic"][1] == gain


def test_closing_lines_give_spreads_and_name_the_page_before_the_caption_command(study):
    mean, spread = (read_json(Path(f"metrics/{name}.json"))["ucm"]["resnet50"] for name in ("summary", "spread"))
    printed = "\n".join(closing(Grid.of(GRID), ["cider"]))
    assert re.search(rf"resnet50 nic .* {mean['nic']['cider']:.1f} ± {spread['nic']['cider']:.1f}\n", printed)
    assert "  report/index.html\n" in printed
    assert printed.splitlines()[-1].startswith("  sdrsic caption ")


def test_the_declared_inputs_suffice_for_the_same_bytes_with_no_heavy_import(study):
    for path in [Path("params.yaml"), Path("metrics"), *cached_inputs(Grid.of(GRID))]:
        ("laptop" / path).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, "laptop" / path)
    script = "import sys, stages.report; stages.report.main(); print(*sys.modules)"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    done = subprocess.run([sys.executable, "-c", script], cwd="laptop", env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {"torch", "spacy", "matplotlib", "pandas", "dvc"}.isdisjoint(done.stdout.split())
    for name in ("index.html", "tables.md", "tables.tex"):
        assert Path("laptop/report", name).read_bytes() == Path("report", name).read_bytes()


def test_a_caption_that_changes_no_score_still_changes_what_the_report_depends_on(study):
    run = "ucm-resnet50-nic-0"
    path = Path(f"data/predictions/{run}/test.json")
    scores, stamp = (Path(f"metrics/{kind}/{run}.json") for kind in ("scores", "stamps"))
    seen = []
    for word in ("zebra", "okapi"):
        write_json(path, [row | {"caption": word} for row in read_json(path)])
        stage("score", "ucm", run)
        seen.append((scores.read_text(), stamp.read_text()))
    assert seen[0][0] == seen[1][0]
    assert seen[0][1] != seen[1][1]


def test_one_run_with_no_curve_on_the_demo_has_only_the_sections_that_apply(study):
    for path in sorted([*Path("data").rglob("ucm*"), *Path("metrics").rglob("ucm*")], reverse=True):
        path.rename(path.with_name(path.name.replace("ucm", "demo")))
    regrid(datasets=["demo"], corpora=[], models={"plain": ["nic"], "guided": []}, seeds=[0])
    write_csv(Path("metrics/curves/demo-resnet50-nic-0.csv"), [{"neighbours": 5, "val_cider": 300}])
    stage("summary")
    stage("report")
    assert re.findall("<h2>(.*)</h2>", report()) == ["Scores", "Samples", "Topics", "Audit", "Gallery"]
    assert all("meaningless" in report(name) for name in ("index.html", "tables.md", "tables.tex"))
    assert "±" not in report("tables.md")
    assert "Sumbul" not in report()


def test_each_encoders_models_are_set_against_its_nic_and_that_against_the_first(study):
    for path in [*Path("data/statistics").iterdir(), *Path("metrics").glob("*/*resnet50*")]:
        shutil.copy(path, path.with_name(path.name.replace("resnet50", "inception_v3")))
    regrid(encoders=["resnet50", "inception_v3"])
    stage("summary")
    stage("report")
    labels = [label.replace("\\", "") for label in rows("Differences between models")][2:]
    first, second = "*Gain over nic (resnet50)*", "*Gain over nic (inception_v3)*"
    assert labels == [first, "sdrsic (resnet50)", "nic (inception_v3)", second, "sdrsic (inception_v3)"]
    assert rows("Scores on the test split")["SD-RSIC, InceptionV3"] == ["45.6", "173.4"]


def test_outside_predictions_with_one_seed_and_only_a_test_split_are_a_row_but_no_model_to_try(study):
    regrid(models=GRID["models"] | {"outside": {"theirs": {"dataset": "ucm", "file": "theirs.json"}}})
    run, perfect = "ucm-outside-theirs-0", read_captions(Path("data/tokens/ucm/test.json"))
    write_json(
        Path(f"data/predictions/{run}/test.json"), [{"file_name": n, "caption": c[0]} for n, c in perfect.items()]
    )
    write_json(Path(f"metrics/by_topic/{run}.json"), {"test": {"cider": 1}})
    stage("score", "ucm", run)
    stage("summary")
    stage("report")
    assert rows("Scores on the test split")["theirs"][0] == "**100.0** (100.0 to 100.0)"
    assert list(rows("Differences between models"))[2:] == ["*Gain over nic*", "sdrsic", "theirs"]
    write_json(Path("metrics/validation.json"), {"ucm": {"outside": {"theirs": {"cider": 999}}}})
    assert "ucm-resnet50" in list(closing(Grid.of(param("grid")), ["cider"]))[-1]
    with pytest.raises(SdrsicError, match="theirs has no val captions"):
        compare_runs(*find_pair(Grid.of(param("grid")), "nic", "theirs"), split="val")


def test_thumbnails_are_small_and_in_the_datasets_bands(study):
    Image.new("RGB", (640, 320), (250, 100, 0)).save("data/raw/ucm/30.png")
    imagery = Path("data/datasets/ucm/imagery.json")
    write_json(imagery, read_json(imagery) | {"bands": [3, 2, 1]})
    stage("thumbnails", "ucm")
    thumbnails = read_thumbnails(Path("data/thumbnails/ucm.json"))
    assert {split: len(images) for split, images in thumbnails.items()} == {"train": 12, "test": 70}
    picture = Image.open(io.BytesIO(base64.b64decode(thumbnails["test"]["30.png"])))
    assert picture.size == (160, 80)
    assert np.abs(np.asarray(picture, int) - (0, 100, 250)).max() < 6


def test_without_the_images_both_the_stage_and_the_page_say_how_to_get_pictures(study, capsys):
    advice = "sdrsic repro --force --downstream thumbnails@ucm"
    assert advice not in report()
    shutil.rmtree("data/raw")
    stage("thumbnails", "ucm")
    stage("report")
    assert advice in capsys.readouterr().err
    assert advice in report()
    assert len(json.loads(re.search('application/json">(.*)</script>', report())[1])["images"]) == 70


def test_exports_keep_text_as_text():
    odd = "[a_b]|*c* 5% & <i>\n\\x{$#~^}"
    table = Table("T", ["M"], {"G": [Row(odd, [Cell(f"{MINUS}1.0", "0.5", "0 to 1", bold=True)])]}, [])
    assert markdown([table]).splitlines()[-1] == (
        rf"| \[a\_b\]\|\*c\* 5% \& \<i\> \\x{{\$\#\~^}} | **{MINUS}1.0 ± 0.5** (0 to 1) |"
    )
    assert latex([table]).splitlines()[-5:-3] == [
        r"{[}a\_b{]}\textbar{}{*}c{*} 5\% \& \textless{}i\textgreater{} \textbackslash{}x\{\$\#\textasciitilde{}"
        r"\textasciicircum{}\} & \textbf{$-$1.0 $\pm$ 0.5} \\",
        r" & {\scriptsize 0 to 1} \\",
    ]


@pytest.mark.parametrize(
    ("values", "whole", "ticks"),
    [
        ([27, 391], False, "0 100 200 300 400"),
        ([0.5, 0.5], False, "0.4 0.45 0.5 0.55 0.6"),
        ([1, 3], True, "1 2 3"),
        ([0], True, f"{MINUS}1 0 1"),
    ],
)
def test_axes_end_on_round_numbers(values, whole, ticks):
    found = axis(values, 0, 100, whole).ticks
    assert list(found) == ticks.split()
    assert list(found.values()) == np.linspace(0, 100, len(found)).tolist()
