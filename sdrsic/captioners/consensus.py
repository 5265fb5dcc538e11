"""Minimum-risk choice (Kumar and Byrne 2004): of a model's own samples, the one that agrees best with the rest."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.formats.vocabulary import END, PAD
from sdrsic.metrics.cider import Rarity, Texts, mean_cider
from sdrsic.sequence.sampling import sample
from sdrsic.sequence.search import Rows, Step

FLOOR = 0.02  # rarer words would only add noise (Freitag et al. 2023)
SHARPNESS = 1.5  # a sample drawn n times weighs n to this power; with 1, captions grow wordy and BLEU falls


class Consensus(nn.Module):
    """It holds the rarity of the training captions' n-grams, by which CIDEr weighs agreement."""

    def __init__(self, samples: int, max_length: int) -> None:
        super().__init__()
        # Every image takes the same draws, so its caption is repeatable. At each step they are evenly spread.
        spread = np.random.RandomState(0).rand(samples, max_length).argsort(0) + 0.5
        self.draws = torch.tensor(spread / samples, dtype=torch.float32)
        self.hashes, self.values = nn.Buffer(torch.zeros(0, dtype=torch.int64)), nn.Buffer(torch.zeros(0))
        self.unseen = nn.Buffer(torch.ones(()))
        self.register_load_state_dict_pre_hook(_take_sizes)

    def learn(self, references: Texts) -> None:
        hashes, values, unseen = Rarity.of(references)
        self.load_state_dict(
            {"hashes": torch.tensor(hashes), "values": torch.tensor(values), "unseen": torch.tensor(unseen)}
        )

    def choose(self, step: Step, state: Rows) -> list[tuple[list[int], float]]:
        """A sequence for each row of ``state``, and its mean log-probability, as a search gives them."""
        inputs = len(state[0])
        drawn, means = sample(step, state, self.draws.to(state[0].device).expand(inputs, -1, -1), FLOOR)
        labelled = np.column_stack([np.arange(inputs).repeat(len(self.draws)), drawn.cpu().numpy()])
        distinct, firsts, counts = np.unique(labelled, axis=0, return_index=True, return_counts=True)
        texts = Texts(distinct[:, 1:], distinct[:, 0])
        rarity = Rarity(self.hashes.cpu().numpy(), self.values.cpu().numpy(), self.unseen.item())
        ranked = np.lexsort((-counts, -mean_cider(texts, texts, counts**SHARPNESS, rarity), texts.images))
        best = ranked[np.searchsorted(texts.images, np.arange(inputs))]
        found = ([word for word in ids if word not in (END, PAD)] for ids in texts.ids[best].tolist())
        return list(zip(found, means.cpu().numpy()[firsts[best]].tolist(), strict=True))


def _take_sizes(module: Consensus, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in ("hashes", "values"):
        module.get_buffer(name).resize_(state[prefix + name].shape)
