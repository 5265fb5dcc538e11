from itertools import product

import torch

from sdrsic.decoding.search import beam_search
from sdrsic.formats.vocabulary import END, START

WORDS, STEPS, INPUTS = 5, 4, 40


class Table:
    """A model whose next-word scores are random for every input and every prefix."""

    def __init__(self, ending=0.0):
        logits = 2 * torch.randn(INPUTS, (WORDS + 1) ** STEPS, WORDS)
        logits[..., END] += ending
        self.log_probs = logits.log_softmax(2)

    def search(self, beam, inputs=range(INPUTS)):
        def step(words, state):
            owner, prefix = state[0], state[1] * (WORDS + 1) + words + 1
            return self.log_probs[owner, prefix], (owner, prefix)

        owners = torch.tensor(list(inputs))
        return [ids for ids, _ in beam_search(step, (owners, torch.zeros_like(owners)), beam, STEPS)]

    def after(self, owner, words):
        prefix = 0
        for word in (START, *words):
            prefix = prefix * (WORDS + 1) + word + 1
        return self.log_probs[owner, prefix]

    def best(self, owner, candidates):
        return max(candidates, key=lambda words: sum(self.after(owner, words[:k])[w] for k, w in enumerate(words)))


def sentences(length):
    return map(list, product([word for word in range(WORDS) if word != END], repeat=length))


def test_beam_of_one_is_greedy():
    table, greedy = Table(), []
    for owner in range(INPUTS):
        words = []
        while len(words) < STEPS and (word := table.after(owner, words).argmax().item()) != END:
            words.append(word)
        greedy.append(words)
    assert table.search(1) == greedy
    assert len(set(map(len, greedy))) > 2


def test_wide_beam_is_exhaustive_search():
    table = Table(ending=-2.0)
    finished = [[*words, END] for length in range(STEPS) for words in sentences(length)]
    best = [table.best(owner, finished)[:-1] for owner in range(INPUTS)]
    assert table.search(WORDS**STEPS) == best
    assert table.search(1) != best


def test_beam_that_never_ends_returns_its_best_caption():
    table = Table(ending=-torch.inf)
    assert table.search(WORDS**STEPS) == [table.best(owner, sentences(STEPS)) for owner in range(INPUTS)]
    assert {len(words) for words in table.search(3)} == {STEPS}


def test_length_normalisation_prefers_the_better_mean_to_the_better_sum():
    # Word 3 and the end have 0.3 * 0.9 = 0.27, which is 0.52 a word; word 4 thrice and the end, 0.24 and 0.7.
    def step(words, state):
        probs = torch.zeros(len(words), WORDS)
        for row, word, length in zip(probs, words, state[0], strict=True):
            row[[END, 3, 4]] = torch.tensor(
                [0, 0.3, 0.7]
                if length == 0
                else [0.9, 0.1, 0]
                if word == 3
                else [0.7 * (length == 3), 0, 0.7 * (length < 3)]
            )
        return probs.log(), (state[0] + 1,)

    assert [beam_search(step, (torch.zeros(1),), 3, 6, power)[0][0] for power in (0, 1)] == [[3], [4, 4, 4]]


def test_inputs_of_a_batch_do_not_affect_each_other():
    table = Table(ending=-1.0)
    assert table.search(3) == [table.search(3, [owner])[0] for owner in range(INPUTS)]


def test_the_score_is_the_mean_log_probability_of_the_steps_taken():
    table = Table()

    def step(words, state):
        owner, prefix = state[0], state[1] * (WORDS + 1) + words + 1
        return table.log_probs[owner, prefix], (owner, prefix)

    found = beam_search(step, (torch.arange(INPUTS), torch.zeros(INPUTS, dtype=torch.long)), 2, STEPS, 1)
    assert {len(words) == STEPS for words, _ in found} == {True, False}
    for owner, (words, score) in enumerate(found):
        taken = [table.after(owner, words[:at])[word] for at, word in enumerate([*words, END][:STEPS])]
        torch.testing.assert_close(torch.tensor(score), torch.stack(taken).mean())
