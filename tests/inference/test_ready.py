"""The model that comes with the package, on its real encoder."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import sdrsic
from benchmarks.unfamiliar import KINDS
from sdrsic.cli import app
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.heads.match import MatchHead
from sdrsic.decoding.matching import Matcher
from sdrsic.encoders import weights
from sdrsic.encoders.text import TOKENIZER
from sdrsic.formats.model_folder import READY
from sdrsic.formats.things import THINGS


@pytest.fixture(scope="module")
def model():
    return sdrsic.load()


@pytest.fixture(scope="module")
def matcher(model):
    return Matcher.of(model.captioner, model.encoder.about)


def test_it_is_small_and_pinned_and_holds_no_caption():
    about = json.loads((READY / "model.json").read_text())
    assert sum(file.stat().st_size for file in READY.iterdir()) < 40e6
    assert len(about["encoder"]["revision"]) == 40
    assert "pool" not in about and set(about["tags"]) == set(THINGS)


def test_what_is_no_aerial_image_has_a_low_confidence_and_can_be_left_empty(model, tmp_path, monkeypatch):
    rng = np.random.default_rng(2)
    noise = model.describe(KINDS["noise"](rng) for _ in range(7))  # about one in ten passes for ground
    assert np.median([row["confidence"] for row in noise]) < 0.3
    for name in ("document", "cloud", "blank"):
        KINDS[name](np.random.default_rng(2)).save(tmp_path / f"{name}.png")
    rows = model.describe(sorted(tmp_path.iterdir()))
    assert all(row["caption"] and row["confidence"] < 0.3 for row in rows)
    monkeypatch.setattr("sdrsic.inference.captioning.open_model", lambda folder, *_: None if folder else model)
    done = CliRunner().invoke(
        app, ["caption", str(tmp_path), "--confidence", "--tags", "--min-confidence=0.3", "--format=json"]
    )
    assert json.loads(done.stdout) == [row | {"caption": ""} for row in rows]
    assert "Left 3 of 3 captions empty" in done.stderr and "uncalibrated" not in done.stderr


def test_words_that_no_training_caption_has_find_their_image(model, matcher):
    images = [draw(np.random.default_rng(2)) for draw in (KINDS["document"], KINDS["noise"])]
    queries = ["typewritten paragraphs", "television static"]
    assert not set(" ".join(queries).split()) & set(model.captioner.vocabulary.words)
    vectors = matcher.images(model.encoder.encode(np.stack(list(map(model.encoder.pixels, images)))))
    assert (matcher.texts(queries) @ vectors.T).argmax(1).tolist() == [0, 1]


def test_keywords_are_left_to_the_encoder_and_a_sentence_loses_what_fits_every_image(model):
    captioner = Captioner.load(READY, model.captioner.device)  # which has no match, until it is lent an untrained one
    captioner.heads.append(MatchHead.untrained(captioner).eval())
    captioner.match.mean.copy_(captioner.tagger.mean)
    matcher = Matcher.of(captioner, model.encoder.about)
    own, learnt = np.split(matcher.texts(["red tile roofs", "many cars are in a parking lot"]), [768], 1)
    assert not learnt[0].any() and np.linalg.norm(learnt[1]) > 0.2
    usual = captioner.match.mean[:768].numpy()
    keywords, sentence = own @ usual / np.linalg.norm(usual)
    assert abs(keywords) > 0.01 and abs(sentence) < 1e-4


def test_offline_the_message_says_how_to_bring_the_encoder(tmp_path, sdrsic):
    KINDS["blank"](np.random.default_rng(0)).save(tmp_path / "a.png")
    env = {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    message = sdrsic("caption", tmp_path / "a.png", env=env, status=1).stderr
    assert "`sdrsic download weights`" in message and "--weights" in message


def test_downloading_the_weights_brings_what_a_search_by_words_needs(monkeypatch, tmp_path):
    asked, require = set(), weights._require_from_hub
    monkeypatch.setattr(weights, "_require_from_hub", lambda *given: asked.add(given[2]) or require(*given))
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, ["download", "weights"]).exit_code == 0
    assert asked == {"config.json", "preprocessor_config.json", "model.safetensors", *TOKENIZER}
