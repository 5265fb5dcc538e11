"""Which weights an encoder has: the settings that name them, and finding them at torchvision, the hub or a path.

There is no fallback to random weights, and features that were made with other ones are refused.
"""

import logging
import re
from http.client import HTTPException
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from sdrsic.formats.dataset import fingerprint
from sdrsic.formats.features import About, Features
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import sha256 as hash_of
from sdrsic.runtime.params import Settings
from sdrsic.runtime.progress import say

HUB_FILE = "model.safetensors"
PREPROCESSOR = "preprocessor_config.json"
LIBRARIES = {"transformers": ("config.json", PREPROCESSOR), "timm": ("config.json",)}  # what each needs beside it
HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")
TORCHVISION_NAME = re.compile(r"IMAGENET1K_V\d")
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
INCEPTION_SIZE, INCEPTION_SMALLEST = 299, 75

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
    """One network and its weights."""

    architecture: Literal[Architecture, "transformers", "timm"]
    weights: str = Field(min_length=1)  # torchvision's name for them, a Hugging Face repository, or a local path
    revision: str | None = Field(default=None, pattern="^[0-9a-f]{40}$")  # a commit of that repository
    sha256: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")

    def require_hash(self, weights: Path) -> str:
        digest = hash_of(weights)
        if self.sha256 not in (None, digest):
            raise SdrsicError(
                f"The weights {self.weights} have the SHA-256 {digest}, but {self.sha256} is expected. "
                "Other weights give other features: give the original file, or change `sha256` in params.yaml."
            )
        return digest

    def origin(self) -> About:
        known = {"weights": self.weights, "revision": self.revision, "weights_sha256": self.sha256}
        return {"encoder": self.architecture} | {name: value for name, value in known.items() if value}


class EncoderSettings(NetworkSettings):
    """params.yaml's ``encoders.NAME``: its first network, and what all its networks share."""

    image_size: int = Field(default=224, ge=32, le=2048)
    grid: int = Field(default=0, ge=0, le=32)  # cells along a side of the cached feature map; 0 caches none
    views: Literal[1, 2, 4, 8] = 1  # the image, and its turns and mirror images to train on
    join: list[NetworkSettings] = []  # more networks, whose features follow the first's

    @model_validator(mode="before")
    @classmethod
    def _own_size(cls, values: Any) -> Any:
        is_inception = isinstance(values, dict) and values.get("architecture") == "inception_v3"
        return {"image_size": INCEPTION_SIZE} | values if is_inception else values

    @field_validator("image_size")
    @classmethod
    def _large_enough(cls, size: int, info: ValidationInfo) -> int:
        if info.data.get("architecture") == "inception_v3" and size < INCEPTION_SMALLEST:
            raise ValueError(f"inception_v3 needs at least {INCEPTION_SMALLEST}")
        return size

    def networks(self) -> list[NetworkSettings]:
        return [self, *self.join]

    def expects(self) -> About:
        """What these settings say of their features' attributes."""
        layout = {"grid": self.grid or None, "views": self.views if self.views > 1 else None}
        joined = [network.origin() for network in self.join]
        return self.origin() | layout | {"preprocessing": {"size": self.image_size}, "joined": joined}


def is_hub_name(weights: str) -> bool:
    return bool(HUB_NAME.fullmatch(weights)) and not weights.endswith(FILE_SUFFIXES) and not Path(weights).exists()


def is_downloaded(weights: str) -> bool:
    return bool(TORCHVISION_NAME.fullmatch(weights)) or is_hub_name(weights)


def find_weights(weights: str, revision: str | None = None, architecture: str = "") -> Path:
    """The file that ``weights`` names. One that is not local is downloaded once and then read from a cache.

    For a backbone of one of the ``LIBRARIES``, its other files are in the same folder.
    """
    if architecture in LIBRARIES:
        return find_model(weights, revision, LIBRARIES[architecture])
    if TORCHVISION_NAME.fullmatch(weights):
        return _from_torchvision(weights, architecture)
    if is_hub_name(weights):
        return _from_hub(weights, revision)
    path = Path(weights).expanduser()
    if not path.is_file():
        raise SdrsicError(
            f"The encoder's weights file {path} does not exist. Give a file, a hub name or IMAGENET1K_V1."
        )
    return path


def find_model(weights: str, revision: str | None, beside: tuple[str, ...]) -> Path:
    """The weights file of a hub repository or a folder, with the files ``beside`` it."""
    files = (*beside, HUB_FILE)
    if is_hub_name(weights):
        for file in files:
            path = _from_hub(weights, revision, file)
            revision = path.parent.name  # the commit, so that all the files are of the same one
        return path
    folder = Path(weights).expanduser()
    if absent := [file for file in files if not (folder / file).is_file()]:
        raise SdrsicError(
            f"The encoder's weights {folder} have no {absent[0]}. Give a hub name, or a folder with {', '.join(files)}."
        )
    return folder / HUB_FILE


def _from_torchvision(weights: str, architecture: str) -> Path:
    """The cache is torchvision's own, so a file that it has fetched serves too."""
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


def _from_hub(weights: str, revision: str | None, file: str = HUB_FILE) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(weights, file, revision=revision), str):
        return Path(cached)
    if file == HUB_FILE:
        say(f"Downloading {weights} from the Hugging Face hub")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(weights, file, revision=revision))
    except Exception as error:  # the hub's client lets through the errors of whichever HTTP library it uses
        raise SdrsicError(
            f"Could not download {weights} at {revision or 'main'} from the Hugging Face hub ({type(error).__name__}). "
            "Check its name and `revision`. Without a network, run `sdrsic download weights` on a machine that has "
            f"one and shares this HF_HOME, or give a copy of its {file} as the encoder's `weights`."
        ) from None


def require_origin(features: Features, image_list: Path, expected: About) -> None:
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


def _flat(about: About) -> About:
    """Without the precision, which depends on the machine."""
    joined = about.get("joined", [])
    flat = {name: value for name, value in about.items() if name not in ("preprocessing", "precision", "joined")}
    parts = {f"joined network {n}'s {name}": value for n, part in enumerate(joined, 1) for name, value in part.items()}
    return flat | about["preprocessing"] | {"number of joined networks": len(joined)} | parts
