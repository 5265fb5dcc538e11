"""Beam search and sampling, many inputs at once, for any model that can score the next word."""

from collections.abc import Callable

import torch
from torch import Tensor

from sdrsic.formats.vocabulary import END, PAD, START
from sdrsic.models.layers import State

LIKELIEST = 32  # sampling with a floor looks at only these many words in each step

Step = Callable[[Tensor, State], tuple[Tensor, State]]  # last words (N,), state -> log-probabilities (N, V), state


@torch.no_grad()
def beam_search(
    step: Step, state: State, beam: int, max_length: int, length_power: float = 0
) -> list[tuple[list[int], float]]:
    """Return the likeliest sequence found for each of the B rows of ``state``, and its mean log-probability per step.

    The end token counts as a step, and is left out of the sequence.

    Each step keeps the ``beam`` best continuations per input; those that end leave the beam. A score can only
    fall, so a hypothesis behind a finished one is dropped at once. An input that has finished nothing within
    ``max_length`` steps gets its best unfinished hypothesis.

    Scores are divided by their length to the ``length_power``. They can then rise, so dropping is a heuristic.
    """
    inputs, device = len(state[0]), state[0].device
    best_score = torch.full((inputs,), -torch.inf, device=device)
    best = torch.full((inputs, max_length), END, device=device)
    best_mean = torch.zeros_like(best_score)

    # The N live hypotheses. Each has a slot in its input's beam; slot 0 holds the best.
    owner = torch.arange(inputs, device=device)
    slot = torch.zeros_like(owner)
    scores = torch.zeros(inputs, device=device)
    words = torch.full((inputs, 1), START, device=device)

    for length in range(1, max_length + 1):
        log_probs, state = step(words[:, -1], state)
        width = min(beam, log_probs.shape[1])
        top_log_probs, top_words = log_probs.topk(width)  # (N, width)

        candidates = torch.full((inputs, beam, width), -torch.inf, device=device)
        candidates[owner, slot] = scores[:, None] + top_log_probs
        row_at = torch.zeros((inputs, beam), dtype=torch.long, device=device)
        row_at[owner, slot] = torch.arange(len(owner), device=device)
        kept_scores, kept = candidates.flatten(1).topk(beam)  # (B, beam), best first
        parents = row_at.gather(1, kept // width)
        next_words = top_words[parents, kept % width]

        ranked = kept_scores / length**length_power
        ended_score, ended_slot = ranked.masked_fill(next_words != END, -torch.inf).max(1)
        better = (ended_score > best_score).nonzero()[:, 0]
        best[better, : length - 1] = words[parents[better, ended_slot[better]], 1:]
        best_mean[better] = kept_scores[better, ended_slot[better]] / length
        best_score = torch.maximum(best_score, ended_score)

        owner, slot = (ranked > best_score[:, None]).nonzero(as_tuple=True)
        rows, scores = parents[owner, slot], kept_scores[owner, slot]
        words = torch.cat([words[rows], next_words[owner, slot, None]], 1)
        if not len(owner):
            break
        state = tuple(part.index_select(0, rows) for part in state)
    else:
        unfinished = (slot == 0) & best_score[owner].isinf()
        best[owner[unfinished]] = words[unfinished, 1:]
        best_mean[owner[unfinished]] = scores[unfinished] / max_length

    found = (row[: row.index(END)] if END in row else row for row in best.tolist())
    return list(zip(found, best_mean.tolist(), strict=True))


@torch.no_grad()
def sample(step: Step, state: State, draws: Tensor, floor: float = 0) -> tuple[Tensor, Tensor]:
    """Draw K sequences for each row of ``state``. Return them (B * K, T), and their mean log-probabilities.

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
    """Return the log-probabilities and ids of the words to draw from, and their weights in the draw."""
    if not floor:
        ids = torch.arange(log_probs.shape[1], device=log_probs.device)
        return log_probs, ids.expand_as(log_probs), log_probs.softmax(1)
    top, ids = log_probs.topk(min(LIKELIEST, log_probs.shape[1]))
    probs = top.softmax(1)
    return top, ids, probs.masked_fill(probs < probs[:, :1].clamp(max=floor), 0)


def penalising_repeats(step: Step, first: State, penalties: Tensor) -> tuple[Step, State]:
    """Take a word's penalty (V,) off its log-probability for each time that it has been written."""

    def penalised(words: Tensor, state: State) -> tuple[Tensor, State]:
        written = torch.cat([state[0], words[:, None]], 1)
        log_probs, rest = step(words, state[1:])
        return log_probs.scatter_add_(1, written, -penalties[written].float()), (written, *rest)

    return penalised, (first[0].new_empty(len(first[0]), 0, dtype=torch.long), *first)
