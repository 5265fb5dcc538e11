"""A workspace's git-ignored links: to the installed code, and to the user's data."""

from pathlib import Path

from sdrsic.core.errors import SdrsicError

PACKAGE = Path(__file__).resolve().parents[1]
# An installed package carries stages, dvc.yaml and params.yaml inside it; in a checkout they lie beside it.
PIPELINE = PACKAGE / "_pipeline" if (PACKAGE / "_pipeline").is_dir() else PACKAGE.parent


def link(path: Path, target: Path) -> None:
    """Make ``path`` lead to ``target``. Only a link is ever replaced, so nothing is deleted through one."""
    if path.exists() and path.resolve() == target.resolve():
        return
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        raise SdrsicError(f"{path} already exists and is not a link. Move it away, or choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target.resolve(), target_is_directory=True)


def link_code(workspace: Path) -> None:
    """Let one dvc.yaml serve a checkout, which has the code itself, and a workspace, which links to it."""
    for name, target in (("sdrsic", PACKAGE), ("stages", PIPELINE / "stages")):
        path = workspace / name
        if path.is_symlink() or not path.exists():
            link(path, target)
