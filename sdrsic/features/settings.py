"""An encoder's settings, and whether a feature file was made with them."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from sdrsic.core.errors import SdrsicError
from sdrsic.core.files import sha256 as hash_of
from sdrsic.core.params import Settings
from sdrsic.features.store import About, Features
from sdrsic.imagery.listing import fingerprint


class EncoderSettings(Settings):
    architecture: Literal["resnet18", "resnet50"]
    weights: str = Field(min_length=1)  # a Hugging Face repository, or a local file
    revision: str | None = Field(default=None, pattern="^[0-9a-f]{40}$")  # a commit of that repository
    sha256: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    image_size: int = Field(default=224, ge=32, le=2048)

    def require_hash(self, weights: Path) -> str:
        digest = hash_of(weights)
        if self.sha256 not in (None, digest):
            raise SdrsicError(
                f"The weights {self.weights} have the SHA-256 {digest}, but {self.sha256} is expected. "
                "Other weights give other features: give the original file, or change `sha256` in params.yaml."
            )
        return digest

    def expects(self) -> About:
        """What these settings say of their features' attributes."""
        known = {"weights": self.weights, "revision": self.revision, "weights_sha256": self.sha256}
        given = {name: value for name, value in known.items() if value}
        return {"encoder": self.architecture, **given, "preprocessing": {"size": self.image_size}}


def require_origin(features: Features, image_list: Path, expected: About) -> None:
    """Refuse a file that was copied or committed into the place of other features."""
    fix = f"Restore it with `dvc checkout --force`, or run `sdrsic repro --force extract@{features.path.stem}`."
    found = features.about | features.about["preprocessing"]
    for name, value in (expected | expected["preprocessing"]).items():
        if name not in ("preprocessing", "precision") and found.get(name) != value:
            raise SdrsicError(
                f"{features.path} is from another encoder: its {name} is {found.get(name)}, not {value}. {fix}"
            )
    if features.images not in (None, fingerprint(image_list)):
        raise SdrsicError(f"{features.path} was made from other images than those of {image_list}. {fix}")
