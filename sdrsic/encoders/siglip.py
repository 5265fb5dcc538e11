"""SigLIP's image tower (Zhai et al. 2023), which is the ready model's encoder, in plain torch.

It computes what transformers' ``SiglipVisionModel`` does, from the same files. Importing that library takes longer than
all else before a first caption. Shapes: B images, N patches, W channels, H heads.
"""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

# What a config.json leaves out.
USUAL = {
    "image_size": 224,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
    "vision_use_head": True,
}

Layer = Callable[[Tensor], Tensor]


def tower_config(config: Mapping[str, Any], size: int) -> dict[str, Any] | None:
    """The tower's part of a config.json, if it is one that this file computes on images of this size."""
    own = USUAL | config.get("vision_config", config)
    suits = (own["image_size"], own["hidden_act"], own["vision_use_head"]) == (size, USUAL["hidden_act"], True)
    return own if suits and config.get("model_type") in ("siglip", "siglip_vision_model") else None


class Weights:
    """A state dict, from which each layer takes its own. It raises a KeyError for one that is missing."""

    def __init__(
        self, state: Mapping[str, Tensor], config: Mapping[str, Any], place: tuple[torch.device, torch.dtype]
    ) -> None:
        self._state, self._config, self._place = state, config, place
        self.heads: int = config["num_attention_heads"]

    def within(self, prefix: str) -> Self:
        state = {key.removeprefix(prefix): value for key, value in self._state.items() if key.startswith(prefix)}
        return type(self)(state, self._config, self._place)

    def __getitem__(self, key: str) -> Tensor:
        return self._state[key].to(*self._place)

    def of(self, *layers: str) -> tuple[Tensor, Tensor]:
        """The weight and the bias of layers that take the same input, as those of one layer."""
        weight, bias = (torch.cat([self[f"{layer}.{kind}"] for layer in layers]) for kind in ("weight", "bias"))
        return weight, bias

    def linear(self, *layers: str) -> Layer:
        weight, bias = self.of(*layers)
        return lambda x: F.linear(x, weight, bias)

    def norm(self, layer: str) -> Layer:
        (weight, bias), epsilon = self.of(layer), self._config["layer_norm_eps"]
        return lambda x: F.layer_norm(x, weight.shape, weight, bias, epsilon)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    split = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))  # (B, H, N, W / H)
    return F.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)


def _gelu(x: Tensor) -> Tensor:
    """It was trained with the tanh form. The exact one differs by under 0.0005, and takes a CPU a fifth of the time."""
    return F.gelu(x, approximate="none" if x.dtype == torch.bfloat16 and x.is_cpu else "tanh")


def _feed_forward(weights: Weights, norm: str) -> Layer:
    normalise, widen, narrow = weights.norm(norm), weights.linear("mlp.fc1"), weights.linear("mlp.fc2")
    return lambda x: x + narrow(_gelu(widen(normalise(x))))


def _block(weights: Weights) -> Layer:
    normalise, heads = weights.norm("layer_norm1"), weights.heads
    project = weights.linear("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    mix, feed_forward = weights.linear("self_attn.out_proj"), _feed_forward(weights, "layer_norm2")

    def block(x: Tensor) -> Tensor:
        queries, keys, values = project(normalise(x)).chunk(3, 2)
        return feed_forward(x + mix(_attend(queries, keys, values, heads)))

    return block


def _head(weights: Weights) -> Layer:
    """One learnt query attends to the patches: (B, N, W) to (B, W)."""
    weight, bias = (weights[f"attention.in_proj_{kind}"].clone() for kind in ("weight", "bias"))
    width, heads = weight.shape[1], weights.heads
    query = F.linear(weights["probe"], weight[:width], bias[:width])
    mix, feed_forward = weights.linear("attention.out_proj"), _feed_forward(weights, "layernorm")

    def head(x: Tensor) -> Tensor:
        keys, values = F.linear(x, weight[width:], bias[width:]).chunk(2, 2)
        return feed_forward(mix(_attend(query.expand(len(x), -1, -1), keys, values, heads)))[:, 0]

    return head


def image_tower(
    state: Mapping[str, Tensor], config: Mapping[str, Any], place: tuple[torch.device, torch.dtype]
) -> tuple[Callable[[Tensor], tuple[Tensor, Tensor]], int]:
    """A function from normalised images (B, 3, S, S) to their summaries (B, W) and patches (B, N, W), and that W."""
    weights = Weights({key.removeprefix("vision_model."): value for key, value in state.items()}, config, place)
    kernel, bias = weights.of("embeddings.patch_embedding")
    positions = weights["embeddings.position_embedding.weight"].clone()  # so that nothing keeps the file mapped
    blocks = [_block(weights.within(f"encoder.layers.{n}.")) for n in range(config["num_hidden_layers"])]
    normalise, head = weights.norm("post_layernorm"), _head(weights.within("head."))

    def see(images: Tensor) -> tuple[Tensor, Tensor]:
        x = F.conv2d(images.to(kernel.dtype), kernel, bias, stride=kernel.shape[2:]).flatten(2).mT + positions
        for block in blocks:
            x = block(x)
        patches = normalise(x)
        return head(patches), patches

    return see, len(bias)
