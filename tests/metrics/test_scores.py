import copy
import json
import os
import pickle
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider as PlainCider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from typer.testing import CliRunner

from sdrsic import SdrsicError, score
from sdrsic.cli import app
from sdrsic.metrics.diagnostics import diagnose
from sdrsic.metrics.meteor import has_java
from sdrsic.metrics.names import TEXT_ONLY
from sdrsic.metrics.rouge import rouge
from sdrsic.metrics.scorer import METRIC_CLASSES, Scored, Scorer
from sdrsic.metrics.semantic import REVISION
from sdrsic.runtime.release import VERSION

REFERENCES = [
    ["Two planes are parked at the airport.", "There's a pair of white planes, side by side .", " ."],
    ["A T-junction with some cars (red).", "Some cars at a junction", "Some cars at a junction"],
    ["Blue-green water; many boats are docked!", "Lots of boats in a harbour."],
    ["A dense forest of green trees .", "Many  trees"],
]
CAPTIONS = ["Two aircraft parked at the airport", "some cars at a T-junction.", "Many boats are docked, in water", ""]
TOKENIZED = (
    [
        ["two planes are parked at the airport", "there 's a pair of white planes side by side", ""],
        ["a t-junction with some cars -lrb- red -rrb-", "some cars at a junction", "some cars at a junction"],
        ["blue-green water many boats are docked", "lots of boats in a harbour"],
        ["a dense forest of green trees", "many trees"],
    ],
    [["two aircraft parked at the airport"], ["some cars at a t-junction"], ["many boats are docked in water"], [""]],
)


def official(truth, guess, **more):
    scores = {f"bleu{n}": value for n, value in enumerate(Bleu().compute_score(truth, guess)[0], 1)}
    for name, scorer in {"rouge_l": Rouge(), "cider": PlainCider(), **more}.items():
        scores[name] = scorer.compute_score(truth, guess)[0]
    return pytest.approx({name: 100 * value for name, value in scores.items()}, abs=0.01)


@pytest.fixture
def files(tmp_path):
    annotations = [{"image_id": i, "caption": text} for i, texts in enumerate(REFERENCES) for text in texts]
    results = [{"image_id": i, "caption": text.replace(" at ", "\r\nat ")} for i, text in enumerate(CAPTIONS)]
    (tmp_path / "references.json").write_text(json.dumps({"annotations": annotations}))
    (tmp_path / "results.json").write_text(json.dumps(results[::-1]))
    return tmp_path / "results.json", tmp_path / "references.json"


@pytest.mark.skipif(not has_java(), reason="pycocoevalcap's tokenizer and METEOR need Java")
def test_scores_equal_pycocoevalcaps_full_pipeline_even_under_a_decimal_comma(sdrsic, files):
    truth, guess = (
        PTBTokenizer().tokenize({i: [{"caption": text} for text in texts] for i, texts in enumerate(side)})
        for side in (REFERENCES, [[caption] for caption in CAPTIONS])
    )
    assert (list(truth.values()), list(guess.values())) == TOKENIZED
    done = sdrsic("score", *files, "--json", env={"JAVA_TOOL_OPTIONS": "-Duser.language=de -Duser.country=DE"})
    assert json.loads(done.stdout) == official(truth, guess, meteor=Meteor())


def test_without_java_all_but_meteor_is_scored_and_one_line_says_why(files, no_java):
    done = CliRunner().invoke(app, ["score", *map(str, files), "--json"], env=no_java)
    assert json.loads(done.stdout) == official(*(dict(enumerate(side)) for side in TOKENIZED))
    assert len(done.stderr.splitlines()) == 1
    assert "METEOR needs Java" in done.stderr


@pytest.mark.parametrize(("then", "message"), [("exit 1", "Java stopped"), ("exec sleep 600", "no answer in 1 s")])
def test_a_meteor_that_dies_or_hangs_is_an_error(files, tmp_path, monkeypatch, then, message):
    java = tmp_path / "java"
    java.write_text(f'#!/bin/sh\n[ "$1" = -version ] && exit 0\n{then}\n')
    java.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SDRSIC_METEOR_SECONDS", "1")
    with pytest.raises(SdrsicError, match=message):
        score(*files)


def test_a_score_is_a_float_that_keeps_its_signature():
    scores = Scorer(["bleu4", "cider"]).score(["a b", "c"], [["a b", "a"], ["c d", "c", "d"]])
    assert scores["cider"].signature == (
        f"metric:cider|impl:sdrsic-{VERSION}|tok:ptb-lowercase|nrefs:2-3|variant:D|n:4|sigma:6.0|idf:references"
    )
    assert json.loads(json.dumps(scores)) == scores
    for copied in (pickle.loads(pickle.dumps(scores)), copy.deepcopy(scores)):
        assert copied == scores
        assert copied["bleu4"].signature == scores["bleu4"].signature != scores["cider"].signature


def test_every_score_has_one_metric_whose_signature_names_it():
    given = [(name, metric) for metric in METRIC_CLASSES.values() for name in metric.gives]
    assert sorted(name for name, _ in given) == sorted(TEXT_ONLY)
    for name, metric in given:
        fields = dict(field.split(":") for field in metric.signature(name, [["a", "b"], ["c", "d"]]).split("|"))
        assert (fields["metric"], fields["nrefs"]) == (name, "2")
        assert fields["impl"].endswith(VERSION if metric.package == "sdrsic" else version(metric.package))
    assert f"revision:{REVISION}" in METRIC_CLASSES["semantic"].signature("semantic", [["a"]])


def test_statistics_open_with_or_without_signatures(tmp_path):
    path = tmp_path / "run.json"
    Scored({"a.png": "a"}, {"cider": np.array([[0.5, 1]])}, None, {"cider": "metric:cider"}).save(path)
    assert Scored.load(path).signatures == {"cider": "metric:cider"}
    path.write_text('{"format": 1, "captions": {"a.png": "a"}, "statistics": {"cider": [[0.5, 1]]}, "attention": null}')
    assert (Scored.load(path).signatures, Scored.load(path).statistics["cider"].tolist()) == ({}, [[0.5, 1]])


def test_scoring_loads_no_network_and_cider_no_other_metric():
    code = (
        "import sys, sdrsic.metrics.cider; print(*sys.modules);"
        "from sdrsic.metrics import scorer, significance; scorer.Scorer(['bleu1']).score(['a'], [['a']]);"
        "print(*sys.modules)"
    )
    cider, scorer = map(str.split, subprocess.check_output([sys.executable, "-c", code], text=True).splitlines())
    assert {name for name in cider if name.startswith("sdrsic.metrics.")} == {
        "sdrsic.metrics.base",
        "sdrsic.metrics.cider",
    }
    assert {"torch", "transformers", "sdrsic.encoders"}.isdisjoint(scorer)


def test_diagnostics_count_distinct_copied_and_broken_captions():
    captions = ["a harbor with a", "a red roof", "a red roof", "planes near a terminal"]
    assert diagnose(captions, {"a red roof"}) == {"distinct": 75, "copied": 50, "broken": 25}
    assert diagnose(["a car passed by", "a lake by"], {"a river passed by"})["broken"] == 50


def test_semantic_prefers_the_same_meaning_where_cider_prefers_the_same_words():
    references = [["many planes are parked at the airport"]] * 2 + [["a river"]]
    captions = ["several aircraft stand on an airfield", "many cars are parked at the mall", "a river"]
    with Scorer(["semantic"]) as scorer:
        scores, statistics = scorer.measure(captions, references)
    meaning, words = statistics["semantic"][:, 0], statistics["cider"][:, 0]
    assert meaning[0] > meaning[1] and words[0] < words[1]
    assert meaning[2] == pytest.approx(1)
    assert scores == {"semantic": pytest.approx(100 * meaning.mean())}


def test_rouge_of_a_worked_example():
    scores = rouge([list("abbc"), []], [list("cab"), list("a")])
    assert scores == pytest.approx({"rouge1": 50 * 6 / 7, "rouge2": 50 * 2 / 5, "rougeL": 50 * 4 / 7})
