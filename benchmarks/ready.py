"""Rebuild the ready model: train the `ready` preset in a workspace, and write its folder into the package."""

import argparse
import shutil
from pathlib import Path

import torch

from sdrsic import Workspace
from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.model_folder import READY
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import WORK
from sdrsic.workspace.paths import MODELS

VOICE = "rsicd"  # the dataset whose way of writing it takes, and whose validation images calibrate it
# Neither dataset is georeferenced. UCM's images have a side of 78 m, and most of RSICD's show more.
TILE_METRES = 150.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ucm", type=Path, required=True)
    parser.add_argument("--rsicd", type=Path, required=True)
    parser.add_argument("--workspace", type=Path, default=WORK / "ready", help="one that exists is gone on with")
    args = parser.parse_args()
    workspace = Workspace(args.workspace) if args.workspace.exists() else Workspace.init(args.workspace)
    (run,) = (name for name in workspace.preset("ready")["runs"] if name.startswith(f"{VOICE}-"))
    for name in workspace.missing:
        workspace.add(name, getattr(args, name))
    workspace.repro(f"export_pooled@{run}")
    captioner = Captioner.load(workspace.folder / MODELS / run, torch.device("cpu"))
    captioner.tile_metres = TILE_METRES
    shutil.rmtree(READY, ignore_errors=True)
    captioner.save(READY, halved=True)


if __name__ == "__main__":
    with exit_on_error():
        main()
