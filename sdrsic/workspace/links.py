"""A workspace's git-ignored links: to the installed code, and to the user's data.

Where the system allows no symbolic links, copies stand in for them, hard-linked if they can be. A record of every
copied file keeps a refresh from touching any other.
"""

import os
import shutil
from pathlib import Path
from typing import Any

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import atomic, read_versioned, write_json
from sdrsic.runtime.progress import say

COPIES_FORMAT = 1
RECORD = Path("data/copies.json")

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


def copies(workspace: Path) -> dict[str, Any]:
    """For each copy's path within the workspace: its ``source``, and its ``files`` with their sizes and times."""
    known = read_versioned(workspace / RECORD, COPIES_FORMAT)["copies"] if (workspace / RECORD).exists() else {}
    # A real link may have taken a copy's place, and nothing is ever deleted through one.
    return {name: copy for name, copy in known.items() if _leads_nowhere_else(workspace / name)}


def _leads_nowhere_else(path: Path) -> bool:
    return path.resolve() == path.parent.resolve() / path.name


def refresh_copy(workspace: Path, name: str, source: Path) -> None:
    known, root = copies(workspace), workspace / name
    before, files = known.get(name, {}).get("files", {}), _files(source)
    changed = (file for file in sorted({*before, *files}) if before.get(file) != files.get(file))
    stale = [file for file in changed if (root / file).exists()]
    for file in stale:
        if not any(_alike(_stamp(root / file), stamps.get(file)) for stamps in (before, files)):
            raise SdrsicError(f"{root / file} was edited, but {root} only mirrors {source}. Move that file there.")
    for file in stale:
        (root / file).unlink()
    known[name] = {"source": str(source), "files": files}
    write_json(workspace / RECORD, {"format": COPIES_FORMAT, "copies": known}, None)
    for file in files:
        if not (root / file).exists():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            try:
                (root / file).hardlink_to((source / file).resolve())
            except OSError:
                with atomic(root / file) as scratch:
                    shutil.copy2(source / file, scratch)


def _files(folder: Path) -> dict[str, list[int] | None]:
    found: dict[str, list[int] | None] = {}
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        found |= {Path(root, name).relative_to(folder).as_posix(): _stamp(Path(root, name)) for name in names}
    return {name: stamp for name, stamp in found.items() if stamp}


def _stamp(path: Path) -> list[int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _alike(copied: list[int] | None, original: list[int] | None) -> bool:
    """FAT keeps a copy's time only to two seconds."""
    return bool(copied and original and copied[0] == original[0] and abs(copied[1] - original[1]) <= 2e9)
