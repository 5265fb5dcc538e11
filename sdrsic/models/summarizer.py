"""Step 2 of SD-RSIC: the pointer-generator network. Equation numbers are those of See, Liu and Manning (2017).

Ids past the vocabulary form the extended vocabulary: they are read as unknown and can only be copied.
Shapes: B texts, S source words, T steps, N target words, H hidden width, V vocabulary.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdrsic.models.layers import PAD, START, UNKNOWN, State, WordLSTM


class AdaptiveSoftmax(nn.Module):
    """Grave et al. (2017). The head scores the commonest words and one entry for each cluster of rarer ones.

    Unlike torch's, its clusters have biases, and with no cutoff inside the vocabulary it is the plain softmax.
    """

    def __init__(self, width: int, words: int, cutoffs: Sequence[int]) -> None:
        super().__init__()
        self.edges = [*(cutoff for cutoff in cutoffs if cutoff < words), words]
        self.head = nn.Linear(width, self.edges[0] + len(self.edges) - 1)
        self.tails = nn.ModuleList()
        for depth, (first, last) in enumerate(pairwise(self.edges), 1):
            narrow = max(width // 4**depth, 1)
            self.tails.append(nn.Sequential(nn.Linear(width, narrow, bias=False), nn.Linear(narrow, last - first)))

    def forward(self, hidden: Tensor) -> Tensor:
        """Return every word's probability (N, V)."""
        head, common = self.head(hidden).softmax(1), self.edges[0]
        tails = [tail(hidden).softmax(1) * head[:, common + number, None] for number, tail in enumerate(self.tails)]
        return torch.cat([head[:, :common], *tails], 1)

    def target_log_probs(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Return each row's log-probability (N,) of its target, which needs only the head and the target's cluster."""
        cluster = torch.bucketize(targets, targets.new_tensor(self.edges), right=True)
        in_head = torch.where(cluster == 0, targets, self.edges[0] + cluster - 1)
        log_probs = -F.cross_entropy(self.head(hidden), in_head, reduction="none")
        for number, tail in enumerate(self.tails):
            if len(rows := (cluster == number + 1).nonzero()[:, 0]):
                logits, within = tail(hidden.index_select(0, rows)), targets[rows] - self.edges[number]
                log_probs = log_probs.index_add(0, rows, -F.cross_entropy(logits, within, reduction="none"))
        return log_probs


class Memory(NamedTuple):
    """The encoded sources."""

    words: Tensor  # (B, S)
    values: Tensor  # (B, S, 2H) encoder states
    keys: Tensor  # (B, S, H) their projection for attention
    state: State  # the decoder's first state


class PointerGenerator(nn.Module):
    def __init__(self, words: int, embedding: int, hidden: int, cutoffs: Sequence[int]) -> None:
        super().__init__()
        self.words = words
        self.use_coverage = False  # switched on for the last phase of pretraining, and from then on
        self.embedding = nn.Embedding(words, embedding)
        self.rightward, self.leftward, self.decoder = (WordLSTM(embedding, hidden) for _ in range(3))
        self.first_hidden, self.first_cell = (nn.Linear(2 * hidden, hidden) for _ in range(2))
        self.key = nn.Linear(2 * hidden, hidden, bias=False)
        self.query = nn.Linear(hidden, hidden)
        self.coverage = nn.Parameter(torch.zeros(hidden))
        self.energy = nn.Parameter(torch.randn(hidden) * 2 / hidden**0.5)
        self.gate = nn.Linear(3 * hidden + embedding, 1)
        self.blend = nn.Linear(3 * hidden, hidden)
        self.softmax = AdaptiveSoftmax(hidden, words, cutoffs)
        nn.init.normal_(self.embedding.weight, std=0.1)

    def known(self, words: Tensor) -> Tensor:
        return words.masked_fill(words >= self.words, UNKNOWN)

    def look_up(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors of the distinct ``words``, and each word's row in that table. PAD has the first."""
        distinct, rows = F.pad(self.known(words), (1, 0), value=PAD).unique(return_inverse=True)
        return self.embedding(distinct), rows[:, 1:]

    def encode(self, sources: Tensor) -> Memory:
        """Read padded ``sources`` (B, S) in both directions."""
        (table, rows), (texts, longest) = self.look_up(sources), sources.shape
        places, lengths = torch.arange(longest, device=rows.device), (sources != PAD).sum(1, keepdim=True)
        mirrored = torch.where(places < lengths, lengths - 1 - places, places)  # (B, S) each text back to front
        right, right_state = self.rightward.read(table, rows)
        left, left_state = self.leftward.read(table, rows.gather(1, mirrored))
        left = F.embedding(mirrored + longest * torch.arange(texts, device=rows.device)[:, None], left.flatten(0, 1))
        values = torch.cat([right, left], 2)
        hidden, cell = (torch.cat(pair, 1) for pair in zip(right_state, left_state, strict=True))
        state = self.first_hidden(hidden).relu(), self.first_cell(cell).relu()
        return Memory(sources, values, self.key(values), state)

    def attend(self, keys: Tensor, queries: Tensor, words: Tensor, coverage: Tensor | None) -> Tensor:
        """Attend (N, S) to the source ``words`` from their keys (N, S, H) and queries (N, H), by Eq. 1, 2 and 11.

        The paper's tanh is an affine map of a sigmoid; the weights and the softmax absorb the difference.
        """
        features = keys + queries[:, None]
        if coverage is not None:
            features = features.addcmul_(coverage[:, :, None], self.coverage)
        return (features.sigmoid_() @ self.energy * 2).masked_fill(words == PAD, -torch.inf).softmax(1)

    def read_out(self, context: Tensor, hidden: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the softmax's input (Eq. 4), and the logit of generating rather than copying (Eq. 8)."""
        both = torch.cat([hidden, context], 1)
        return self.blend(both), self.gate(torch.cat([both, inputs], 1))[:, 0]

    def begin(self, memory: Memory) -> State:
        """Return which source each summary is of, its coverage (B, S), and the decoder's state."""
        texts = torch.arange(len(memory.words), device=memory.words.device)
        return texts, memory.keys.new_zeros(memory.words.shape), *memory.state

    def step(self, memory: Memory, words: Tensor, state: State) -> tuple[Tensor, State]:
        """Return the next word's log-probabilities over the extended vocabulary, and the next state."""
        texts, coverage, words = state[0], state[1], self.known(words)
        hidden, cell = self.decoder.step(self.embedding.weight, words, state[2:])
        sources, seen = memory.words[texts], coverage if self.use_coverage else None
        attention = self.attend(memory.keys[texts], self.query(hidden), sources, seen)
        context = (attention[:, None] @ memory.values[texts])[:, 0]  # Eq. 3
        blended, gate = self.read_out(context, hidden, self.embedding(words))
        generate, extra = gate.sigmoid()[:, None], max(int(memory.words.max()) + 1 - self.words, 0)
        probs = F.pad(self.softmax(blended) * generate, (0, extra))
        probs.scatter_add_(1, sources, attention * (1 - generate))  # Eq. 9
        return probs.log_(), (texts, coverage + attention, hidden, cell)

    def forward(self, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the negative log-likelihood (Eq. 6, 9) and coverage loss (Eq. 12) per word of ``targets`` (B, T).

        Only the target word's share of Eq. 9 is computed, never the distribution over the extended vocabulary.
        """
        memory = self.encode(sources)
        table, rows = self.look_up(F.pad(targets[:, :-1], (1, 0), value=START).masked_fill(targets == PAD, PAD))
        steps, texts = (targets.T != PAD).nonzero().T  # (N,) each target word's place, step by step
        places = texts * targets.shape[1] + steps
        hidden = self.decoder.read(table, rows, memory.state)[0].flatten(0, 1).index_select(0, places)  # (N, H)

        asked = memory.keys.index_select(0, texts), self.query(hidden), sources[texts]
        if self.use_coverage:
            attention, repetition = self._attend_in_turn(asked, texts, steps.bincount().tolist())
        else:
            attention, repetition = self.attend(*asked, None), hidden.new_zeros(())
        padded = attention.new_zeros(targets.numel(), sources.shape[1]).index_copy(0, places, attention)
        context = (padded.unflatten(0, targets.shape) @ memory.values).flatten(0, 1).index_select(0, places)  # Eq. 3
        blended, gate = self.read_out(context, hidden, table.index_select(0, rows[texts, steps]))

        wanted = targets[texts, steps]
        matches = sources[texts] == wanted[:, None]  # (N, S)
        generated = self.softmax.target_log_probs(blended, self.known(wanted)) + F.logsigmoid(gate)
        generated = generated.masked_fill((wanted >= self.words) & matches.any(1), -torch.inf)
        copied = (attention * matches).sum(1).clamp_min(1e-30).log() + F.logsigmoid(-gate)
        return -torch.logaddexp(generated, copied).mean(), repetition

    def _attend_in_turn(self, asked: State, texts: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
        """Each step sees the sum of the attention before it (Eq. 10), and pays for overlapping it (Eq. 12)."""
        coverage = asked[0].new_zeros(sizes[0], asked[0].shape[1])
        attentions, overlaps = [], []
        for keys, queries, words, own in zip(*(part.split(sizes) for part in (*asked, texts)), strict=True):
            seen = coverage.index_select(0, own)
            attentions.append(self.attend(keys, queries, words, seen))
            overlaps.append(torch.minimum(attentions[-1], seen).sum(1))
            coverage = coverage.index_add(0, own, attentions[-1])
        return torch.cat(attentions), torch.cat(overlaps).mean()
