"""An adaptive softmax (Grave et al. 2017) that never waits for the device.

``nn.AdaptiveLogSoftmaxWithLoss`` asks the device which targets fall in each cluster; here the host, which has
the targets anyway, works that out. With no cutoff inside the vocabulary this is the plain softmax.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.runtime.devices import to_device


class AdaptiveSoftmax(nn.Module):
    """The head scores the commonest words and one entry per cluster of rarer ones; each cluster is 4× narrower."""

    def __init__(self, width: int, words: int, cutoffs: Sequence[int]) -> None:
        super().__init__()
        self.edges = [*(cutoff for cutoff in cutoffs if cutoff < words), words]
        self.head = nn.Linear(width, self.edges[0] + len(self.edges) - 1)
        self.tails = nn.ModuleList()
        for depth, (first, last) in enumerate(pairwise(self.edges), 1):
            narrow = max(width // 4**depth, 1)
            self.tails.append(nn.Sequential(nn.Linear(width, narrow, bias=False), nn.Linear(narrow, last - first)))

    def target_log_probs(self, hidden: Tensor, targets: np.ndarray) -> Tensor:
        """(N,): each row's log-probability of its target. Only the target's own cluster is computed."""
        cluster = np.searchsorted(self.edges, targets, side="right")
        in_head = np.where(cluster == 0, targets, self.edges[0] + cluster - 1)
        log_probs = _pick(self.head(hidden), in_head)
        for number, tail in enumerate(self.tails):
            members = np.flatnonzero(cluster == number + 1)
            if not len(members):
                continue
            rows = to_device(members, hidden.device)
            within = _pick(tail(hidden.index_select(0, rows)), targets[members] - self.edges[number])
            log_probs = log_probs.index_add(0, rows, within)
        return log_probs

    def forward(self, hidden: Tensor) -> Tensor:
        """(N, V): every word's probability."""
        head = self.head(hidden).softmax(1)
        common = self.edges[0]
        tails = [tail(hidden).softmax(1) * head[:, common + number, None] for number, tail in enumerate(self.tails)]
        return torch.cat([head[:, :common], *tails], 1)


def _pick(logits: Tensor, targets: np.ndarray) -> Tensor:
    return -nn.functional.cross_entropy(logits, to_device(targets, logits.device), reduction="none")
