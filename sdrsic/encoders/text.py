"""The text tower that a SigLIP encoder was pretrained with. It knows words that no training caption has.

A search does not wait for torch: this file imports it only when it is asked for tensors.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sdrsic.encoders.blocks import DEFAULTS, Array, NumpyBlocks, TransformerBlocks
from sdrsic.encoders.tokens import TOKENIZER, TextTokenizer
from sdrsic.encoders.weights import CONFIG, find_model, is_hub_name, shards
from sdrsic.runtime.devices import has_bfloat16
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import read_json

if TYPE_CHECKING:
    import torch

    from sdrsic.formats.features import EncoderInfo

BATCH = 16
PREFIX = "text_model."
WORDS, POSITIONS = "embeddings.token_embedding.weight", "embeddings.position_embedding.weight"
STORED_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}  # NumPy has no bfloat16, so its bits are read as integers


def fetch_tokenizer(network: EncoderInfo) -> None:
    """Download and prepare what a search by words needs besides the weights."""
    if is_hub_name(network["weights"]) and (tower := TextTower.of(network)):
        tower.tokenizer.ids([""])


class TextTower:
    """This turns texts into vectors in the space of the image's summary, which is its first ``width`` features."""

    def __init__(self, encoder: EncoderInfo, config: dict[str, Any], device: torch.device | None) -> None:
        self._weights, self._device = (encoder["weights"], encoder.get("revision")), device
        self._config = DEFAULTS | config.get("text_config", {})
        self.width: int = (DEFAULTS | config.get("vision_config", {}))["hidden_size"]

    @classmethod
    def of(cls, encoder: EncoderInfo, device: torch.device | None = None) -> Self | None:
        """Return the tower of the encoder's first network, or None if it has none. No weights are read yet."""
        if encoder["encoder"] != "transformers":
            return None
        config = read_json(find_model(encoder["weights"], encoder.get("revision"), (CONFIG,)).with_name(CONFIG))
        return cls(encoder, config, device) if config.get("model_type") == "siglip" else None

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit row for each text from NumPy, which suits queries. A text that is too long is refused."""
        rows = np.concatenate(self._run(self._numpy_blocks, np.asarray, self.tokenizer.ids(texts)))
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def __call__(self, texts: Sequence[str]) -> torch.Tensor:
        """Return the same rows from torch, which suits a dataset's captions. A long one is cut, with a message."""
        import torch

        parts = self._run(self._torch_blocks, self._tensor, self.tokenizer.ids(texts, shorten=True))
        return torch.nn.functional.normalize(torch.cat(parts).float())

    @cached_property
    def tokenizer(self) -> TextTokenizer:
        return TextTokenizer(self._file.parent, self._config.get("max_position_embeddings", 64))

    def _run(
        self, blocks: TransformerBlocks[Array], convert: Callable[[np.ndarray], Array], ids: np.ndarray
    ) -> list[Array]:
        """Return the texts' vectors in batches. Of the table of words, only the texts' own rows are read from disk."""
        batches = []
        for start in range(0, len(ids), BATCH):
            x = convert(_float32(self._stored[WORDS][ids[start : start + BATCH]])) + blocks[POSITIONS]
            last = blocks.run(x, blocks.depth)[:, -1]
            batches.append(blocks.linear(blocks.norm(last, "final_layer_norm"), "head"))
        return batches

    @cached_property
    def _file(self) -> Path:
        return find_model(*self._weights, (CONFIG, *TOKENIZER))

    @cached_property
    def _stored(self) -> dict[str, np.ndarray]:
        state = {name: array for shard in shards(self._file) for name, array in _mapped(shard).items()}
        if WORDS not in state or self._config["hidden_act"] != DEFAULTS["hidden_act"]:
            raise SdrsicError(f"{self._file.parent} does not hold SigLIP's text tower, so it cannot search by words.")
        return state

    def _layers(self, convert: Callable[[np.ndarray], Array]) -> dict[str, Array]:
        return {name: convert(_float32(array)) for name, array in self._stored.items() if name != WORDS}

    @cached_property
    def _numpy_blocks(self) -> NumpyBlocks:
        return NumpyBlocks(self._layers(np.asarray), self._config, self._file.parent)

    @cached_property
    def _torch_blocks(self) -> TransformerBlocks[torch.Tensor]:
        from sdrsic.encoders.siglip import TorchBlocks

        return TorchBlocks(self._layers(self._tensor), self._config, self._file.parent)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        import torch

        tensor = torch.as_tensor(array, device=self._device)
        return tensor.bfloat16() if tensor.is_cpu and has_bfloat16() else tensor


def _mapped(file: Path) -> dict[str, np.ndarray]:
    """Map the text tower's arrays in a safetensors file into memory. For NumPy, that format's library copies them."""
    try:
        content = np.asarray(np.memmap(file, np.uint8, "c"))
        start = 8 + int.from_bytes(content[:8], "little")
        header, data = json.loads(content[8:start].tobytes()), content[start:]
        return {
            name.removeprefix(PREFIX): data[slice(*entry["data_offsets"])]
            .view(STORED_TYPES[entry["dtype"]])
            .reshape(entry["shape"])
            for name, entry in header.items()
            if name.startswith(PREFIX) and name.endswith(("weight", "bias"))
        }
    except (OSError, ValueError, KeyError):
        raise SdrsicError(f"{file} is missing or damaged. Download or save it again.") from None


def _float32(array: np.ndarray) -> np.ndarray:
    """Convert without a copy where none is needed. A bfloat16 is the upper half of a float32."""
    if array.dtype == np.uint16:
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32, copy=False)
