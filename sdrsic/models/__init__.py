"""The networks, one file each, in plain torch. Importing a file registers its models."""

import hashlib
from pathlib import Path
from typing import Any

from sdrsic.formats.model_folder import WEIGHTS, model_folder, read_about
from sdrsic.models import attention, glstm, nic, own, retrieval, tagged, topic, transformer
from sdrsic.models.base import MODELS, ModelSettings
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import sha256
from sdrsic.runtime.params import DECODERS, PARAMS

__all__ = [
    "MODELS",
    "attention",
    "glstm",
    "nic",
    "parse_model",
    "part_settings",
    "retrieval",
    "tagged",
    "topic",
    "transformer",
]


def parse_model(values: object, name: str, file: Path = PARAMS, code: bytes = b"") -> ModelSettings:
    """Validate a model's block against the settings of its architecture: a registered one, or the user's ``code``."""
    architecture = values.get("architecture") if isinstance(values, dict) else None
    if str(architecture) in MODELS:
        kind = MODELS[str(architecture)].Settings
    elif code:
        kind = own.settings_class(str(architecture), code)
    else:
        raise SdrsicError(
            f"{file}: {name}.architecture is {architecture!r}: it should be one of {', '.join(MODELS)}, "
            f"or the NAME of a file {DECODERS}/NAME.py."
        )
    settings = kind.parse(values, name, file)
    settings.selecting(name, file)
    return settings


def part_settings(model: str, block: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Fill in a model's defaults, and split its settings into those that ``training`` reads and those of ``search``.

    A user's own decoder may use a search setting in its layers. So if its file contains a setting's name, such as
    ``max_length``, that setting belongs to both parts.
    """
    code, values = own.workspace_code(block.get("architecture")), dict(block)
    guidance, tuning = values.pop("guidance", None), values.pop("tuning", None)
    settings = parse_model(values, f"models.{model}", code=code)
    training: dict[str, Any] = {
        "model": settings.model_dump(exclude={name for name in settings.SEARCH if name.encode() not in code}),
        "guidance": guidance,
        "tuning": tuning,
        "decoder": hashlib.md5(code, usedforsecurity=False).hexdigest() if code else None,
    }
    if start := training["model"].get("start"):
        read_about(model_folder(start))  # for its errors
        training["start"] = sha256(model_folder(start) / WEIGHTS)
    return {"training": training, "search": settings.model_dump(include=set(settings.SEARCH))}
