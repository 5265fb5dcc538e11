"""The workspace that `sdrsic train` keeps for a folder of data."""

import contextlib
import re
from pathlib import Path

from sdrsic.formats.workspace import DEMO_CORPUS, DEMO_DATASET
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import write_text
from sdrsic.runtime.params import PARAMS, read_yaml
from sdrsic.workspace.create import create_workspace
from sdrsic.workspace.edit import edit_yaml, refill
from sdrsic.workspace.links import PIPELINE
from sdrsic.workspace.presets import apply_preset

SOURCE = Path("data/trained-from")  # the data's folder


def dataset_name(folder: Path) -> str:
    """The folder's name, as near as the grid allows."""
    name = re.sub(r"[^a-z0-9]+", "_", folder.name.lower()).strip("_")[:30]
    return name if name[:1].isalpha() and name not in (DEMO_DATASET, DEMO_CORPUS) else f"data_{name}".strip("_")


def prepare(workspace: Path, folder: Path, encoder: str | None) -> None:
    """Make it, with the `best` preset. One that was made for the same data keeps its settings, and so its work."""
    if workspace.resolve().is_relative_to(folder):
        raise SdrsicError(f"The workspace {workspace} would be inside {folder}. Give --workspace a folder outside it.")
    mark = workspace / SOURCE
    known = read_yaml((workspace if mark.exists() else PIPELINE) / PARAMS)["encoders"]
    if encoder and encoder not in known:
        raise SdrsicError(f"--encoder is {encoder}: it should be one of {', '.join(known)}.")
    if is_new := not mark.exists():
        if workspace.exists() and (not workspace.is_dir() or any(workspace.iterdir())):
            raise SdrsicError(f"{workspace} exists, and `sdrsic train` did not make it. Give another --workspace.")
        create_workspace(workspace)
    elif (earlier := mark.read_text(encoding="utf-8")) != ascii(str(folder)):
        raise SdrsicError(f"{workspace} holds the model for {earlier}. Give another --workspace.")
    with contextlib.chdir(workspace):
        if is_new:
            apply_preset("best", [DEMO_DATASET])  # until the data is added in its place
        if encoder:
            with edit_yaml(PARAMS) as params:
                refill(params["grid"]["encoders"], [encoder])
    write_text(mark, ascii(str(folder)))
