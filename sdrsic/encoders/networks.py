"""One frozen network, behind one interface: torchvision's convnets, or any vision backbone of transformers or timm."""

import inspect
import math
import pickle
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sdrsic.encoders import siglip
from sdrsic.encoders.speedups import by_threads, speed_up
from sdrsic.encoders.weights import (
    CONFIG,
    LIBRARIES,
    SHARD_INDEX,
    Filter,
    NetworkSettings,
    find_weights,
    read_configuration,
    shards,
)
from sdrsic.formats.features import EncoderInfo, Layout
from sdrsic.runtime.devices import has_bfloat16, wants_float32
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_json

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
# These two were trained on pixels from -1 to 1. torchvision gets there from ImageNet's normalisation with
# `transform_input`; here the preprocessing goes there at once, so the stored mean and std are the true ones.
INCEPTIONS = ("googlenet", "inception_v3")
USUAL_SIZE, INCEPTION_SIZE = 224, 299
TWO_TOWERS = ("clip", "siglip")  # of these, only the vision model is loaded, since the text model may be the larger
CLASSIFIERS = {"vgg": "classifier.6", "densenet": "classifier"}  # by how the name starts; the others have `fc`
UNUSED = ("head.fc.", "aux1.", "aux2.", "AuxLogits.")  # timm's VGG classifier, and heads that only help training
OLD_DENSENET = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12])")  # as in torchvision's own files
TIMM_VGG = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3"}  # stored as convolutions
DEVICE_ERROR = re.compile(r"CUDA|CUBLAS|CUDNN|cuDNN|MPS backend|out of memory|allocate memory")
MIXED = {"mixed bfloat16": torch.bfloat16, "mixed float16": torch.float16}  # the type that a GPU multiplies in

Output = tuple[Tensor, Tensor]  # a vector for each image (B, F), and its feature map (B, C, H, W)
Backbone = Callable[[Tensor], Output]


class FrozenNetwork:
    """A frozen network turns images into pooled features and a grid of cells.

    In the shapes, B images of S pixels a side each give F pooled features and G² cells of C channels.
    """

    def __init__(
        self, settings: NetworkSettings, size: int | None, grid: int, device: torch.device, stored: EncoderInfo
    ) -> None:
        """Load the weights.

        ``stored`` has the normalisation and pooling of earlier features. If it is empty, the weights' own are used.
        """
        path = find_weights(settings.weights, settings.revision, settings.architecture)
        self.about: EncoderInfo = settings.origin() | {"weights_sha256": settings.require_hash(path)}
        inputs = stored or _own_inputs(settings, path)
        self.size = size = size or inputs["size"]
        self.resize: str = inputs.get("resize", "")  # a joined network's is not stored
        self.normalisation: dict[str, list[float]] = {name: inputs[name] for name in ("mean", "std")}
        self.device, self.grid = device, grid
        self._mean, self._std = (255 * torch.tensor(inputs[name], device=device) for name in ("mean", "std"))
        is_transformers = settings.architecture == "transformers"
        config = siglip.tower_config(read_json(path.with_name(CONFIG))) if is_transformers else None
        self.precision = choose_precision(device, settings.architecture in LIBRARIES)
        dtype = torch.bfloat16 if self.precision == "bfloat16" else torch.float32
        self._tower = None
        if config:
            pooled_grid = grid if settings.cells == "head" else 0
            self._tower = tower = siglip.ImageTower(_siglip_blocks(path, config, device, dtype), size, pooled_grid)
            self._backbone: Backbone = by_threads(tower) if device.type == "cpu" else tower
            self.layout = Layout(2 * tower.width, grid, tower.width * bool(grid))
            return
        if settings.cells == "head":
            raise SdrsicError(
                f"`cells: head` needs SigLIP's attention head, which {settings.weights} lacks. Remove it."
            )
        if settings.architecture in LIBRARIES:
            self._backbone, probed = _from_library(settings.architecture, path, size, device, dtype)
            mean_alone = "pooling" in stored if stored else _lacks_summary(*probed)
            if mean_alone:
                self.about["pooling"] = "mean"
        else:
            self._backbone = _from_torchvision(settings.architecture, path, device)
        pooled, cells = self(torch.zeros(1, size, size, 3, dtype=torch.uint8, device=device))
        self.layout = Layout(pooled.shape[1], grid, cells.shape[2])

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Turn (B, S, S, 3) bytes into (B, F) and (B, G², C). Nothing here waits for a GPU."""
        with self._autocast():
            pooled, maps = self._backbone(self._normalised(pixels))
        if "pooling" in self.about:
            pooled = maps.float().mean((2, 3))
        if not self.grid:
            return pooled.float(), self._mean.new_empty(len(pooled), 0, 0)
        maps = maps.cpu() if maps.is_mps else maps  # MPS pools only maps whose side the grid divides
        cells = F.adaptive_avg_pool2d(maps.float(), self.grid).flatten(2).mT.to(self.device)
        limit = torch.finfo(torch.float16).max
        stored = cells.clamp(-limit, limit).half().float()
        return pooled.float(), stored.where(cells.isfinite(), torch.nan)

    def _normalised(self, pixels: Tensor) -> Tensor:
        return ((pixels - self._mean) / self._std).permute(0, 3, 1, 2)  # channels last

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast("cuda", MIXED[self.precision]) if self.precision in MIXED else nullcontext()


def choose_precision(device: torch.device, of_library: bool) -> str:
    """Choose the fastest precision that keeps the features. On a CPU, the papers' convnets stay in float32."""
    if device.type == "cuda" and not wants_float32():
        return "mixed bfloat16" if has_bfloat16(device) else "mixed float16"
    return "bfloat16" if of_library and has_bfloat16(device) else "float32"


def is_device_error(error: Exception) -> bool:
    """Tell whether an error is the GPU's or the memory's, and so says nothing about the weights."""
    kinds = torch.OutOfMemoryError, torch.AcceleratorError, MemoryError
    return isinstance(error, kinds) or bool(DEVICE_ERROR.search(str(error)))


def _own_inputs(settings: NetworkSettings, weights: Path) -> EncoderInfo:
    """Return the ``size``, ``resize``, ``mean`` and ``std`` of the weights' training, or else torchvision's."""
    config = read_configuration(settings, weights)
    try:
        if settings.architecture == "transformers":
            return _processor_inputs(config, weights.parent)
        usual = {"mean": [0.5] * 3, "std": [0.5] * 3} if settings.architecture in INCEPTIONS else IMAGENET
        size = INCEPTION_SIZE if settings.architecture == "inception_v3" else USUAL_SIZE
        statistics = {name: _per_channel(config.get(name, values)) for name, values in usual.items()}
        resize = config.get("interpolation")
        if resize not in get_args(Filter):  # timm also has "random", for training
            resize = "bicubic" if settings.architecture == "timm" else "bilinear"
        return {"size": int(config.get("input_size", [size])[-1]), "resize": resize, **statistics}
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        raise SdrsicError(
            f"{weights.parent} does not give its images' size, filter, mean and deviation in a known form. "
            "Save it again, with its image processor."
        ) from None


def _processor_inputs(config: dict[str, Any], folder: Path) -> EncoderInfo:
    """Read the size, filter, mean and deviation from transformers' image processor. A crop's size comes first."""
    if config.get("do_flip_channel_order") or config.get("rescale_offset"):
        raise SdrsicError(f"{folder} wants its channels flipped or offset, which is not done here. Try timm's copy.")
    crop = None if config.get("do_center_crop") is False else config.get("crop_size")
    size = crop or config.get("size")
    side = size.get("height") or size.get("shortest_edge") if isinstance(size, dict) else size
    mean, std = (config["image_mean"], config["image_std"]) if config.get("do_normalize", True) else (0, 1)
    # This is the value that its own preprocessing gives to white. Ours gives 1.
    white = 255 if config.get("do_rescale") is False else 255 * config.get("rescale_factor", 1 / 255)
    statistics = {name: [x / white for x in _per_channel(values)] for name, values in (("mean", mean), ("std", std))}
    model = read_json(folder / CONFIG)
    side = int(side or model.get("vision_config", model).get("image_size", USUAL_SIZE))
    resize = Image.Resampling(config.get("resample", Image.Resampling.BICUBIC)).name.lower()
    return {"size": side, "resize": resize, **statistics}


def _per_channel(values: float | list[float]) -> list[float]:
    return np.broadcast_to(np.asarray_chkfinite(values), 3).astype(float).tolist()


def _lacks_summary(pooled: Tensor, maps: Tensor) -> bool:
    """Tell whether a transformer's summary is only its first patch (I-JEPA), or their mean again (Swin)."""
    if pooled.shape[1] != 2 * maps.shape[1]:
        return False
    summary, maps = pooled[:, : maps.shape[1]].float(), maps.float()
    return any((summary - other).norm() < 0.02 * other.norm() for other in (maps[..., 0, 0], maps.mean((2, 3))))


def _from_torchvision(architecture: str, weights: Path, device: torch.device) -> Backbone:
    """Return a backbone that gives the features that the classifier would get, and the map before pooling."""
    network = speed_up(plain_network(architecture, weights), device)
    maps: list[Tensor] = []
    if hasattr(network, "avgpool"):
        network.get_submodule("avgpool").register_forward_pre_hook(lambda _, inputs: maps.append(inputs[0]))
    else:  # DenseNet pools with a function
        network.get_submodule("features").register_forward_hook(lambda _, __, output: maps.append(output.relu()))

    def backbone(images: Tensor) -> Output:
        try:
            return network(images), maps[0]
        finally:
            maps.clear()  # also if the classifier runs out of memory

    return backbone


def plain_network(architecture: str, weights: Path) -> nn.Module:
    """Load torchvision's network as it comes, without its classifier."""
    import torchvision

    options = {"aux_logits": False, "init_weights": False} if architecture in INCEPTIONS else {}
    with torch.device("meta"):
        network = torchvision.models.get_model(architecture, **options)
    classifier = next((name for start, name in CLASSIFIERS.items() if architecture.startswith(start)), "fc")
    network.set_submodule(classifier, nn.Identity())
    try:  # every tensor of the network must be there
        state = _read_shards(weights)
        used = (_renamed(key, value) for key, value in state.items() if not key.startswith((f"{classifier}.", *UNUSED)))
        network.load_state_dict(dict(used), assign=True)
    except (RuntimeError, AttributeError):
        raise SdrsicError(
            f"{weights} does not hold the weights of torchvision's {architecture}. "
            "Give its state dict, or the `architecture` that this file is for."
        ) from None
    return network.float().eval().requires_grad_(False)


def _read_shards(weights: Path) -> dict[str, Tensor]:
    return {key: value for shard in shards(weights) for key, value in _read_state(shard).items()}


def _read_state(path: Path) -> dict[str, Tensor]:
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        return load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError) as error:
        if is_device_error(error):
            raise
        raise SdrsicError(f"{path} is damaged, or is neither a safetensors file nor a PyTorch state dict.") from None


def _renamed(key: str, value: Tensor) -> tuple[str, Tensor]:
    layer, _, kind = key.rpartition(".")
    if layer in TIMM_VGG:
        return f"{TIMM_VGG[layer]}.{kind}", value.flatten(1) if kind == "weight" else value
    return OLD_DENSENET.sub(r"\1\2", key), value


def _siglip_blocks(
    weights: Path, config: dict[str, Any], device: torch.device, dtype: torch.dtype
) -> siglip.TorchBlocks:
    """Load the image tower's weights. In their stored type on a CPU, they are mapped from the file and not copied."""
    state = {
        name.removeprefix("vision_model."): value.to(device, dtype)
        for name, value in _read_shards(weights).items()
        if not name.startswith("text_model.")
    }
    return siglip.TorchBlocks(state, config, weights.parent)


def _from_library(
    library: str, weights: Path, size: int, device: torch.device, dtype: torch.dtype
) -> tuple[Backbone, Output]:
    """Return the backbone and its output for a trial image, so that a model that does not suit fails at once."""
    folder = weights.parent
    try:
        backbone = (_from_timm if library == "timm" else _from_transformers)(weights, size, device, dtype)
        probe = torch.linspace(-1, 1, 3 * size * size, device=device).view(1, 3, size, size)
        with torch.no_grad():
            first, second = (backbone(probe) for _ in range(2))
    except SdrsicError:
        raise
    except Exception as error:  # each model has errors of its own
        if is_device_error(error):
            raise
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise SdrsicError(
            f"{library} cannot run {folder} as a vision backbone on images of {size} pixels ({reason}). "
            "Check the encoder's `architecture`, `weights` and `image_size`."
        ) from None
    if not torch.allclose(first[1].float(), second[1].float(), rtol=1e-2, atol=1e-2):
        raise SdrsicError(
            f"{folder} gives other features each time, as a masked autoencoder does. Choose another model."
        )
    return backbone, first


def _from_transformers(weights: Path, size: int, device: torch.device, dtype: torch.dtype) -> Backbone:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = weights.parent
    halved = device.type == "cpu" and dtype == torch.bfloat16
    # Without AMX, the fused kernel is the slower one.
    attention = "eager" if halved and not torch.cpu.get_capabilities().get("amx_bf16") else None
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    model, report = transformers.AutoModel.from_pretrained(
        folder,
        config=config.vision_config if config.model_type in TWO_TOWERS else config,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
        attn_implementation=attention,
    )
    # A classifier's file has no weights for the pooler that its bare model is built with. That one goes unused.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise SdrsicError(f"{folder} has no weights for {some(missing)}. Download or save it again.")
    has_pooler = not report["missing_keys"]
    # Its weights keep `requires_grad`: without it, nn.MultiheadAttention copies them for every token.
    model = getattr(model, "vision_model", model).eval().to(device, dtype)  # of CLIP and its like
    resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if resizes else {}
    patch = getattr(model.config, "patch_size", None)

    def backbone(images: Tensor) -> Output:
        output = model(pixel_values=images.to(dtype), **options)
        tokens, pooled = output.last_hidden_state, output.get("pooler_output") if has_pooler else None
        if tokens.ndim == 4:
            return tokens.float().mean((2, 3)), tokens
        side = math.isqrt(tokens.shape[1])
        side = min(side, size // patch) if isinstance(patch, int) else side  # the others are class and register tokens
        return _with_patches(tokens[:, 0] if pooled is None else pooled, tokens[:, -side * side :])

    return backbone


def _from_timm(weights: Path, size: int, device: torch.device, dtype: torch.dtype) -> Backbone:
    try:
        import timm
    except ImportError:
        raise SdrsicError("This encoder needs timm. Install it with `pip install timm`.") from None

    fixed = read_json(weights.with_name(CONFIG)).get("pretrained_cfg", {}).get("fixed_input_size")
    options: dict[str, Any] = {"img_size": size} if fixed else {}
    if weights.name == SHARD_INDEX:  # timm reads only single files
        options["pretrained_cfg_overlay"] = {"source": None, "state_dict": _read_shards(weights)}
    model: Any = timm.create_model(f"local-dir:{weights.parent}", pretrained=True, **options)
    model = model.eval().requires_grad_(False).to(device, dtype)

    def backbone(images: Tensor) -> Output:
        tokens = model.forward_features(images.to(dtype))
        pooled = model.forward_head(tokens, pre_logits=True)
        if tokens.ndim == 3:
            return _with_patches(pooled, tokens[:, getattr(model, "num_prefix_tokens", 0) :])
        channels_last = getattr(model, "output_fmt", None) == "NHWC"
        return pooled, tokens.permute(0, 3, 1, 2) if channels_last else tokens

    return backbone


def _with_patches(summary: Tensor, patches: Tensor) -> Output:
    """Pool a transformer's output as its own summary (B, F), followed by the mean of its patches (B, H * W, C)."""
    side = math.isqrt(patches.shape[1])
    return torch.cat([summary.float(), patches.float().mean(1)], 1), patches.mT.unflatten(2, (side, side))
