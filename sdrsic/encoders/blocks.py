"""The transformer blocks that SigLIP's image tower and text tower share (Zhai et al. 2023).

They are written once, in four operations that torch or NumPy supplies. This file does not import torch, because that
takes longer than a whole search. Shapes: B inputs, N tokens, W channels, H heads.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from sdrsic.runtime.errors import SdrsicError

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")

DEFAULTS = {  # for what a tower's part of config.json leaves out
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
}


class TransformerBlocks(ABC, Generic[Array]):
    """This holds one tower's layers. Each is called by the name that its weights have in transformers' files."""

    def __init__(self, state: Mapping[str, Array], config: Mapping[str, Any], folder: Path) -> None:
        self._state: Mapping[str, Array] = state
        self._folder = folder
        self.depth: int = config["num_hidden_layers"]
        self.heads: int = config["num_attention_heads"]
        self.epsilon: float = config["layer_norm_eps"]

    def __getitem__(self, name: str) -> Array:
        if name not in self._state:
            raise SdrsicError(f"{self._folder} has no weights for {name}. Download or save it again.")
        return self._state[name]

    def run(self, x: Array, depth: int) -> Array:
        """Pass tokens (B, N, W) through the first ``depth`` blocks."""
        for number in range(depth):
            block = f"encoder.layers.{number}"
            normalised = self.norm(x, f"{block}.layer_norm1")
            queries, keys, values = (self.linear(normalised, f"{block}.self_attn.{part}_proj") for part in "qkv")
            x = x + self.linear(self.attend(queries, keys, values), f"{block}.self_attn.out_proj")
            x = x + self.mlp(self.norm(x, f"{block}.layer_norm2"), f"{block}.mlp")
        return x

    def mlp(self, x: Array, name: str) -> Array:
        return self.linear(self.gelu(self.linear(x, f"{name}.fc1")), f"{name}.fc2")

    @abstractmethod
    def linear(self, x: Array, name: str) -> Array: ...

    @abstractmethod
    def norm(self, x: Array, name: str) -> Array: ...

    @abstractmethod
    def gelu(self, x: Array) -> Array: ...

    @abstractmethod
    def attend(self, queries: Array, keys: Array, values: Array) -> Array: ...


class NumpyBlocks(TransformerBlocks[np.ndarray]):
    def linear(self, x: np.ndarray, name: str) -> np.ndarray:
        rows = x.reshape(-1, x.shape[-1]) @ self[f"{name}.weight"].T + self[f"{name}.bias"]
        return rows.reshape(*x.shape[:-1], -1)

    def norm(self, x: np.ndarray, name: str) -> np.ndarray:
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self.epsilon)
        return standard * self[f"{name}.weight"] + self[f"{name}.bias"]

    def gelu(self, x: np.ndarray) -> np.ndarray:
        return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * x * (1 + 0.044715 * x * x)))

    def attend(self, queries: np.ndarray, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        q, k, v = (x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2) for x in (queries, keys, values))
        scores = q @ k.mT / q.shape[-1] ** 0.5  # (B, H, N, N)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        return (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(queries.shape)
