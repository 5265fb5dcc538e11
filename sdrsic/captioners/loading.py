"""Opening a model folder of any kind."""

from importlib import import_module
from pathlib import Path

import torch

from sdrsic.captioners.base import BaseCaptioner, read_about
from sdrsic.captioners.captioner import Captioner
from sdrsic.captioners.interface import RETRIEVERS


def load_captioner(folder: Path, device: torch.device) -> BaseCaptioner:
    settings = read_about(folder).get("settings")
    if isinstance(settings, dict) and settings.get("architecture") in RETRIEVERS:
        return import_module("sdrsic.captioners.retrieval.captioner").RetrievalCaptioner.load(folder, device)
    return Captioner.load(folder, device)
