"""What a command was given: the images that a path stands for, and the files that make a model what it is."""

from pathlib import Path

from sdrsic.imagery.images import SUFFIXES, walk
from sdrsic.imagery.sources import is_url
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import sha256


def images_at(given: str) -> list[str]:
    if is_url(given):
        return [given]
    path = Path(given)
    if not path.exists():
        raise SdrsicError(f"{path} does not exist. Give an image file, a folder of images, or an http(s) URL.")
    images = [str(path / name) for name in walk(path)] if path.is_dir() else [str(path)]
    if not images:
        raise SdrsicError(f"{path} holds no image. Give a folder with {', '.join(SUFFIXES)} files.")
    return images


def model_hashes(folder: Path) -> list[str]:
    return [sha256(file) for kind in ("model.json", "*.safetensors", "*.py") for file in sorted(folder.glob(kind))]
