"""Rebuild the ready model: make the descriptions a dataset, train the `ready` preset, and write it into the package."""

import argparse
import shutil
from pathlib import Path

import torch

from benchmarks.descriptions import add_sources, write_dataset
from sdrsic import Workspace
from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.model_folder import READY
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import WORK
from sdrsic.workspace.paths import MODELS

WORKSPACE, DATASET = WORK / "ready", WORK / "descriptions"
TILE_METRES = 150.0  # about the side of a NAIP tile. The cut images are not georeferenced, so training cannot tell


def package(model: Path) -> None:
    """Replace the package's model with this one, in 16 bits."""
    captioner = Captioner.load(model, torch.device("cpu"))
    captioner.tile_metres = TILE_METRES
    shutil.rmtree(READY, ignore_errors=True)
    captioner.save(READY, halved=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sources(parser)
    parser.add_argument("--dataset", type=Path, default=DATASET, help="the folder for the cut images")
    parser.add_argument("--workspace", type=Path, default=WORKSPACE, help="one that exists is resumed")
    args = parser.parse_args()
    write_dataset(vars(args), args.dataset)
    workspace = Workspace(args.workspace) if args.workspace.exists() else Workspace.init(args.workspace)
    (run,) = workspace.preset("ready")["runs"]
    for name in workspace.missing:
        workspace.add(name, args.dataset)
    workspace.repro(f"export_plain@{run}")
    package(workspace.folder / MODELS / run)


if __name__ == "__main__":
    with exit_on_error():
        main()
