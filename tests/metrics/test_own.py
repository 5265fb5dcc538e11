import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import sdrsic
from sdrsic.cli import app
from sdrsic.metrics.scorer import check_metrics
from sdrsic.runtime.files import write_json
from tests.metrics.own_example import UNSUPPORTED, write_example

PREDICTIONS = {"a.png": "A red roof.", "b.png": "two boats"}
REFERENCES = {"a.png": ["a roof"], "b.png": ["two ships", "some boats"]}


def score(root, metrics="unsupported"):
    return sdrsic.score(PREDICTIONS, REFERENCES, metrics=metrics, workspace=root)


def test_the_manuals_example_scores_and_an_edit_counts_at_once(tmp_path, monkeypatch):
    write_example(tmp_path)
    before = score(tmp_path, ["unsupported", "bleu1"])
    assert list(before.items()) == [("bleu1", 80), ("unsupported", pytest.approx(100 / 6))]
    write_example(tmp_path, UNSUPPORTED.replace("100 *", "300 *"))
    after = score(tmp_path)["unsupported"]
    assert after == 50 and after.signature != before["unsupported"].signature

    monkeypatch.chdir(tmp_path)
    write_json(Path("results.json"), PREDICTIONS)
    write_json(Path("references.json"), REFERENCES)
    done = CliRunner().invoke(app, ["score", "results.json", "references.json", "--metrics", "unsupported"])
    assert done.output.split() == ["Unsupported", "words", "↓", "2", "scored", "50.0"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import sdrsic", "import absent", ", line 1: ModuleNotFoundError"),
        ("return shares", "return (", ": SyntaxError"),
        ("METRIC =", "OTHER =", " should end with `METRIC = YourClass`, a subclass of sdrsic.OwnMetric"),
        ("def score", "def other", ": Unsupported lacks the method `score`"),
        ("= True", "= 'no'", "should be True or False"),
        ("return shares", "return 1 / 0", ": ZeroDivisionError"),
        ("return shares", "return sum(shares)", "each of the 2 captions, but it returned 33.3"),
        ("return shares", "return [shares]", "an array of shape (1, 2)"),
        ("return shares", "return ['a', 'b']", "it returned ['a', 'b']"),
        ("return shares", "return [1, float('nan')]", "NaN, None or infinity for b.png"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, old, new, message):
    assert old in UNSUPPORTED
    write_example(tmp_path, UNSUPPORTED.replace(old, new))
    with pytest.raises(sdrsic.SdrsicError, match=rf"^scorers/unsupported\.py.*{re.escape(message)}"):
        score(tmp_path)


def test_wrong_metrics_are_refused_before_any_work(tmp_path):
    write_example(tmp_path, "1 / 0")
    (tmp_path / "scorers/copied.py").write_text(UNSUPPORTED)
    for name, message in {
        "unsupported": "line 1: ZeroDivisionError",
        "copied": "has the name of a built-in score",
        "bleu5": "has 'bleu5': it should list some of bleu1",
        "image_text": "IMAGENET1K_V1 has no text tower",
    }.items():
        with pytest.raises(sdrsic.SdrsicError, match=message):
            check_metrics(["cider", name], {"encoder": "vgg16", "weights": "IMAGENET1K_V1"}, tmp_path)
