"""Rebuild the ready model: train the `ready` preset in a workspace, and write its folder into the package."""

import argparse
import contextlib
import shutil
from pathlib import Path

import torch

from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.model_folder import READY
from sdrsic.formats.workspace import MODELS, RAW
from sdrsic.runtime.errors import SdrsicError, exit_on_error
from sdrsic.runtime.files import WORK
from sdrsic.workspace.create import create_workspace
from sdrsic.workspace.params import apply_preset
from sdrsic.workspace.repro import reproduce
from sdrsic.workspace.sources import add_source

VOICE = "rsicd"  # the dataset whose way of writing it takes, and whose validation images calibrate it
# Neither dataset is georeferenced. UCM's images have a side of 78 m, and most of RSICD's show more.
TILE_METRES = 150.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ucm", type=Path, required=True)
    parser.add_argument("--rsicd", type=Path, required=True)
    parser.add_argument("--workspace", type=Path, default=WORK / "ready", help="one that exists is gone on with")
    args = parser.parse_args()
    folders = {name: getattr(args, name).resolve() for name in ("rsicd", "ucm")}
    if not args.workspace.exists():
        create_workspace(args.workspace)
    with contextlib.chdir(args.workspace):
        (run,) = (run for run in apply_preset("ready").runs() if run.dataset == VOICE)
        for name in (name for name in folders if not (RAW / name).exists()):
            add_source(name, folders[name], corpus=False)
        if reproduce([f"export_pooled@{run.name}"]):
            raise SdrsicError("The ready model's training failed.")
        captioner = Captioner.load(MODELS / run.name, torch.device("cpu"))
    captioner.tile_metres = TILE_METRES
    shutil.rmtree(READY, ignore_errors=True)
    captioner.save(READY, halved=True)


if __name__ == "__main__":
    with exit_on_error():
        main()
