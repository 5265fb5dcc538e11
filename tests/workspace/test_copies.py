import os
import shutil
from pathlib import Path

import pytest

from sdrsic.runtime.errors import SdrsicError
from sdrsic.workspace.links import link, refresh_copies


def refuse(*_, **__):
    raise PermissionError


def texts(folder):
    return {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_copy_follows_its_source_and_loses_nothing_of_the_users(tmp_path, monkeypatch, hard_links):
    for name in ("symlink",) if hard_links else ("symlink", "link"):
        monkeypatch.setattr(os, name, refuse)
    source, copy = tmp_path / "source", tmp_path / "work/data/raw/mine"
    (source / "imgs").mkdir(parents=True)
    for name in ("imgs/kept", "edited", "gone"):
        (source / name).write_text("old")
    link(tmp_path / "work", Path("data/raw/mine"), source)
    assert texts(copy) == texts(source)

    (source / "gone").rename(source / "new")
    (source / "edited").write_text("newer")
    (copy / "notes").write_text("mine")
    refresh_copies(tmp_path / "work")
    assert texts(copy) == {"kept": "old", "new": "old", "edited": "newer", "notes": "mine"}

    (copy / "edited").unlink()
    (copy / "edited").write_text("my own version")
    (source / "edited").write_text("newest")
    with pytest.raises(SdrsicError, match="edited was edited"):
        refresh_copies(tmp_path / "work")
    assert (texts(copy)["edited"], texts(source)["edited"]) == ("my own version", "newest")

    monkeypatch.undo()
    shutil.rmtree(copy)
    copy.symlink_to(source)
    refresh_copies(tmp_path / "work")
    assert texts(source) == {"kept": "old", "new": "old", "edited": "newest"}
