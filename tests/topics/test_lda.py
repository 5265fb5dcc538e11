from random import Random

import numpy as np
import pytest
from gensim.models import LdaModel

from sdrsic.runtime.errors import SdrsicError
from sdrsic.topics.lda import Assignments, LdaSettings, TopicModel, fit_lda, terms, topic_figures

THEMES = ["boats harbor docked water", "planes airport runway terminal", "buildings roofs street cars"]
RNG = Random(0)
CAPTIONS = [
    "there are {} and {} by the {}".format(*RNG.sample(theme.split(), 3))
    for theme, size in zip(THEMES, (60, 40, 20), strict=True)
    for _ in range(size)
]
SETTINGS = LdaSettings(count=3, passes=20, seed=1)  # about one start in three ends in a local optimum


@pytest.fixture(scope="module")
def model():
    return fit_lda(CAPTIONS, "test", SETTINGS)


def test_terms_are_the_lemmas_of_content_words():
    assert terms("two planes are n't parked near 3 houses + -lrb- b-52") == ["plane", "park", "near", "house", "b-52"]


def test_planted_topics_are_found_from_the_largest_down_in_the_captions_spelling(model):
    assert [set(words[:4]) for words in model.words] == [set(theme.split()) for theme in THEMES]
    assert model.label(CAPTIONS) == [0] * 60 + [1] * 40 + [2] * 20
    assert model.label(["a plane", "a roof", "zebras", ""]) == [1, 2, 0, 0]


def test_fit_is_repeatable_and_follows_the_datasets_own_count(model, tmp_path):
    fit_lda(CAPTIONS, "test", SETTINGS).save(tmp_path)
    again = TopicModel.load(tmp_path)
    assert np.array_equal(again.counts, model.counts)
    assert again.lexicon == model.lexicon
    settings = LdaSettings(count=3, count_for={"big": 5}, passes=1)
    assert [len(fit_lda(CAPTIONS, name, settings)) for name in ("big", "small")] == [5, 3]


def test_inference_is_gensims_and_does_not_depend_on_the_other_captions(model):
    captions = ["boats by planes at the airport", "cars cars roofs and water", "harbor", "the"]
    lda = LdaModel(num_topics=3, id2word=dict(enumerate(model.terms)), alpha=0.1, eta=0.01, dtype=np.float64)
    lda.state.sstats = model.counts - 0.01
    lda.sync_state()
    gamma, _ = lda.inference([[(term, 1) for term in model.bag(caption)] for caption in captions])
    ours = model.infer(captions)
    np.testing.assert_allclose(ours, gamma / gamma.sum(1, keepdims=True), atol=1e-4)
    assert np.array_equal(ours, np.concatenate([model.infer([caption]) for caption in captions]))


def test_an_image_has_its_captions_mean_and_the_table_counts_and_ranks_topics(model, tmp_path):
    images = {"a": CAPTIONS[58:62], "b": ["boats and planes"]}
    Assignments.of(model, images).save(tmp_path)
    known = Assignments.load(tmp_path)
    assert known.captions["a"] == [0, 0, 1, 1]
    np.testing.assert_allclose(known.images[0], [16 / 33, 16 / 33, 1 / 33], atol=1e-3)
    assert known.tied == 20

    mixed = TopicModel(**vars(model) | {"words": [model.words[0], ["boats", "planes"], ["cars"]]})
    rows, overall = topic_figures(mixed, Assignments.of(model, {"all": CAPTIONS}), CAPTIONS)
    assert [row["captions"] for row in rows] == [60, 40, 20]
    assert rows[0]["coherence"] > 0.3 > -0.8 > rows[1]["coherence"]
    assert rows[2]["coherence"] is None
    assert overall["used"] == 3


def test_more_topics_than_words_work_and_no_words_are_refused():
    captions = ["a river", "the river", "un río"]
    model = fit_lda(captions, "tiny", LdaSettings())
    rows, _ = topic_figures(model, Assignments.of(model, {"a": captions}), captions)
    assert (len(rows), sum(row["captions"] for row in rows)) == (len(model), 3)
    with pytest.raises(SdrsicError, match="only stop words"):
        fit_lda(["there are two", "3"], "tiny", SETTINGS)
