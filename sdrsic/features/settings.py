"""An encoder's settings, and whether a feature file was made with them."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from sdrsic.core.errors import SdrsicError
from sdrsic.core.files import sha256 as hash_of
from sdrsic.core.params import Settings
from sdrsic.features.store import About, Features
from sdrsic.imagery.listing import fingerprint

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
INCEPTION_SIZE, INCEPTION_SMALLEST = 299, 75


class NetworkSettings(Settings):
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
