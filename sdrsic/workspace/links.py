"""A workspace links to the installed code and to the user's data, and git ignores those links.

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


def is_link(root: Path, name: Path) -> bool:
    """Tell whether a path in the workspace is a link, or a copy that stands in for one."""
    return (root / name).is_symlink() or name.as_posix() in copies(root)


def target_of(root: Path, name: Path) -> Path:
    copy = copies(root).get(name.as_posix())
    return Path(copy["source"]) if copy else (root / name).resolve()


def link(root: Path, name: Path, target: Path) -> None:
    """Make ``name`` lead to ``target``. Only a link is ever replaced, so nothing is deleted through one."""
    path, target = root / name, target.resolve()
    if path.exists() and path.resolve() == target:
        return
    if path.is_symlink():
        path.unlink()
    elif is_link(root, name):
        return refresh_copy(root, name.as_posix(), target)
    elif path.exists():
        raise SdrsicError(f"{path} already exists and is not a link. Move it away, or choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(target, target_is_directory=target.is_dir())
    except OSError:
        say(f"Symbolic links are not allowed here, so {path} is a copy of {target}.")
        if target.is_dir():
            refresh_copy(root, name.as_posix(), target)
        else:
            shutil.copyfile(target, path)


def link_code(root: Path) -> None:
    """Let one dvc.yaml serve a checkout, which has the code itself, and a workspace, which links to it."""
    for name, target in CODE.items():
        if is_link(root, name) or not (root / name).exists():
            link(root, name, target)


def refresh_copies(root: Path) -> None:
    """Bring in edits to the user's data, which a link would show by itself."""
    for name, copy in copies(root).items():
        if Path(name) not in CODE and Path(copy["source"]).is_dir():
            refresh_copy(root, name, Path(copy["source"]))


def copies(root: Path) -> dict[str, Any]:
    """Return each copy's ``source``, and its ``files`` with their sizes and times, by its path in the workspace."""
    known = read_versioned(root / RECORD, COPIES_FORMAT)["copies"] if (root / RECORD).exists() else {}
    # A real link may have taken a copy's place, and nothing is ever deleted through one.
    return {name: copy for name, copy in known.items() if _leads_nowhere_else(root / name)}


def _leads_nowhere_else(path: Path) -> bool:
    return path.resolve() == path.parent.resolve() / path.name


def refresh_copy(root: Path, name: str, source: Path) -> None:
    known, mirror = copies(root), root / name
    before, files = known.get(name, {}).get("files", {}), _files(source)
    changed = (file for file in sorted({*before, *files}) if before.get(file) != files.get(file))
    stale = [file for file in changed if (mirror / file).exists() and not _is_same(mirror / file, source / file)]
    for file in stale:
        if not any(_alike(_stamp(mirror / file), stamps.get(file)) for stamps in (before, files)):
            raise SdrsicError(f"{mirror / file} was edited, but {mirror} only mirrors {source}. Move that file there.")
    for file in stale:
        (mirror / file).unlink()
    known[name] = {"source": str(source), "files": files}
    write_json(root / RECORD, {"format": COPIES_FORMAT, "copies": known}, None)
    for file in files:
        if not (mirror / file).exists():
            (mirror / file).parent.mkdir(parents=True, exist_ok=True)
            try:
                (mirror / file).hardlink_to((source / file).resolve())
            except OSError:
                with atomic(mirror / file) as scratch:
                    shutil.copy2(source / file, scratch)


def _files(folder: Path) -> dict[str, list[int] | None]:
    found: dict[str, list[int] | None] = {}
    for place, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        found |= {Path(place, name).relative_to(folder).as_posix(): _stamp(Path(place, name)) for name in names}
    return {name: stamp for name, stamp in found.items() if stamp}


def _stamp(path: Path) -> list[int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _is_same(copy: Path, original: Path) -> bool:
    """Tell whether the copy is a hard link, which follows the original by itself."""
    return original.exists() and copy.samefile(original)


def _alike(copied: list[int] | None, original: list[int] | None) -> bool:
    """Tell whether two stamps have one size and time. FAT keeps a time only to two seconds."""
    return bool(copied and original and copied[0] == original[0] and abs(copied[1] - original[1]) <= 2e9)
