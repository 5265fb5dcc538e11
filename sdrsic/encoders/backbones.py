"""Any vision backbone of transformers or timm, from a folder with its config.json and model.safetensors."""

import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sdrsic.encoders.weights import PREPROCESSOR
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_json

Seen = tuple[Tensor, Tensor]  # a vector for each image (B, F), and its feature map (B, C, H, W)


class Backbone(NamedTuple):
    see: Callable[[Tensor], Seen]
    normalisation: dict[str, list[float]]  # the `mean` and `std` that it was trained with


def load_backbone(library: str, folder: Path, size: int, device: torch.device, dtype: torch.dtype) -> Backbone:
    """It has seen one image twice, so a model that is no backbone, or takes another size, fails here."""
    try:
        backbone = (_from_timm if library == "timm" else _from_transformers)(folder, size, device, dtype)
        probe = torch.linspace(-1, 1, 3 * size * size, device=device).view(1, 3, size, size)
        with torch.no_grad():
            first, second = (backbone.see(probe)[1].float() for _ in range(2))
    except SdrsicError:
        raise
    except Exception as error:  # each model has errors of its own
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise SdrsicError(
            f"{library} cannot run {folder} as a vision backbone on images of {size} pixels ({reason}). "
            "Check the encoder's `architecture`, `weights` and `image_size`."
        ) from None
    if not torch.allclose(first, second, rtol=1e-2, atol=1e-2):
        raise SdrsicError(
            f"{folder} gives other features each time, as a masked autoencoder does. Choose another model."
        )
    return backbone


def _from_transformers(folder: Path, size: int, device: torch.device, dtype: torch.dtype) -> Backbone:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    attention = "eager" if dtype == torch.bfloat16 else None  # on a CPU it is faster than the fused kernel
    model, report = transformers.AutoModel.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False, attn_implementation=attention
    )
    # A classifier's file has no weights for the pooler that its bare model is built with. That one goes unused.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise SdrsicError(f"{folder} has no weights for {some(missing)}. Download or save it again.")
    has_pooler = not report["missing_keys"]
    model = getattr(model, "vision_model", model).eval().requires_grad_(False).to(device, dtype)  # of CLIP and its like
    resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if resizes else {}
    patch = getattr(model.config, "patch_size", None)

    def see(images: Tensor) -> Seen:
        output = model(pixel_values=images.to(dtype), **options)
        tokens, pooled = output.last_hidden_state, output.get("pooler_output") if has_pooler else None
        if tokens.ndim == 4:
            return tokens.float().mean((2, 3)), tokens
        side = math.isqrt(tokens.shape[1])
        side = min(side, size // patch) if isinstance(patch, int) else side  # the others are class and register tokens
        return _with_patches(tokens[:, 0] if pooled is None else pooled, tokens[:, -side * side :])

    config = read_json(folder / PREPROCESSOR)
    normalises = config.get("do_normalize", True)
    mean, std = (config["image_mean"], config["image_std"]) if normalises else ([0.0] * 3, [1.0] * 3)
    white = 255 * config.get("rescale_factor", 1 / 255)  # what its own preprocessing makes of white; ours makes 1
    if config.get("do_flip_channel_order") or config.get("rescale_offset"):
        raise SdrsicError(f"{folder} wants its channels flipped or offset, which is not done here. Try timm's copy.")
    return Backbone(see, {"mean": [x / white for x in mean], "std": [x / white for x in std]})


def _from_timm(folder: Path, size: int, device: torch.device, dtype: torch.dtype) -> Backbone:
    try:
        import timm
    except ImportError:
        raise SdrsicError("This encoder needs timm. Install it with `pip install timm`.") from None

    fixed = read_json(folder / "config.json").get("pretrained_cfg", {}).get("fixed_input_size")
    options: dict[str, Any] = {"img_size": size} if fixed else {}
    model: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, **options)
    model = model.eval().requires_grad_(False).to(device, dtype)

    def see(images: Tensor) -> Seen:
        tokens = model.forward_features(images.to(dtype))
        pooled = model.forward_head(tokens, pre_logits=True)
        if tokens.ndim == 3:
            return _with_patches(pooled, tokens[:, getattr(model, "num_prefix_tokens", 0) :])
        channels_last = getattr(model, "output_fmt", None) == "NHWC"
        return pooled, tokens.permute(0, 3, 1, 2) if channels_last else tokens

    return Backbone(see, {name: list(map(float, model.pretrained_cfg[name])) for name in ("mean", "std")})


def _with_patches(summary: Tensor, patches: Tensor) -> Seen:
    """A transformer's own summary (B, F), followed by the mean of its patches (B, H * W, C)."""
    side = math.isqrt(patches.shape[1])
    return torch.cat([summary.float(), patches.float().mean(1)], 1), patches.mT.unflatten(2, (side, side))
