"""The match and the confidence, on generated features of two kinds of scene."""

import numpy as np
import pytest
import torch

from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.consensus import UNIFORM, sample_consensus
from sdrsic.decoding.heads.base import Lesson
from sdrsic.decoding.heads.confidence import WordConfidence
from sdrsic.decoding.matching import Matcher
from sdrsic.formats.dataset import write_captions
from sdrsic.formats.features import Features, write_features
from sdrsic.formats.vocabulary import END, START, Vocabulary
from sdrsic.metrics.confidence import calibration_error, is_right
from sdrsic.models import parse_model
from sdrsic.runtime.errors import SdrsicError
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.run import fit_heads
from tests.helpers import ABOUT, CPU

WIDTH = 32


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("scenes")


@pytest.fixture(scope="module")
def trained(folder):
    """The first of four hidden values tells a river from a forest, but only roughly where it is near 0."""
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(1800, 4))
    features = hidden @ rng.normal(size=(4, WIDTH)) + 0.1 * rng.normal(size=(1800, WIDTH))
    rivers = hidden[:, 0] + 0.6 * rng.normal(size=1800) > 0
    captions = {str(n): ["a river" if river else "a forest"] for n, river in enumerate(rivers)}
    write_features(folder / "features.h5", ABOUT, features.shape, captions, [features])
    train, val, test = ({name: captions[name] for name in list(captions)[n::3]} for n in range(3))
    write_captions(folder / "train.json", train)
    write_captions(folder / "val.json", val)
    values = {"width": 16, "epochs": 10, "learning_rate": 0.02, "anneal": True, "match": 6, "max_length": 5}
    settings = parse_model({"architecture": "nic", "dropout": 0.0} | values, "model")
    task = CaptionTask.load(settings, Vocabulary(["a", "river", "forest"]), folder, folder / "features.h5", 0, CPU)
    fit(task, settings, Turn(0, "test"))
    captioner = task.captioner
    captioner.rarity = UNIFORM
    fit_heads(captioner, task.views, folder, Turn(0, "test"))
    captioner.save(folder / "model")
    return (
        Captioner.load(folder / "model", CPU),
        Features(folder / "features.h5", list(test), CPU)[np.arange(600)],
        test,
    )


def test_the_confidence_is_the_share_that_is_right_on_unseen_images(trained):
    captioner, features, test = trained
    captions, chances = zip(*captioner.caption_scored(features), strict=True)
    right, chances = np.array(list(map(is_right, captions, test.values()))), np.array(chances)
    assert 0.7 < right.mean() < 0.9 and calibration_error(chances, right) < 0.08
    assert right[chances > np.median(chances)].mean() > right[chances <= np.median(chances)].mean() + 0.08


def test_a_consensus_says_how_many_samples_share_its_content_words(trained):
    captioner, features, test = trained
    written = captioner.searching(captioner.settings.model_copy(update={"consensus": 32})).reading(features).written
    right = np.array([is_right(one.caption, texts) for one, texts in zip(written, test.values(), strict=True)])
    agreement = np.array([one.agreement for one in written])
    assert 0.3 < agreement.min() < 0.6  # near the boundary half agree: "a", which all have, does not count
    assert right[agreement > np.median(agreement)].mean() > right[agreement < np.median(agreement)].mean() + 0.08
    assert not any(one.agreement for one in captioner.reading(features).written)


def test_it_is_fitted_on_the_images_whose_captions_are_new(trained, folder, monkeypatch):
    captioner, _, test = trained
    monkeypatch.setattr("sdrsic.decoding.heads.confidence.IMAGES", 100)
    views, train = [Features(folder / "features.h5", list(test), CPU)], {"0": ["a river", "a forest"]}
    val = {name: ["a lake"] if n >= 500 else ["a river", "a forest"] for n, name in enumerate(test)}
    captioner = captioner.searching(captioner.settings)
    captioner.heads = []
    captioner.heads.append(WordConfidence.fit(Lesson(captioner, None, views, train, val, {}, {}, fit)))
    assert max(chance for _, chance in captioner.caption_scored(views[0][np.arange(50)])) < 0.2


def test_an_unfamiliar_image_gets_a_low_confidence_however_readily_it_is_captioned(trained):
    captioner, features, _ = trained
    strange = 3 * features[:50] + torch.randn(50, WIDTH)
    assert np.median([one.fluency for one in captioner.reading(strange).written]) > 0.7
    assert max(chance for _, chance in captioner.caption_scored(strange)) < 0.05


def test_the_match_finds_images_by_the_words_that_it_knows_and_refuses_others(trained):
    captioner, features, test = trained
    matcher = Matcher.of(captioner, captioner.encoder)
    for text, fits in zip(
        ("a river", "a forest"),
        matcher.texts(["The River!", "forest"]) @ matcher.images(features.numpy()).T,
        strict=True,
    ):
        assert np.mean([list(test.values())[row] == [text] for row in np.argsort(-fits)[:100]]) > 0.85
    with pytest.raises(SdrsicError, match="knows no word of 'a zebra'"):
        matcher.texts(["a zebra"])


def test_a_sample_that_fits_the_image_beats_a_likelier_one():
    def step(words, state):
        first = torch.tensor([0, 0, 0, 0, 0.7, 0.3])
        return torch.where((words == START)[:, None], first, torch.eye(6)[END]).log(), state

    def search(fit):
        return sample_consensus(step, (torch.zeros(1),), 20, 3, UNIFORM, fit)[0][0]

    assert search(None) == [4]
    assert search(lambda texts: 0.2 * (texts.ids[:, 0] == 5)) == [5]
