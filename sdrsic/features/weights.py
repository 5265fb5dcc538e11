"""Encoder weights, from the Hugging Face hub or a local file. There is no fallback to random ones."""

import logging
import re
from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.runtime import say

HUB_FILE = "model.safetensors"
HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


def is_hub_name(weights: str) -> bool:
    return bool(HUB_NAME.fullmatch(weights)) and not weights.endswith(FILE_SUFFIXES) and not Path(weights).is_file()


def find_weights(weights: str, revision: str | None = None) -> Path:
    """The file that ``weights`` names. A hub repository is downloaded once and then read from the cache."""
    if not is_hub_name(weights):
        path = Path(weights).expanduser()
        if not path.is_file():
            raise SdrsicError(f"The encoder's weights file {path} does not exist. Give a file or a hub name.")
        return path

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(weights, HUB_FILE, revision=revision), str):
        return Path(cached)
    say(f"Downloading {weights} from the Hugging Face hub")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(weights, HUB_FILE, revision=revision))
    except Exception as error:  # the hub's client lets through the errors of whichever HTTP library it uses
        raise SdrsicError(
            f"Could not download {weights} at {revision or 'main'} from the Hugging Face hub ({type(error).__name__}). "
            "Check its name and `revision`. Without a network, run `sdrsic download weights` on a machine that has "
            f"one and shares this HF_HOME, or give a copy of its {HUB_FILE} as the encoder's `weights`."
        ) from None
