"""The settings that name an encoder's weights, and the code that finds them at torchvision, the hub or a path.

There is no fallback to random weights, and features that were made with other ones are refused.
"""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator

from sdrsic.formats.dataset import fingerprint
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import read_json, remembered_sha256
from sdrsic.runtime.params import Settings
from sdrsic.runtime.progress import say, wording

if TYPE_CHECKING:  # that module imports torch, which a search does without
    from sdrsic.formats.features import EncoderInfo, Features

HUB_FILE, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
CONFIG, PREPROCESSOR, PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
LIBRARIES = {"transformers": (CONFIG, PREPROCESSOR), "timm": (CONFIG,)}  # what each needs beside its weights
INSTEAD = {HUB_FILE: SHARD_INDEX, PREPROCESSOR: PROCESSOR}  # the second file is used if the first is absent
HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")
TORCHVISION_NAME = re.compile(r"IMAGENET1K_V\d")
SHARD_NAME = re.compile(r"[\w.-]+\.safetensors")
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
INCEPTION_SMALLEST = 75

Filter = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]  # Pillow's, for resizing
Architecture = Literal[
    "vgg16",
    "vgg19",
    "googlenet",
    "inception_v3",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "densenet121",
    "densenet169",
    "densenet201",
]


class NetworkSettings(Settings):
    """These settings name one network and its weights."""

    architecture: Literal[Architecture, "transformers", "timm"]
    weights: str = Field(min_length=1)  # torchvision's name for them, a Hugging Face repository, or a local path
    revision: str | None = Field(default=None, pattern="^[0-9a-f]{40}$")  # a commit of that repository
    sha256: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    cells: Literal["mean", "head"] = "mean"  # what pools a cell's patches: their mean, or SigLIP's attention head

    def require_hash(self, weights: Path) -> str:
        """Check and return the weights' SHA-256. For shards it is the hash of their hashes, one after the other."""
        files = shards(weights)
        if absent := [file.name for file in files if not file.is_file()]:
            raise SdrsicError(f"{weights.parent} lacks {some(absent)} of its weights. Download or save it again.")
        digest = "".join(map(remembered_sha256, files))
        if weights.name == SHARD_INDEX:
            digest = hashlib.sha256(digest.encode()).hexdigest()
        if self.sha256 not in (None, digest):
            raise SdrsicError(
                f"The weights {self.weights} have the SHA-256 {digest}, but {self.sha256} is expected. "
                "Other weights give other features: give the original file, or change `sha256` in params.yaml."
            )
        return digest

    def origin(self) -> EncoderInfo:
        """Return these settings under the names that stored features give them."""
        known = {"weights": self.weights, "revision": self.revision, "weights_sha256": self.sha256}
        known["cells"] = None if self.cells == "mean" else self.cells
        return {"encoder": self.architecture} | {name: value for name, value in known.items() if value}


class EncoderSettings(NetworkSettings):
    """These settings are an entry of ``encoders`` in params.yaml: a first network, and what all its networks share."""

    image_size: int | None = Field(default=None, ge=32, le=2048)  # by default, that of the first network's weights
    resize: Filter | None = None  # by default, the filter of the first network's weights
    grid: int = Field(default=0, ge=0, le=32)  # cells along a side of the cached feature map; 0 caches none
    views: Literal[1, 2, 4, 8] = 1  # the image, and its turns and mirror images to train on
    vary: bool = False  # those further views also differ in scale, sharpness, colour and compression
    join: list[NetworkSettings] = []  # more networks, whose features follow the first's

    @field_validator("image_size")
    @classmethod
    def _large_enough(cls, size: int | None, info: ValidationInfo) -> int | None:
        if info.data.get("architecture") == "inception_v3" and size and size < INCEPTION_SMALLEST:
            raise ValueError(f"inception_v3 needs at least {INCEPTION_SMALLEST}")
        return size

    @classmethod
    def of(cls, about: EncoderInfo, source: Path) -> Self:
        """Return the settings that give one view of the features that ``about``, read from ``source``, describes."""
        names = {"encoder": "architecture", "weights_sha256": "sha256"}
        keys = ("encoder", "weights", "revision", "weights_sha256", "cells")
        parts = [about, *about.get("joined", [])]
        first, *joined = ({names.get(key, key): part[key] for key in keys if key in part} for part in parts)
        pixels = {"image_size": about["preprocessing"]["size"], "resize": about["preprocessing"].get("resize")}
        return cls.parse(first | pixels | {"grid": about.get("grid", 0), "join": joined}, "encoder", source)

    @property
    def varied(self) -> int | None:
        """Count the views that differ from the image by more than a turn. It is None if there are none."""
        return self.vary * (self.views - 1) or None

    def networks(self) -> list[NetworkSettings]:
        return [self, *self.join]

    def expects(self) -> EncoderInfo:
        """Return the attributes that this encoder's features must have, apart from those that the weights decide."""
        layout = {"grid": self.grid or None, "views": self.views if self.views > 1 else None, "varied": self.varied}
        joined = [network.origin() for network in self.join]
        given = {"size": self.image_size, "resize": self.resize}
        preprocessing = {name: value for name, value in given.items() if value}
        return self.origin() | layout | {"preprocessing": preprocessing, "joined": joined}


def is_hub_name(weights: str) -> bool:
    return bool(HUB_NAME.fullmatch(weights)) and not weights.endswith(FILE_SUFFIXES) and not Path(weights).exists()


def is_downloaded(weights: str) -> bool:
    return bool(TORCHVISION_NAME.fullmatch(weights)) or is_hub_name(weights)


def find_weights(weights: str, revision: str | None = None, architecture: str = "") -> Path:
    """Find the file that ``weights`` names. One that is not local is downloaded once and then read from a cache.

    For sharded weights it is their index. For a backbone of one of the ``LIBRARIES``, its other files are beside it.
    """
    if architecture in LIBRARIES:
        return find_model(weights, revision, LIBRARIES[architecture])
    if TORCHVISION_NAME.fullmatch(weights):
        return _torchvision_file(weights, architecture)
    if is_hub_name(weights):
        return find_model(weights, revision, ())
    path = Path(weights).expanduser()
    if not path.is_file():
        raise SdrsicError(
            f"The encoder's weights file {path} does not exist. Give a file, a hub name or IMAGENET1K_V1."
        )
    return path


def find_model(weights: str, revision: str | None, beside: tuple[str, ...]) -> Path:
    """Find the weights file of a hub repository or a folder, and make sure that the files ``beside`` it are there."""
    if is_hub_name(weights):
        for file in (*beside, HUB_FILE):
            path = _require_from_hub(weights, revision, file)
            revision = path.parent.name  # the commit, so that all the files are of the same one
        for shard in shards(path):
            _require_from_hub(weights, revision, shard.name)
        return path
    folder, files = Path(weights).expanduser(), (*beside, HUB_FILE)
    if absent := [file for file in files if not _within(folder, file).is_file()]:
        raise SdrsicError(
            f"The encoder's weights {folder} have no {absent[0]}. Give a hub name, or a folder with {', '.join(files)}."
        )
    return _within(folder, HUB_FILE)


def _names(file: str) -> list[str]:
    return [file, INSTEAD[file]] if file in INSTEAD else [file]


def _within(folder: Path, file: str) -> Path:
    return next((folder / name for name in _names(file) if (folder / name).is_file()), folder / file)


def shards(weights: Path) -> list[Path]:
    """List the files that hold the tensors: this one, or if it is an index, those that it names, in sorted order."""
    if weights.name != SHARD_INDEX:
        return [weights]
    match read_json(weights):
        case {"weight_map": dict(places)} if places and all(SHARD_NAME.fullmatch(str(n)) for n in places.values()):
            return [weights.with_name(name) for name in sorted(set(places.values()))]
    raise SdrsicError(f"{weights} is damaged: its `weight_map` should name safetensors files in the same folder.")


def read_configuration(settings: NetworkSettings, weights: Path) -> dict[str, Any]:
    """Read transformers' or timm's description of the network's input. It is empty for a bare state dict."""
    if settings.architecture == "transformers":
        path, part = _within(weights.parent, PREPROCESSOR), "image_processor"
    else:
        path, part = weights.with_name(CONFIG), "pretrained_cfg"
        if is_hub_name(settings.weights):
            try:
                _from_hub(settings.weights, path.parent.name, CONFIG)
            except SdrsicError:  # cached weights serve offline without it
                say(
                    f"Could not download the {CONFIG} of {settings.weights}, so its images get torchvision's size, "
                    "filter, mean and deviation. If it was trained with others, run `sdrsic download weights` online."
                )
        if weights.name not in (*_names(HUB_FILE), "pytorch_model.bin") or not path.is_file():
            return {}
    content = read_json(path)
    if isinstance(content, dict) and isinstance(configuration := content.get(part, content), dict):
        return configuration
    raise SdrsicError(f"{path} is damaged: it should hold an object of settings.")


def _torchvision_file(weights: str, architecture: str) -> Path:
    """Find the weights in torchvision's own cache, and download them into it if they are not there."""
    import torch.hub
    from torchvision.models import get_model_weights

    known = get_model_weights(architecture)
    if weights not in known.__members__:
        names = " or ".join(member.name for member in known)
        raise SdrsicError(f"torchvision has no {weights} for {architecture}. Set the encoder's `weights` to {names}.")
    url = known[weights].url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.is_file():
        say(f"Downloading {url}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # The file's name ends in the start of its SHA-256. It appears only if they agree.
            torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rpartition("-")[2], progress=False)
        except (OSError, HTTPException, RuntimeError) as error:
            raise SdrsicError(
                f"Could not download {architecture}'s {weights} from {url} ({error}). Without a network, run "
                f"`sdrsic download weights` on a machine that has one and shares this TORCH_HOME, or copy it to {path}."
            ) from None
    return path


def _require_from_hub(weights: str, revision: str | None, file: str) -> Path:
    if path := _from_hub(weights, revision, file):
        return path
    raise SdrsicError(
        f"{weights} has no {' or '.join(_names(file))} at {revision or 'main'} on the Hugging Face hub. "
        "Check the encoder's `architecture`, `weights` and `revision`."
    )


def _from_hub(weights: str, revision: str | None, file: str) -> Path | None:
    """Return the cached file, downloaded if need be, or None if the repository has none.

    The hub is not asked about a file that its cache has, or knows to be absent. Its client sends the user's token.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError

    known = {name: try_to_load_from_cache(weights, name, revision=revision) for name in _names(file)}
    if cached := [path for path in known.values() if isinstance(path, str)]:
        return Path(cached[0])
    if file == HUB_FILE:
        say(f"Downloading {weights} from the Hugging Face hub")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        for name in (name for name, answer in known.items() if answer is None):
            with suppress(RemoteEntryNotFoundError):
                return Path(hf_hub_download(weights, name, revision=revision))
        return None
    except GatedRepoError:
        raise SdrsicError(
            f"{weights} is gated. Accept its terms at https://huggingface.co/{weights}, and set HF_TOKEN to an access "
            "token of the account that did."
        ) from None
    except Exception as error:  # the hub's client lets through the errors of whichever HTTP library it uses
        raise SdrsicError(
            f"Could not download {weights} at {revision or 'main'} from the Hugging Face hub ({type(error).__name__}). "
            "Check its name and `revision`, and for a private or gated repository HF_TOKEN. Without a network, run "
            "`sdrsic download weights` on a machine that has one, and copy its HF_HOME (by default "
            "~/.cache/huggingface) here; or give a copy of the files with --weights, or as the encoder's `weights`."
        ) from None


def require_origin(features: Features, image_list: Path, expected: EncoderInfo) -> None:
    """Refuse a file that was copied or committed into the place of other features."""
    fix = f"Restore it with `dvc checkout --force`, or run `sdrsic repro --force extract@{features.path.stem}`."
    found = _flat(features.about)
    for name, value in _flat(expected).items():
        if found.get(name) != value:
            raise SdrsicError(
                f"{features.path} is from another encoder: its {name} is {found.get(name)}, not {value}. {fix}"
            )
    if features.images not in (None, fingerprint(image_list)):
        raise SdrsicError(f"{features.path} was made from other images than those of {image_list}. {fix}")


def _flat(about: EncoderInfo) -> EncoderInfo:
    """Put all the attributes into one flat dict, except for the precision, which depends on the machine."""
    first = {name: value for name, value in about.items() if name not in ("preprocessing", "precision", "joined")}
    first, *joined = map(_with_defaults, [first | about["preprocessing"], *about.get("joined", [])])
    parts = {
        wording(f"joined network {n}'s {name}"): value
        for n, part in enumerate(joined, 1)
        for name, value in part.items()
    }
    return first | {wording("number of joined networks"): len(joined)} | parts


def _with_defaults(network: EncoderInfo) -> EncoderInfo:
    """Fill in what a network leaves unsaid. Only a stored one, which has statistics, has a known pooling."""
    network = {"cells": "mean"} | network
    return {"pooling": wording("the usual one")} | network if "mean" in network else network


def with_weights(encoder: EncoderInfo, copies: Sequence[str], folder: Path) -> EncoderInfo:
    """Return an encoder's description with the place of its weights on this machine. ``folder`` is what stores it."""
    networks = [encoder, *encoder.get("joined", [])]
    if copies and len(copies) != len(networks):
        names = " and ".join(str(network.get("weights")) for network in networks)
        raise SdrsicError(f"{folder} was trained on {names}. Give one copy of the weights for each, in that order.")
    places = copies or [_locate(str(network.get("weights")), folder) for network in networks]
    first, *joined = (network | {"weights": place} for network, place in zip(networks, places, strict=True))
    return first | {"joined": joined}


def _locate(weights: str, folder: Path) -> str:
    """Find the weights that a model names.

    A relative path in params.yaml is relative to the workspace, which is one of the model's parent folders.
    """
    for root in (*folder.resolve().parents, Path()):
        if (path := root / Path(weights).expanduser()).exists():
            return str(path.absolute())
    if is_downloaded(weights):
        return weights
    raise SdrsicError(
        f"{folder} was trained on the encoder weights {weights}, which are not here. Give --weights PATH."
    )
