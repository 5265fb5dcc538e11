from itertools import zip_longest

from sdrsic.training.likelihood import fold
from sdrsic.training.summaries import random_references
from tests.helpers import TRAIN, VOCABULARY


def test_a_word_is_certain_where_the_drawn_caption_has_it_and_otherwise_impossible():
    pairs, drawn = fold(TRAIN, VOCABULARY), set()
    for seed in range(8):
        references = random_references(TRAIN, seed)
        assert all(references.texts[name] in texts for name, texts in TRAIN.items())
        guides = [[*text.split(), "<end>"] for text in references.texts.values()]
        expected = [
            float(word == guide)
            for image, text in zip(pairs.images, pairs.texts, strict=True)
            for word, guide in zip_longest([*text.split(), "<end>"], guides[image])
            if word
        ]
        assert references.target_probs.tolist() == expected
        sure = references.top_words[references.top_probs == 1]
        assert [references.words[word] for word in sure] == [word for guide in guides for word in guide]
        drawn.add(references.texts["d"])
    assert drawn == set(TRAIN["d"])
