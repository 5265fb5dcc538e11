import numpy as np
import pytest

from sdrsic.formats.vocabulary import Ragged
from sdrsic.metrics.cider import Cider, Rarity, Texts, mean_cider
from sdrsic.metrics.scorer import Scorer, habits


def test_cider_on_ids_equals_cider_on_text():
    rng = np.random.default_rng(0)  # few words, so that n-grams repeat within captions and are clipped
    captions, references = ([rng.integers(4, 12, rng.integers(1, 15)).tolist() for _ in range(n)] for n in (40, 120))
    weights = rng.integers(1, 4, 120)

    def texts(rows, images):
        return Texts(Ragged.of(rows).padded(np.arange(len(rows))), images)

    truth = texts(references, np.arange(40).repeat(3))
    scores = mean_cider(texts(captions, np.arange(40)), truth, weights, Rarity.of(truth))
    written = [[" ".join(map(str, ids))] * times for ids, times in zip(references, weights, strict=True)]
    plain = Cider([[text for same in written[n : n + 3] for text in same] for n in range(0, 120, 3)])
    assert 100 * scores.mean() == pytest.approx(plain.score([" ".join(map(str, ids)) for ids in captions]), rel=1e-9)
    assert scores.mean() > 0.1


def test_habits():
    captions = ["a harbor with a", "a red roof", "a red roof", "planes near a terminal"]
    assert habits(captions, {"a red roof"}) == {"distinct": 75, "copied": 50, "broken": 25}
    assert habits(["a car passed by", "a lake by"], {"a river passed by"})["broken"] == 50


def test_semantic_prefers_the_same_meaning_where_cider_prefers_the_same_words():
    references = [["many planes are parked at the airport"]] * 2 + [["a river"]]
    captions = ["several aircraft stand on an airfield", "many cars are parked at the mall", "a river"]
    with Scorer(["semantic"]) as scorer:
        scores, statistics = scorer.measure(captions, references)
    meaning, words = statistics["semantic"][:, 0], statistics["cider"][:, 0]
    assert meaning[0] > meaning[1] and words[0] < words[1]
    assert meaning[2] == pytest.approx(1)
    assert scores == {"semantic": round(100 * meaning.mean(), 2)}
