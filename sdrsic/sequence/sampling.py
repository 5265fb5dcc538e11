"""Drawing many sequences per input, for any model that can score the next word."""

import torch
from torch import Tensor

from sdrsic.formats.vocabulary import END, PAD, START
from sdrsic.sequence.search import Rows, Step

LIKELIEST = 32  # with a floor, only these many words are looked at in each step


@torch.no_grad()
def sample(step: Step, state: Rows, draws: Tensor, floor: float = 0) -> tuple[Tensor, Tensor]:
    """K sequences for each of the B rows of ``state``, (B * K, T) with their END, and each one's mean log-probability.

    ``draws`` (B, K, T), from 0 to 1, pick the words. One less likely than ``floor`` is never picked, unless it is the
    likeliest. Sequences that have been the same so far share one row of the model's work.
    """
    (inputs, count, longest), device = draws.shape, draws.device
    draws = draws.flatten(0, 1)
    ids = torch.full(draws.shape, PAD, device=device)
    totals = torch.zeros(len(ids), device=device)
    live = torch.arange(len(ids), device=device)
    row, words = live // count, torch.full((inputs,), START, device=device)

    for place in range(longest):
        log_probs, state = step(words, state)
        top, top_words, probs = _choices(log_probs, floor)
        bounds, width = probs.cumsum(1)[row], top.shape[1]
        picks = torch.searchsorted(bounds, draws[live, place, None].clamp(min=1e-9) * bounds[:, -1:])[:, 0]
        ids[live, place] = chosen = top_words[row, picks]
        totals[live] += top[row, picks]

        live, branches = live[chosen != END], (row * width + picks)[chosen != END]
        if not len(live):
            break
        branches, row = branches.unique(return_inverse=True)
        words = top_words[branches // width, branches % width]
        state = tuple(part.index_select(0, branches // width) for part in state)
    return ids[:, : place + 1], totals / (ids != PAD).sum(1)


def _choices(log_probs: Tensor, floor: float) -> tuple[Tensor, Tensor, Tensor]:
    """The log-probabilities and ids of the words to draw from, and their weights in the draw."""
    if not floor:
        ids = torch.arange(log_probs.shape[1], device=log_probs.device)
        return log_probs, ids.expand_as(log_probs), log_probs.softmax(1)
    top, ids = log_probs.topk(min(LIKELIEST, log_probs.shape[1]))
    probs = top.softmax(1)
    return top, ids, probs.masked_fill(probs < probs[:, :1].clamp(max=floor), 0)
