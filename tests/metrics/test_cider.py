import random

import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider as PlainCider

from sdrsic.formats.vocabulary import Ragged
from sdrsic.metrics.cider import Cider, Rarity, Texts, mean_cider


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


@pytest.mark.parametrize("images", [1, 2, 60])
def test_each_images_score_equals_pycocoevalcaps_even_with_empty_and_one_word_texts(images):
    rng = random.Random(images)

    def text(words):
        return " ".join(rng.choices(words, k=rng.choice([0, 1, 2, 5, 9, 20])))

    references = [["a b", *rng.choices([text("abcde") for _ in range(3)], k=rng.randint(1, 5))] for _ in range(images)]
    references[1:2] = [[""]][: images - 1]
    cider = Cider(references)
    trials = [[rng.choice([text("abcdexy"), texts[-1]]) for texts in references] for _ in range(3)]
    for captions in (*trials, [""] * images, ["a"] * images):
        mean, each = PlainCider().compute_score(dict(enumerate(references)), {i: [c] for i, c in enumerate(captions)})
        assert cider.per_image(captions) == pytest.approx(each, abs=1e-11)
        assert cider.score(captions) == pytest.approx(100 * mean, abs=1e-9)


def test_references_without_a_word_score_zero():
    assert Cider([[""], ["", ""]]).score(["a", ""]) == 0


def test_too_few_captions_are_refused():
    with pytest.raises(ValueError, match="1 captions for 2 images"):
        Cider([["a"], ["b"]]).score(["a"])


def test_hashes_are_those_that_model_folders_store():
    rarity = Rarity.of(Texts(np.array([[4, 5, 6, 7], [4, 5, 6, 7], [8, 0, 0, 0]]), np.arange(3)))
    assert rarity.hashes.tolist() == [
        -3916045552233553884,
        -3270380953720322340,
        -2976392658182631612,
        -1975214996246432259,
        -674230471516952782,
        230493504400151159,
        1324923213582678875,
        2448090700675401198,
        5683089148490623552,
        8812226921351488889,
    ]
