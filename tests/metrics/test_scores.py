import json
import os
import random

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider as PlainCider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from sdrsic.metrics.cider import Cider
from sdrsic.metrics.meteor import has_java
from sdrsic.metrics.rouge import rouge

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


def test_without_java_all_but_meteor_is_scored_and_one_line_says_why(sdrsic, files, no_java):
    done = sdrsic("score", *files, "--json", env=no_java)
    assert json.loads(done.stdout) == official(*(dict(enumerate(side)) for side in TOKENIZED))
    assert len(done.stderr.splitlines()) == 1
    assert "METEOR needs Java" in done.stderr


@pytest.mark.parametrize(("then", "message"), [("exit 1", "Java stopped"), ("exec sleep 600", "no answer in 2 s")])
def test_a_meteor_that_dies_or_hangs_is_an_error(sdrsic, files, tmp_path, then, message):
    java = tmp_path / "java"
    java.write_text(f'#!/bin/sh\n[ "$1" = -version ] && exit 0\n{then}\n')
    java.chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "SDRSIC_METEOR_SECONDS": "2"}
    assert message in sdrsic("score", *files, env=env, status=1).stderr


@pytest.mark.parametrize("images", [1, 2, 60])
def test_cached_cider_equals_pycocoevalcaps(images):
    rng = random.Random(images)

    def text(words):
        return " ".join(rng.choices(words, k=rng.choice([0, 1, 2, 5, 9, 20])))

    references = [["a b", *rng.choices([text("abcde") for _ in range(3)], k=rng.randint(1, 5))] for _ in range(images)]
    cached = Cider(references)
    for _ in range(3):
        captions = [rng.choice([text("abcdex"), texts[-1]]) for texts in references]
        plain = PlainCider().compute_score(dict(enumerate(references)), {i: [c] for i, c in enumerate(captions)})[0]
        assert cached.score(captions) == pytest.approx(100 * plain, abs=1e-9)


def test_rouge_of_a_worked_example():
    scores = rouge([list("abbc"), []], [list("cab"), list("a")])
    assert scores == pytest.approx({"rouge1": 50 * 6 / 7, "rouge2": 50 * 2 / 5, "rougeL": 50 * 4 / 7})
