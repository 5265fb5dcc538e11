import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from sdrsic.data.thumbnails import read_thumbnails
from sdrsic.formats.dataset import read_captions
from sdrsic.report.charts import Curve, draw_curves, gain_bars, training_charts
from sdrsic.report.comparison import compare_runs
from sdrsic.report.exports import markdown
from sdrsic.report.published import TEST_IMAGES
from sdrsic.report.results import find_pair, read_dataset
from sdrsic.report.tables import MINUS, tables_of
from sdrsic.report.terminal import DEFERRED, results_text, score_table
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_json, write_json
from sdrsic.runtime.params import param
from sdrsic.workspace.grid import Grid
from sdrsic.workspace.paths import report_inputs
from tests.helpers import write_curves
from tests.report.study import GRID, HOSTILE, LEAK, WIDE, stage


def report(name="index.html"):
    return Path("report", name).read_text(encoding="utf-8")


def tables():
    """Return ucm's tables as Markdown, which is quicker than writing the whole report."""
    dataset = read_dataset(Grid.of(param("grid")), "ucm", param("metrics"), Path())
    return "\n".join(markdown(table) for table in tables_of(dataset, []).values() if table.groups)


def rows(title, text=None):
    """Return the rows of an exported table, by their first cell."""
    lines = (text or report("tables.md")).partition(f"{title}\n")[2].partition("\n## ")[0].splitlines()
    cells = [line[2:-2].split(" | ") for line in lines if line.startswith("|")]
    return {label: figures for label, *figures in cells}


def rewrite():
    """Write the report again without its charts, which take most of the time."""
    for folder in ("curves", "guidance"):
        shutil.rmtree(Path("metrics", folder), ignore_errors=True)
    stage("report")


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
    for name in ("scores", "encoders"):
        assert report(f"tables/ucm-{name}.csv").isascii()
        assert pd.read_csv(f"report/tables/ucm-{name}.csv")["Notes"].str.contains("capitalised references").all()

    nic, sdrsic = compare_runs(*find_pair(Grid.of(GRID), "nic", "sdrsic")).scores["cider"]
    gain = "**{:+.1f}** ({:+.1f} to {:+.1f})".format((sdrsic - nic).value, *(sdrsic - nic).interval)
    assert rows("Differences between models")["sdrsic"][1] == gain


def test_published_rows_are_left_out_on_any_other_split(study, monkeypatch):
    monkeypatch.setitem(TEST_IMAGES, "ucm", 210)
    text = tables()
    assert "Sumbul" not in text and "that has 210 test images where this one has 70." in text
    monkeypatch.setitem(TEST_IMAGES, "ucm", 70)
    audit = Path("data/datasets/ucm/audit.json")
    write_json(audit, read_json(audit) | {"split_seed": 0})
    text = tables()
    assert "Sumbul" not in text and "sdrsic drew all or part of this one." in text


def test_scores_that_print_alike_share_the_bold(study):
    summary = read_json(path := Path("metrics/summary.json"))
    for model, score in {"nic": 98.66, "sdrsic": 98.74}.items():
        summary["ucm"]["resnet50"][model]["cider"] = score
    write_json(path, summary)
    assert tables().count("**98.7 ±") == 2


def test_own_and_truth_metrics_keep_their_titles_scales_and_directions_everywhere(wide):
    text = (wide / "report/tables.md").read_text(encoding="utf-8")
    scores, summary = rows("ucm: Scores on the test split", text), read_json(wide / "metrics/summary.json")["ucm"]
    assert scores["Model"][-4:] == ["CIDEr", "Hallucinated ↓", "Missed ↓", r"Strays \<b\>\&\_% ↓"]
    means = {f"{model} ({encoder})": row for encoder in WIDE["encoders"] for model, row in summary[encoder].items()}
    for place, metric, pick in [
        (-4, "cider", max),
        (-3, "hallucinated", min),
        (-2, "missed", min),
        (-1, "strays", min),
    ]:
        best = pick(means, key=lambda model: means[model][metric])
        assert [model for model in means if scores[model][place].startswith("**")] == [best], metric
    assert scores[best][-1].startswith(f"**{means[best]['strays']:.5f} ±")
    gain = means["sdrsic (vgg16)"]["strays"] - means["nic (vgg16)"]["strays"]
    assert rows("ucm: Differences between models", text)["sdrsic (vgg16)"][-1].startswith(f"**{MINUS}{-gain:.5f}**")

    frame = pd.read_csv(wide / "report/tables/ucm-scores.csv", index_col="Model")
    assert frame.loc[best, "Strays <b>&_%"] == means[best]["strays"]
    assert "except for Hallucinated, Missed, Strays <b>&_%." in frame.loc[best, "Notes"]
    assert "Strays <b>&_%: A hundredth for each caption that is <no> reference." in frame.loc[best, "Notes"]
    printed = "\n".join(results_text(Grid.of(WIDE), ["cider"], root=wide))
    assert "Strays <b>&_% ↓" in printed and f" {means[best]['strays']:.5f} ± " in printed


def test_a_model_from_another_dataset_is_labelled_and_set_against_itself_trained_here(wide):
    model, summary = "sdrsic-news-from-ucm (vgg16)", read_json(wide / "metrics/summary.json")["my_farms"]["vgg16"]
    scores, differences, topics = (
        pd.read_csv(wide / f"report/tables/my_farms-{name}.csv") for name in ("scores", "differences", "topics")
    )
    row = scores.set_index("Model").loc[model]
    assert row["Group"] == "Trained on ucm, tested on my_farms: vgg16, mean of 2 seeds"
    assert row["CIDEr low"] < row["CIDEr"] == summary["sdrsic-news-from-ucm"]["cider"] < row["CIDEr high"]
    assert row["CIDEr SD"] > 0
    gap = differences.set_index("Model").loc[model]
    assert gap["Group"] == "Difference from sdrsic (vgg16)"
    assert gap["CIDEr"] == pytest.approx(row["CIDEr"] - summary["sdrsic"]["cider"], abs=1e-4)
    caveats = f"sdrsic-news-from-ucm is sdrsic-news, trained on ucm and tested on my_farms. {LEAK} "
    assert row["Notes"].startswith(caveats) and gap["Notes"].startswith(caveats) and LEAK not in topics["Notes"][0]
    assert list(results_text(Grid.of(WIDE), ["cider"], root=wide)).count(LEAK) == 1


def test_closing_lines_give_spreads_and_name_the_page_before_the_caption_command(study):
    mean, spread = (read_json(Path(f"metrics/{name}.json"))["ucm"]["resnet50"] for name in ("summary", "spread"))
    printed = "\n".join(results_text(Grid.of(GRID), ["cider"]))
    assert re.search(rf"resnet50 nic .* {mean['nic']['cider']:.1f} ± {spread['nic']['cider']:.1f}\n", printed)
    assert "  report/index.html\n" in printed
    assert printed.splitlines()[-1].startswith("  sdrsic caption ")


def test_the_declared_inputs_suffice_for_the_same_bytes_with_no_heavy_import(study):
    for path in [Path("params.yaml"), Path("metrics"), *report_inputs(Grid.of(GRID))]:
        ("laptop" / path).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, "laptop" / path)
    script = (
        "import sys, stages.report; from sdrsic.report.published import TEST_IMAGES; TEST_IMAGES['ucm'] = 70; "
        "stages.report.main(); print(*sys.modules)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7", "MPLBACKEND": "inline_of_a_notebook"}
    done = subprocess.run([sys.executable, "-c", script], cwd="laptop", env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {"torch", "spacy", "pandas", "dvc"}.isdisjoint(done.stdout.split())
    for name in ("index.html", "tables.md", "tables.tex", "tables/ucm-scores.csv"):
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
    write_curves(Path("metrics/curves/demo-resnet50-nic-0"), [{"neighbours": 5, "val_cider": 300}])
    stage("summary", "scores")
    stage("report")
    assert re.findall("<h2>(.*)</h2>", report()) == ["Scores", "Training", "Samples", "Topics", "Audit", "Gallery"]
    assert all(
        "meaningless" in report(name) for name in ("index.html", "tables.md", "tables.tex", "tables/demo-scores.csv")
    )
    assert (rows("Epochs kept")["nic"], "<svg" in report()) == (["no epochs"], False)
    assert "±" not in report("tables.md")
    assert "Sumbul" not in report()


def test_each_encoders_models_are_set_against_its_nic_and_that_against_the_first(study):
    for path in [*Path("data/statistics").iterdir(), *Path("metrics/scores").iterdir()]:
        shutil.copy(path, path.with_name(path.name.replace("resnet50", "inception_v3")))
    regrid(encoders=["resnet50", "inception_v3"])
    stage("summary", "scores")
    text = tables()
    table = text.partition("Differences between models")[2].partition("\n## ")[0].replace("\\", "")
    labels = re.findall(r"^\| (.*?) \|", table, re.MULTILINE)[4:]
    first, second = "*Difference from nic (resnet50)*", "*Difference from nic (inception_v3)*"
    assert labels == [first, "sdrsic (resnet50)", "nic (inception_v3)", second, "sdrsic (inception_v3)"]
    assert rows("Scores on the test split", text)["SD-RSIC, InceptionV3"] == ["45.6", "173.4"]


def test_outside_predictions_with_one_seed_and_only_a_test_split_are_a_row_but_no_model_to_try(study):
    regrid(models=GRID["models"] | {"outside": {"theirs": {"dataset": "ucm", "file": "theirs.json"}}})
    run, perfect = "ucm-outside-theirs-0", read_captions(Path("data/tokens/ucm/test.json"))
    write_json(
        Path(f"data/predictions/{run}/test.json"), [{"file_name": n, "caption": c[0]} for n, c in perfect.items()]
    )
    stage("score", "ucm", run)
    stage("summary", "scores")
    text = tables()
    assert rows("Scores on the test split", text)["theirs"][0] == "**100.0** (100.0 to 100.0)"
    assert list(rows("Differences between models", text))[2:] == [
        "*The best in CIDEr against the runner-up, sdrsic*",
        "theirs",
        "*Difference from nic*",
        "sdrsic",
    ]
    assert text.count("| theirs | **+") == 2
    write_json(Path("metrics/validation.json"), {"ucm": {"outside": {"theirs": {"cider": 999}}}})
    assert "ucm-resnet50" in list(results_text(Grid.of(param("grid")), ["cider"]))[-1]
    with pytest.raises(SdrsicError, match="theirs has no val captions"):
        compare_runs(*find_pair(Grid.of(param("grid")), "nic", "theirs"), split="val")


def test_each_member_of_an_ensemble_has_its_kept_epochs(study):
    regrid(models={"plain": ["nic"], "guided": []}, seeds=[0])
    run = "ucm-resnet50-nic-0"
    members = [[{"loss": 1, "val_cider": n} for n in epochs] for epochs in [(1, 2, 3), (1, 2)]]
    write_curves(Path("metrics/curves", run), *members)
    write_json(Path(f"data/predictions/{run}/training.json"), {"epoch": [1, 2]})
    stage("score", "ucm", run)
    assert rows("Epochs kept", tables())["nic"] == ["1 of 3, 2 of 2"]
    (chart, *_) = training_charts(read_dataset(Grid.of(param("grid")), "ucm", ["cider"], Path()).results)
    assert re.findall(r"member (\d): epoch (\d) was kept", chart.svg) == [("1", "1"), ("2", "2")]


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
    rewrite()
    assert advice in capsys.readouterr().err
    assert advice in report()
    assert len(json.loads(re.search('application/json">(.*)</script>', report())[1])["images"]) == 70


def test_a_chart_keeps_text_as_text_and_ignores_the_users_matplotlib_settings():
    curves = [(0, Curve(HOSTILE, [1], [0.5]))]
    svg = draw_curves(curves, "epoch")
    assert ElementTree.fromstring(svg).findtext(".//{*}title") == HOSTILE
    assert [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")][:4] == ["0", "1", "2", "epoch"]
    with matplotlib.rc_context({"lines.linewidth": 9, "svg.fonttype": "path", "svg.hashsalt": "other"}):
        assert draw_curves(curves, "epoch") == svg


def test_models_with_the_same_captions_get_an_axis_and_no_verdict(study):
    regrid(seeds=[0])
    shutil.copy("data/statistics/ucm-resnet50-nic-0.json", "data/statistics/ucm-resnet50-sdrsic-news-0.json")
    ticks, [bar] = gain_bars(read_dataset(Grid.of(param("grid")), "ucm", ["cider"], Path()).results)
    assert ticks == {"0": 0, "0.2": 20, "0.4": 40, "0.6": 60, "0.8": 80, "1": 100}
    assert (bar.low, bar.high, bar.verdict) == (0, 0, "no clear difference")
    stage("summary", "scores")
    rewrite()
    assert "tie for the best CIDEr" in report() and "It leads" not in report()


def test_a_terminal_row_is_one_whole_line_that_starts_with_its_label(monkeypatch):
    for name, value in {"COLUMNS": "20", "TERM": "dumb", "FORCE_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    odd = "[bold]a[/b] :smile: " + "long " * 60 + "end"
    scores = {odd: {"bleu4": 5, "cider": 300}, "two\nlines": {"cider": 7.26}}
    header, first, second = score_table(scores, spreads={odd: {"cider": 12.5}}).splitlines()
    assert header.split() == ["BLEU-4", "CIDEr"]
    assert first == f"{odd}      5.0    300.0 ± 12.5"
    assert second == f"{'two lines':{len(odd)}}        -      7.3"


def test_the_page_shows_the_signatures_of_statistics_that_have_them(study):
    signatures = read_json(Path("data/statistics/ucm-resnet50-nic-0.json"))["signatures"]
    assert list(signatures) == ["bleu4", "cider"]
    assert [report().count(text) for text in signatures.values()] == [1, 1]
    before = report("tables/ucm-scores.csv")
    for path in Path("data/statistics").iterdir():
        write_json(path, {key: value for key, value in read_json(path).items() if key != "signatures"})
    rewrite()
    assert "How the scores were made" not in report()
    assert report("tables/ucm-scores.csv") == before


def test_absent_inputs_are_one_error_with_the_command_that_fetches_them(study):
    absent = ["data/thumbnails/ucm.json", "data/statistics/ucm-resnet50-nic-1.json"]
    for path in absent:
        Path(path).unlink()
    with pytest.raises(SdrsicError, match=f"\n  dvc pull {' '.join(absent)}\n.*`sdrsic repro --pull`"):
        stage("report")


def test_without_topics_the_report_is_written_and_its_stage_prints_the_results(study, capsys, monkeypatch):
    for folder in ("topics", "by_topic"):
        shutil.rmtree(Path("metrics", folder))
    for path in Path("metrics").glob("by_topic*.json"):
        path.unlink()
    stage("summary", "scores")
    assert capsys.readouterr().out == ""
    rewrite()
    assert "Topics" not in report()
    assert "ucm, test split, mean ± standard deviation of 2 seeds" in capsys.readouterr().out
    monkeypatch.setenv(DEFERRED, "1")
    rewrite()
    assert capsys.readouterr().out == ""
