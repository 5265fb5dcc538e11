"""A batch of sequences without padding, in the order an LSTM visits it."""

import numpy as np
import torch

from sdrsic.runtime.devices import to_device


class Packing:
    """Places the N tokens of B sequences step by step, the longest sequence first within a step.

    This is the layout of torch's ``PackedSequence``. It is worked out on the host, so a GPU is never asked
    for a shape.
    """

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self.device = device
        self.order = np.argsort(-lengths, kind="stable")  # (B,) sequences, longest first
        self.step, rank = np.nonzero(np.arange(lengths.max())[:, None] < lengths[self.order])  # (N,)
        self.sequence = self.order[rank]  # (N,) the sequence that each token belongs to
        self.sizes: list[int] = np.bincount(self.step).tolist()  # tokens at each step

    def send(self, array: np.ndarray) -> torch.Tensor:
        return to_device(array, self.device)

    def positions(self) -> np.ndarray:
        """(B, T): where each token is in the packed order; 0 past a sequence's end."""
        positions = np.zeros((len(self.order), len(self.sizes)), np.int64)
        positions[self.sequence, self.step] = np.arange(len(self.step))
        return positions
