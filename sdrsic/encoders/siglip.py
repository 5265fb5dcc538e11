"""SigLIP's image tower (Zhai et al. 2023), which is the ready model's encoder, in plain torch.

It computes what transformers' ``SiglipVisionModel`` does, from the same files. Importing that library takes longer than
all else before a first caption. Shapes: B images of S pixels a side, P² patches, G² cells, W channels, H heads.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sdrsic.encoders.blocks import DEFAULTS, TransformerBlocks


def tower_config(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the image tower's part of a config.json, or None if this file cannot compute that network."""
    own = DEFAULTS | config.get("vision_config", config)
    suits = own["hidden_act"] == DEFAULTS["hidden_act"] and own.get("vision_use_head", True)
    return own if suits and config.get("model_type") in ("siglip", "siglip_vision_model") else None


class TorchBlocks(TransformerBlocks[Tensor]):
    def linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, self[f"{name}.weight"], self[f"{name}.bias"])

    def norm(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self[f"{name}.weight"], self[f"{name}.bias"], self.epsilon)

    def gelu(self, x: Tensor) -> Tensor:
        """Apply GELU in the tanh form that SigLIP was trained with, except in bfloat16 on a CPU.

        There the exact form is faster, and it differs by under 0.0005.
        """
        return F.gelu(x, approximate="none" if x.dtype == torch.bfloat16 and x.is_cpu else "tanh")

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = (x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, values))
        return F.scaled_dot_product_attention(q, k, v, attn_mask=mask).transpose(1, 2).flatten(2)


class ImageTower:
    """This encodes images of one size. At another size than its own, its learnt positions are interpolated."""

    def __init__(self, blocks: TorchBlocks, size: int, grid: int = 0) -> None:
        """Prepare the tower. With a ``grid``, the attention head pools each cell's patches as well as the image's."""
        self.blocks, self._grid = blocks, grid
        self._kernel = blocks["embeddings.patch_embedding.weight"]
        self.width, self.side = len(self._kernel), size // self._kernel.shape[2]
        learnt = blocks["embeddings.position_embedding.weight"]
        square = learnt.float().T.reshape(1, self.width, math.isqrt(len(learnt)), -1)
        self._positions = F.interpolate(square, self.side, mode="bicubic").flatten(2).mT.to(learnt).contiguous()
        # A window has the patches that average pooling would give its cell. The first window is the whole image.
        patches = torch.eye(self.side**2).view(-1, self.side, self.side)
        windows = [F.adaptive_avg_pool2d(patches, cells).flatten(1).T > 0 for cells in (1, grid) if cells]
        self._windows = torch.cat(windows).to(learnt.device)  # (1 + G², P²)

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return each image's summary and mean patch (B, 2W), and the map of its cells or else of its patches."""
        patches = self.patches(images)
        pooled = self.pool(patches)
        cells, side = (pooled[:, 1:], self._grid) if self._grid else (patches, self.side)
        return torch.cat([pooled[:, 0].float(), patches.float().mean(1)], 1), cells.mT.unflatten(2, (side, side))

    def tokens(self, images: Tensor, depth: int) -> Tensor:
        """Turn normalised images (B, 3, S, S) into their patches' tokens (B, P², W) after ``depth`` blocks."""
        kernel, bias = self._kernel, self.blocks["embeddings.patch_embedding.bias"]
        embedded = F.conv2d(images.to(kernel.dtype), kernel, bias, stride=kernel.shape[2:]).flatten(2).mT
        return self.blocks.run(embedded + self._positions, depth)

    def patches(self, images: Tensor) -> Tensor:
        return self.blocks.norm(self.tokens(images, self.blocks.depth), "post_layernorm")

    def pool(self, patches: Tensor) -> Tensor:
        """Let the head's one learnt query attend to each window in turn: (B, P², W) to (B, 1 + G², W)."""
        blocks, width = self.blocks, self.width
        weight, bias = blocks["head.attention.in_proj_weight"], blocks["head.attention.in_proj_bias"]
        query = F.linear(blocks["head.probe"], weight[:width], bias[:width])
        keys, values = F.linear(patches, weight[width:], bias[width:]).chunk(2, 2)
        seen = blocks.attend(query.repeat(len(patches), len(self._windows), 1), keys, values, self._windows)
        x = blocks.linear(seen, "head.attention.out_proj")
        return x + blocks.mlp(blocks.norm(x, "head.layernorm"), "head.mlp")
