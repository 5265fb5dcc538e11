"""This module reads a workspace's cached features, with their captions, for a user's own code."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from sdrsic.encoders.weights import EncoderSettings, require_origin
from sdrsic.formats.dataset import SPLITS, read_captions
from sdrsic.formats.features import Features
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import param
from sdrsic.workspace.paths import DATASETS, TOKENS, feature_file


def read_split(root: Path, dataset: str, encoder: str, split: str, cells: bool) -> dict[str, Any]:
    """Return what ``Workspace.features`` describes. Features of other images or other settings are refused."""
    if split not in SPLITS:
        raise SdrsicError(f"The split is {split!r}: it should be one of {', '.join(SPLITS)}.")
    settings = EncoderSettings.parse(param("encoders", encoder, root=root), f"encoders.{encoder}")
    tokens, images = root / TOKENS / dataset / f"{split}.json", root / DATASETS / dataset / "images.csv"
    path = root / feature_file(dataset, encoder)
    if absent := [file for file in (tokens, images, path) if not file.exists()]:
        raise SdrsicError(
            f"{absent[0]} does not exist. List {dataset} and {encoder} in the grid, and run "
            "`sdrsic repro extract tokenize`, or fetch it with `dvc pull`."
        )
    captions = read_captions(tokens)
    features = Features(path, list(captions), torch.device("cpu"), cells)
    require_origin(features, images, settings.expects())
    rows, layout = features[np.arange(len(features))], features.layout
    found = {"images": list(captions), "features": rows[:, : layout.width], "captions": list(captions.values())}
    return found | ({"cells": rows[:, layout.width :].unflatten(1, (-1, layout.cell_width))} if cells else {})
