"""The text tower that a SigLIP encoder was pretrained with. It knows words that no training caption has."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from sdrsic.encoders.weights import CONFIG, find_model, is_hub_name
from sdrsic.formats.features import About
from sdrsic.runtime.devices import has_bfloat16
from sdrsic.runtime.files import read_json

TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
BATCH = 16


def _configuration(network: About) -> dict[str, Any] | None:
    """That of a network which has a text tower."""
    if network["encoder"] != "transformers":
        return None
    config = read_json(find_model(network["weights"], network.get("revision"), (CONFIG,)).with_name(CONFIG))
    return config if config.get("model_type") == "siglip" else None


def fetch_tokenizer(network: About) -> None:
    """Download what a search by words needs besides the weights."""
    if is_hub_name(network["weights"]) and _configuration(network):
        find_model(network["weights"], network.get("revision"), TOKENIZER)


class TextTower:
    """Its vectors lie in the space of the image tower's summary, which is the first ``width`` pooled features."""

    def __init__(self, encoder: About, width: int, device: torch.device) -> None:
        self._weights, self.width, self._device = (encoder["weights"], encoder.get("revision")), width, device

    @classmethod
    def of(cls, encoder: About, device: torch.device) -> Self | None:
        """That of the encoder's first network, if it has one."""
        config = _configuration(encoder)
        return cls(encoder, config.get("vision_config", {}).get("hidden_size", 768), device) if config else None

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder = find_model(*self._weights, (CONFIG, *TOKENIZER)).parent
        model = transformers.SiglipTextModel.from_pretrained(folder, attn_implementation="eager").eval()
        if self._device.type == "cpu" and has_bfloat16():
            layers = getattr(model, "text_model", model).encoder.bfloat16()  # the vocabulary's table stays on disk
            layers.layers[0].register_forward_pre_hook(lambda _, given: (given[0].bfloat16(), *given[1:]))
            layers.layers[-1].register_forward_hook(lambda _, __, output: output.float())
        return transformers.AutoTokenizer.from_pretrained(folder), model.to(self._device)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Unit rows. It was trained on lower case, padded to its full length, and reads no more than that."""
        tokenizer, model = self._loaded
        fitted = {"padding": "max_length", "truncation": True, "max_length": model.config.max_position_embeddings}
        ids = tokenizer([text.lower() for text in texts], return_tensors="pt", **fitted)["input_ids"]
        return F.normalize(torch.cat([model(part.to(self._device)).pooler_output for part in ids.split(BATCH)]))
