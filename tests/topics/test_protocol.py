import numpy as np
import pytest

from sdrsic.metrics.scorer import Scorer
from sdrsic.topics.evaluation import ByTopicScorer, diversity
from sdrsic.topics.presence import best_threshold, f1, found, one_recall, present
from tests.helpers import topic_model

RIVER, FOREST, ROOF = "there is a river", "a forest of green trees", "this house is old"
REFERENCES = {"a": [RIVER, FOREST, RIVER], "b": [ROOF]}


@pytest.fixture
def protocol():
    return ByTopicScorer(topic_model(), REFERENCES, Scorer(["bleu1"]))


def test_the_likeliest_topic_is_always_found_and_the_threshold_has_the_best_f1():
    probabilities = np.array([[0.5, 0.3, 0.1], [0.05, 0.02, 0.15], [0.2, 0.6, 0.1]])
    truth = present([[0, 1, 0], [1], [1]], 3)
    chosen = found(probabilities, 0.18)
    assert chosen.tolist() == [[True, True, False], [False, False, True], [True, True, False]]
    assert (f1(chosen, truth), one_recall(chosen, truth)) == pytest.approx((200 * 3 / 9, 200 / 3))
    assert 0.2 < best_threshold(probabilities, truth) <= 0.3


def test_a_single_caption_is_repeated_for_each_group_of_references(protocol):
    assert protocol.groups == [("a", 0, [RIVER, RIVER]), ("a", 3, [FOREST]), ("b", 1, [ROOF])]
    scores = protocol.single({"a": FOREST, "b": ROOF})
    # Against the river, one of the forest's five words is right.
    assert scores == pytest.approx({"bleu1": 100 * 10 / 14, "topic_consistency": 200 / 3, "groups_per_image": 1.5})


def test_predicted_scores_never_use_a_caption_whose_topic_was_only_given(protocol):
    rows = [("a", 3, FOREST, True), ("a", 2, "planes", True), ("a", 0, RIVER, False), ("b", 1, ROOF, True)]
    keys = "file_name", "topic", "caption", "predicted"
    scores = protocol.several([dict(zip(keys, row, strict=True), plain_caption=ROOF) for row in rows])
    assert scores["plain_topic_consistency"] == pytest.approx(100 / 3)
    assert (scores["bleu1"], scores["topic_consistency"]) == (100, 100)
    assert scores["predicted_bleu1"] == protocol.single({"a": FOREST, "b": ROOF})["bleu1"]
    assert (scores["topic_f1"], scores["one_recall"], scores["topics_per_image"]) == pytest.approx((200 / 3, 100, 1.5))


def test_diversity_tells_repeats_from_different_captions():
    same = {"topics_per_image": 1.5, "captions_per_image": 1, "self_bleu4": 100}
    assert diversity([[FOREST, FOREST], [ROOF]]) == pytest.approx(same)
    assert diversity([[FOREST, ROOF]]) == pytest.approx(dict(zip(same, (2, 2, 0), strict=True)), abs=1e-6)
    assert "self_bleu4" not in diversity([[FOREST], [ROOF]])
