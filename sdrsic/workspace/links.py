"""A workspace's git-ignored links: to the installed code, and to the user's data."""

import shutil
from pathlib import Path

from sdrsic.core.errors import SdrsicError
from sdrsic.runtime import say
from sdrsic.workspace.copies import copies, refresh_copy

PACKAGE = Path(__file__).resolve().parents[1]
# An installed package carries stages, dvc.yaml and params.yaml inside it; in a checkout they lie beside it.
PIPELINE = PACKAGE / "_pipeline" if (PACKAGE / "_pipeline").is_dir() else PACKAGE.parent
CODE = {Path("sdrsic"): PACKAGE, Path("stages"): PIPELINE / "stages"}


def is_link(workspace: Path, name: Path) -> bool:
    """Whether it is a link, or a copy that stands in for one."""
    return (workspace / name).is_symlink() or name.as_posix() in copies(workspace)


def target_of(workspace: Path, name: Path) -> Path:
    copy = copies(workspace).get(name.as_posix())
    return Path(copy["source"]) if copy else (workspace / name).resolve()


def link(workspace: Path, name: Path, target: Path) -> None:
    """Make ``name`` lead to ``target``. Only a link is ever replaced, so nothing is deleted through one."""
    path, target = workspace / name, target.resolve()
    if path.exists() and path.resolve() == target:
        return
    if path.is_symlink():
        path.unlink()
    elif is_link(workspace, name):
        return refresh_copy(workspace, name.as_posix(), target)
    elif path.exists():
        raise SdrsicError(f"{path} already exists and is not a link. Move it away, or choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(target, target_is_directory=target.is_dir())
    except OSError:
        say(f"Symbolic links are not allowed here, so {path} is a copy of {target}.")
        if target.is_dir():
            refresh_copy(workspace, name.as_posix(), target)
        else:
            shutil.copyfile(target, path)


def link_code(workspace: Path) -> None:
    """Let one dvc.yaml serve a checkout, which has the code itself, and a workspace, which links to it."""
    for name, target in CODE.items():
        if is_link(workspace, name) or not (workspace / name).exists():
            link(workspace, name, target)


def refresh_copies(workspace: Path) -> None:
    """Bring in edits to the user's data, which a link would show by itself."""
    for name, copy in copies(workspace).items():
        if Path(name) not in CODE and Path(copy["source"]).is_dir():
            refresh_copy(workspace, name, Path(copy["source"]))
