"""Encoder weights, from torchvision, the Hugging Face hub or a local path. There is no fallback to random ones."""

import logging
import re
from http.client import HTTPException
from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.runtime import say

HUB_FILE = "model.safetensors"
PREPROCESSOR = "preprocessor_config.json"
LIBRARIES = {"transformers": ("config.json", PREPROCESSOR), "timm": ("config.json",)}  # what each needs beside it
HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")
TORCHVISION_NAME = re.compile(r"IMAGENET1K_V\d")
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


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
