"""The pointer-generator network. Equation numbers are those of See, Liu and Manning (2017).

Ids past the vocabulary form the extended vocabulary: they are read as unknown and can only be copied.
Shapes: B texts, S source words, N target tokens, H hidden width, V vocabulary.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.formats.vocabulary import PAD, START, UNKNOWN
from sdrsic.runtime.devices import to_device
from sdrsic.sequence.lstm import State, project_inputs, run_lstm, step_lstm
from sdrsic.sequence.packing import Packing
from sdrsic.sequence.search import Rows, Step
from sdrsic.summarizer.softmax import AdaptiveSoftmax


class Memory(NamedTuple):
    """The encoded source."""

    values: Tensor  # (B, S, 2H) encoder states
    keys: Tensor  # (B, S, H) their projection for attention
    padding: Tensor  # (B, S)
    state: State  # the decoder's first state


class PointerGenerator(nn.Module):
    def __init__(self, words: int, embedding: int, hidden: int, cutoffs: Sequence[int]) -> None:
        super().__init__()
        self.words = words
        self.use_coverage = False  # switched on for the last phase of pretraining, and from then on
        self.embedding = nn.Embedding(words, embedding)
        self.rightward, self.leftward, self.decoder = (nn.LSTM(embedding, hidden) for _ in range(3))
        self.first_hidden, self.first_cell = (nn.Linear(2 * hidden, hidden) for _ in range(2))
        self.key = nn.Linear(2 * hidden, hidden, bias=False)
        self.query = nn.Linear(hidden, hidden)
        self.coverage = nn.Parameter(torch.zeros(hidden))
        self.energy = nn.Parameter(torch.randn(hidden) * 2 / hidden**0.5)
        self.gate = nn.Linear(3 * hidden + embedding, 1)
        self.blend = nn.Linear(3 * hidden, hidden)
        self.softmax = AdaptiveSoftmax(hidden, words, cutoffs)
        nn.init.normal_(self.embedding.weight, std=0.1)

    def lookup(self, *ids: np.ndarray) -> tuple[Tensor, list[Tensor]]:
        """Embed each distinct word once. Returns that table, and the ids as rows of it."""
        joined = np.concatenate(ids)
        distinct, rows = np.unique(np.where(joined < self.words, joined, UNKNOWN), return_inverse=True)
        device = self.energy.device
        return self.embedding(to_device(distinct, device)), list(to_device(rows, device).split([len(x) for x in ids]))

    def encode(self, sources: np.ndarray) -> Memory:
        """Read padded ids (B, S) in both directions."""
        lengths = (sources != PAD).sum(1)
        packing = Packing(lengths, self.energy.device)
        mirrored = lengths[packing.sequence] - 1 - packing.step
        table, rows = self.lookup(sources[packing.sequence, packing.step], sources[packing.sequence, mirrored])
        right, right_state = run_lstm(self.rightward, table, rows[0], packing)
        left, left_state = run_lstm(self.leftward, table, rows[1], packing)

        positions = packing.positions()
        left = left.index_select(0, packing.send(positions[packing.sequence, mirrored]))
        values = nn.functional.embedding(packing.send(positions), torch.cat([right, left], 1))
        hidden, cell = (torch.cat(pair, 1) for pair in zip(right_state, left_state, strict=True))
        state = self.first_hidden(hidden).relu(), self.first_cell(cell).relu()
        return Memory(values, self.key(values), packing.send(sources == PAD), state)

    def attend(self, keys: Tensor, queries: Tensor, padding: Tensor, coverage: Tensor | None) -> Tensor:
        """Eq. 1, 2 and 11: attention (N, S) from keys (N, S, H) and queries (N, H).

        The paper's tanh is an affine map of a sigmoid; the weights and the softmax absorb the difference.
        """
        features = keys + queries[:, None]
        if coverage is not None:
            features = features.addcmul_(coverage[:, :, None], self.coverage)
        return (features.sigmoid_() @ self.energy * 2).masked_fill(padding, -torch.inf).softmax(1)

    def read_out(self, context: Tensor, hidden: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The softmax's input (Eq. 4), and the logit of generating rather than copying (Eq. 8)."""
        both = torch.cat([hidden, context], 1)
        return self.blend(both), self.gate(torch.cat([both, inputs], 1))[:, 0]

    def losses(self, sources: np.ndarray, targets: np.ndarray) -> tuple[Tensor, Tensor]:
        """Mean negative log-likelihood (Eq. 6, 9) and coverage loss (Eq. 12) per word of padded targets (B, T).

        Only the target word's share of Eq. 9 is computed, never the distribution over the extended vocabulary.
        """
        memory = self.encode(sources)
        packing = Packing((targets != PAD).sum(1), self.energy.device)
        text, step = packing.sequence, packing.step
        table, (rows,) = self.lookup(np.where(step == 0, START, targets[text, step - 1]))
        hidden, _ = run_lstm(self.decoder, table, rows, packing, memory.state)  # (N, H)

        owner = packing.send(text)
        parts = memory.keys.index_select(0, owner), self.query(hidden), memory.padding.index_select(0, owner)
        if self.use_coverage:
            attention, repetition = self._attend_in_turn(parts, packing.sizes)
        else:
            attention, repetition = self.attend(*parts, None), hidden.new_zeros(())
        by_text = nn.functional.embedding(packing.send(packing.positions()), attention)  # (B, T, S)
        context = (by_text @ memory.values).flatten(0, 1)  # Eq. 3
        context = context.index_select(0, packing.send(text * len(packing.sizes) + step))
        blended, gate = self.read_out(context, hidden, table.index_select(0, rows))

        wanted = targets[text, step]
        matches = sources[text] == wanted[:, None]  # (N, S)
        rare = wanted >= self.words
        copy_only = packing.send(rare & matches.any(1))
        generated = self.softmax.target_log_probs(blended, np.where(rare, UNKNOWN, wanted))
        generated = (generated + nn.functional.logsigmoid(gate)).masked_fill(copy_only, -torch.inf)
        copied = (attention * packing.send(matches)).sum(1).clamp_min(1e-30).log() + nn.functional.logsigmoid(-gate)
        return -torch.logaddexp(generated, copied).mean(), repetition

    def _attend_in_turn(self, parts: tuple[Tensor, ...], sizes: list[int]) -> tuple[Tensor, Tensor]:
        """Each step sees the sum of the attention before it (Eq. 10), and pays for overlapping it (Eq. 12)."""
        coverage = parts[0].new_zeros(sizes[0], parts[0].shape[1])
        attentions, overlaps = [], []
        for keys, queries, padding in zip(*(part.split(sizes) for part in parts), strict=True):
            coverage = coverage[: len(keys)]
            attentions.append(self.attend(keys, queries, padding, coverage))
            overlaps.append(torch.minimum(attentions[-1], coverage).sum(1))
            coverage = coverage + attentions[-1]
        return torch.cat(attentions), torch.cat(overlaps).mean()

    def start(self, sources: np.ndarray) -> tuple[Step, Rows]:
        """Prepare a search. The state's first tensor says which source each hypothesis summarizes."""
        memory = self.encode(sources)
        source_ids = to_device(sources, self.energy.device)
        extra = max(int(sources.max()) + 1 - self.words, 0)

        def step(words: Tensor, state: Rows) -> tuple[Tensor, Rows]:
            text, hidden, cell, coverage = state
            inputs = self.embedding(words.masked_fill(words >= self.words, UNKNOWN))
            hidden, cell = step_lstm(self.decoder, project_inputs(self.decoder, inputs), (hidden, cell))
            seen = coverage if self.use_coverage else None
            attention = self.attend(memory.keys[text], self.query(hidden), memory.padding[text], seen)
            blended, gate = self.read_out((attention[:, None] @ memory.values[text])[:, 0], hidden, inputs)
            generate = gate.sigmoid()[:, None]
            probs = nn.functional.pad(self.softmax(blended).mul_(generate), (0, extra))  # (N, V + extra)
            probs.scatter_add_(1, source_ids[text], attention * (1 - generate))  # Eq. 9
            return probs.log_(), (text, hidden, cell, coverage + attention)

        texts = torch.arange(len(sources), device=source_ids.device)
        return step, (texts, *memory.state, memory.keys.new_zeros(sources.shape))
