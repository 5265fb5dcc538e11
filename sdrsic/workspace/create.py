"""This module makes a workspace: an ordinary one, or the one that `sdrsic train` keeps for a folder of data."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from sdrsic.runtime.dvc import run_dvc
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import PARTIAL, exclusive, write_text
from sdrsic.runtime.params import PARAMS, read_yaml
from sdrsic.workspace.find import OWN_CODE
from sdrsic.workspace.grid import DEMO_CORPUS, DEMO_DATASET
from sdrsic.workspace.links import PIPELINE, link_code
from sdrsic.workspace.params import dataset_block, edit_yaml, refill
from sdrsic.workspace.presets import apply_preset
from sdrsic.workspace.upgrade import GIVEN, upgrade

FILES = {
    ".gitignore": "/data/\n/.work/\n/dvc_plots/\n/report/\n/sdrsic\n/stages\n__pycache__/\n*.partial\n",
    ".dvcignore": "__pycache__/\n*.pyc\n*.partial\n.DS_Store\n",
    ".gitattributes": "* text=auto eol=lf\n",
    **{f"{folder}/README.md": text for folder, text in OWN_CODE.items()},
}
TRAINED_FROM = Path("data/trained-from")  # the folder whose model `sdrsic train` keeps here
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def create_workspace(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SdrsicError(f"{folder} already exists and is not an empty folder. Choose a new one.")
    _fill(folder)


def _fill(folder: Path) -> None:
    if not shutil.which("git"):
        raise SdrsicError("A workspace needs git, which is not installed. Install it and try again.")

    for name, text in FILES.items():
        write_text(folder / name, text)
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copyfile(PIPELINE / name, folder / name)
    write_text(folder / GIVEN, (PIPELINE / "dvc.yaml").read_text(encoding="utf-8"))
    with edit_yaml(folder / "params.yaml") as params:  # a checkout's own grid may have moved on to real data
        refill(params["grid"]["datasets"], [DEMO_DATASET])
        refill(params["grid"]["corpora"], [DEMO_CORPUS])
        refill(params["grid"]["models"]["transfer"], [])
        refill(params["demo"], [DEMO_DATASET, DEMO_CORPUS])
        for name in [name for name in params["datasets"] if name != DEMO_DATASET]:
            del params["datasets"][name]
        dataset_block(params, DEMO_DATASET)
    link_code(folder)

    _git(folder, "-c", "init.defaultBranch=main", "init", "--quiet")
    if run_dvc(["init", "--quiet"], folder, {"DVC_NO_ANALYTICS": "1"}):
        raise SdrsicError(f"`dvc init` failed in {folder}. Remove that folder before trying again.")
    write_text(folder / ".dvc/config", DVC_CONFIG)
    _git(folder, "add", "--all")
    known = subprocess.run(["git", "var", "GIT_AUTHOR_IDENT"], cwd=folder, capture_output=True, check=False)
    identity = ["-c", "user.name=sdrsic init", "-c", "user.email="] if known.returncode else []
    _git(folder, *identity, "commit", "--quiet", "--message", "Start an sdrsic workspace")


def _git(folder: Path, *arguments: str) -> None:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    if done.returncode:
        raise SdrsicError(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip()}")


def dataset_name(folder: Path) -> str:
    """Return the name nearest to the folder's that the grid allows."""
    name = re.sub(r"[^a-z0-9]+", "_", folder.name.lower()).strip("_")[:30]
    return name if name[:1].isalpha() and name not in (DEMO_DATASET, DEMO_CORPUS) else f"data_{name}".strip("_")


def prepare_recipe(workspace: Path, folder: Path, encoder: str | None) -> None:
    """Make a workspace whose `best` keeps no captions. One that was made for the same data keeps its settings."""
    if Path(os.path.realpath(workspace)).is_relative_to(folder):
        raise SdrsicError(f"The workspace {workspace} would be inside {folder}. Give --workspace a folder outside it.")
    mark = workspace / TRAINED_FROM
    known = read_yaml((workspace if mark.exists() else PIPELINE) / PARAMS)["encoders"]
    if encoder and encoder not in known:
        raise SdrsicError(f"--encoder is {encoder}: it should be one of {', '.join(known)}.")
    if not mark.exists():
        _create_for(workspace, folder)
    elif (earlier := mark.read_text(encoding="utf-8")) != ascii(str(folder)):
        raise SdrsicError(f"{workspace} holds the model for {earlier}. Give another --workspace.")
    upgrade(workspace)
    if encoder:
        with edit_yaml(workspace / PARAMS) as params:
            refill(params["grid"]["encoders"], [encoder])


def _create_for(workspace: Path, folder: Path) -> None:
    """Make the workspace. Until it is whole it holds a marker, which tells a later run to clear it and start again."""
    marker = workspace / f".sdrsic-train{PARTIAL}"
    if workspace.exists() and not marker.exists() and (not workspace.is_dir() or any(workspace.iterdir())):
        raise SdrsicError(f"{workspace} exists, and `sdrsic train` did not make it. Give another --workspace.")
    with exclusive(marker, f"Another `sdrsic train` is making {workspace}. Wait for it."):
        for leftover in set(workspace.iterdir()) - {marker}:
            shutil.rmtree(leftover) if leftover.is_dir() and not leftover.is_symlink() else leftover.unlink()
        _fill(workspace)
        apply_preset(workspace, "best", [DEMO_DATASET])  # until the data is added in its place
        with edit_yaml(workspace / PARAMS) as params:
            refill(params["recall"], [])
            # Neighbours would put a user's own captions into a model folder, which is made to be passed on.
            params["models"]["best"] = dict(params["models"]["best_ensemble"])
        write_text(workspace / TRAINED_FROM, ascii(str(folder)))
    marker.unlink(missing_ok=True)
