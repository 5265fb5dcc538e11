"""A new workspace: git, DVC, the pipeline and a first commit."""

import shutil
import subprocess
from pathlib import Path

from sdrsic.formats.workspace import DEMO_CORPUS, DEMO_DATASET
from sdrsic.runtime.dvc import run_dvc
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import write_text
from sdrsic.workspace.edit import edit_yaml, refill
from sdrsic.workspace.links import PIPELINE, link_code
from sdrsic.workspace.upgrade import GIVEN, dataset_block

FILES = {
    ".gitignore": "/data/\n/.work/\n/dvc_plots/\n/report/\n/sdrsic\n/stages\n__pycache__/\n*.partial\n",
    ".dvcignore": "__pycache__/\n*.pyc\n*.partial\n.DS_Store\n",
    "decoders/README.md": "A decoder of your own is one file here, `NAME.py`, for a model's `architecture: NAME`.\n",
    ".gitattributes": "* text=auto eol=lf\n",
}
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def create_workspace(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SdrsicError(f"{folder} already exists and is not an empty folder. Choose a new one.")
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
