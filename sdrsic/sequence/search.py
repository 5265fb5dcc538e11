"""Batched beam search, for any model that can score the next word."""

from collections.abc import Callable

import torch
from torch import Tensor

from sdrsic.formats.vocabulary import END, START

Rows = tuple[Tensor, ...]  # a model's state: any tensors with one row per hypothesis
Step = Callable[[Tensor, Rows], tuple[Tensor, Rows]]  # last words (N,), state -> log-probabilities (N, V), state


def beam_search(step: Step, state: Rows, beam: int, max_length: int, length_power: float = 0) -> list[list[int]]:
    return [ids for ids, _ in scored_search(step, state, beam, max_length, length_power)]


@torch.no_grad()
def scored_search(
    step: Step, state: Rows, beam: int, max_length: int, length_power: float = 0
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
