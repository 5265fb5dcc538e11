import math
from collections import Counter

import numpy as np
import pytest
import torch

from sdrsic.decoding.consensus import sample_consensus
from sdrsic.decoding.search import sample
from sdrsic.formats.vocabulary import END, PAD, START
from sdrsic.metrics.cider import Rarity, Texts


def model_of(*tables):
    """Input n writes each sentence of ``tables[n]`` with its probability. The state is the input and its words."""

    def step(words, state):
        written = torch.cat([state[0], words[:, None]], 1)
        masses = torch.zeros(len(words), 12)
        for row, (table, *prefix) in zip(masses, written.tolist(), strict=True):
            for sentence, probability in tables[table].items():
                if (START, *sentence)[: len(prefix)] == tuple(prefix):
                    row[(*sentence, END)[len(prefix) - 1]] += probability
        return (masses / masses.sum(1, keepdim=True)).log(), (written,)

    return step, (torch.arange(len(tables))[:, None],)


def sentences(ids):
    return [tuple(word for word in row if word not in (END, PAD)) for row in ids.tolist()]


def test_sequences_are_drawn_as_often_as_they_are_likely():
    tables = {(4,): 0.5, (4, 5): 0.3, (6, 5, 7): 0.2}, {(8, 9): 0.9, (9,): 0.1}
    ids, means = sample(*model_of(*tables), torch.rand(2, 4000, 9))
    for table, drawn, found in zip(tables, ids.chunk(2), means.chunk(2), strict=True):
        assert {key: n / 4000 for key, n in Counter(sentences(drawn)).items()} == pytest.approx(table, abs=0.03)
        assert found.tolist() == pytest.approx([math.log(table[s]) / (len(s) + 1) for s in sentences(drawn)], abs=1e-5)


def test_a_floor_leaves_out_rare_words_but_never_the_likeliest():
    ids, _ = sample(*model_of({(4,): 0.5, (5,): 0.4, (6,): 0.1}), torch.rand(1, 300, 3), floor=0.2)
    assert set(sentences(ids)) == {(4,), (5,)}
    ids, _ = sample(*model_of({(4,): 0.5, (5,): 0.4, (6,): 0.1}), torch.rand(1, 300, 3), floor=0.9)
    assert set(sentences(ids)) == {(4,)}


def test_consensus_passes_over_the_likeliest_caption_for_one_that_others_resemble():
    split = {(11,): 0.3, (4, 5, 6, 7, 8): 0.24, (4, 5, 6, 7, 9): 0.2, (4, 5, 6, 7): 0.26}
    rarity = Rarity.of(Texts(np.arange(4, 12)[:, None], np.arange(8)))
    found = sample_consensus(*model_of(split, {(10,): 1}), 200, 9, rarity)
    assert [ids for ids, _, _ in found] == [[4, 5, 6, 7], [10]]
    assert [shares for _, _, shares in found] == [pytest.approx([0.7] * 4, abs=0.01), [1]]
    assert found[:1] == sample_consensus(*model_of(split), 200, 9, rarity)


def test_references_outweigh_the_samples_by_their_weights_and_only_for_their_own_image():
    table, rarity = {(4, 5, 6): 0.7, (7, 8, 9): 0.3}, Rarity.of(Texts(np.arange(4, 12)[:, None], np.arange(8)))
    references = Texts(np.array([[4, 5, 6, END], [7, 8, 9, END]] * 2), np.array([0, 0, 1, 1]))
    found = sample_consensus(*model_of(table, table), 100, 9, rarity, None, (references, np.array([1, 2, 2, 1])))
    assert [ids for ids, _, _ in found] == [[7, 8, 9], [4, 5, 6]]
