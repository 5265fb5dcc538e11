"""This module works out what `sdrsic repro` would run.

DVC's own dry run cannot say. It does not know what the `code` and `settings` stages would write, and it passes over the
stages that follow a changed one. So the files of those two stages, which git ignores, are written first. DVC then says
which stages have changed, and its graph says which others follow from them.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

from sdrsic.runtime.dvc import locked_stages, output_of
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.files import write_text
from sdrsic.runtime.params import PARAMS, PIPELINE_FILE
from sdrsic.runtime.progress import say
from sdrsic.workspace.paths import CODE, SETTINGS
from sdrsic.workspace.upgrade import FORMAT, GIVEN, format_of, upgrade

BOOKKEEPING = ("find_code", "find_dataset", "find_corpus", "code", "settings")  # stages that take a moment
WORDS = {"changed command": "its command", "always changed": "it always counts as"}  # those of `dvc status`


class Pending(TypedDict):
    """This describes an outdated stage. One that is not ``certain`` is skipped if its inputs stay the same."""

    stage: str
    certain: bool
    reason: str


def pending_stages(root: Path, arguments: Sequence[str]) -> list[Pending]:
    """Return the stages that `dvc repro` would run with these arguments, in order."""
    for stage in ("code", "settings"):
        output_of(f"stages.{stage}", root=root)
    status, locked = json.loads(output_of("dvc", "status", "--json", root=root)), locked_stages(root)
    edges = re.findall(r'"(.+)" -> "(.+)"', output_of("dvc", "dag", "--dot", root=root))
    pending: dict[str, Pending] = {}
    for stage in _selected(root, arguments):
        if not {"--force", "-f"}.isdisjoint(arguments):
            pending[stage] = Pending(stage=stage, certain=True, reason="it is forced")
        elif stage not in locked:
            pending[stage] = Pending(stage=stage, certain=True, reason="it has not run yet")
        elif changed := _changed_inputs(status.get(stage, [])):
            pending[stage] = Pending(stage=stage, certain=True, reason=f"{some(changed)} changed")
        elif earlier := [first for first, second in edges if second == stage and first in pending]:
            pending[stage] = Pending(stage=stage, certain=False, reason=f"it follows {some(earlier, 2)}")
        elif stage in status:
            pending[stage] = Pending(stage=stage, certain=False, reason="some of its files are missing or were edited")
    return list(pending.values())


def pending_after_upgrade(root: Path, arguments: Sequence[str]) -> list[Pending]:
    """Return the stages that an outdated workspace would run, by upgrading a scratch copy of its settings."""
    say("This workspace is from an earlier release. Nothing is changed now, but `sdrsic repro` would first say:")
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        write_text(copy / ".dvc/config", "[core]\n    no_scm = true\n    analytics = false\n")
        for name in (name for name in (PARAMS, PIPELINE_FILE, GIVEN) if (root / name).exists()):
            (copy / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(root / name, copy / name)
        upgrade(copy)
        certain = format_of(root) < FORMAT
        return [
            Pending(stage=name, certain=certain, reason="the release changed") for name in _selected(copy, arguments)
        ]


def _selected(root: Path, arguments: Sequence[str]) -> list[str]:
    """Return every stage that the targets and options cover, whether or not it is out of date."""
    printed = output_of("dvc", "repro", "--dry", "--force", *arguments, root=root)
    if not (names := re.findall("Running stage '(.+)':", printed)):
        raise SdrsicError(f"`dvc repro --dry --force` names no stage for these arguments. It printed:\n{printed}")
    return [name for name in names if name.partition("@")[0] not in BOOKKEEPING]


def _changed_inputs(changes: list[Any]) -> list[str]:
    """Name the changed inputs in a stage's entry of `dvc status`. A missing one may yet come back as it was."""
    names = [name for word, name in WORDS.items() if word in changes]
    for change in (change for change in changes if isinstance(change, dict)):
        for path, state in change.get("changed deps", {}).items():
            if isinstance(state, dict):  # the keys of a params file
                names += state
            elif state != "deleted":
                names.append(_as_users_know(Path(path)))
    return list(dict.fromkeys(names))


def _as_users_know(path: Path) -> str:
    if path.parent == SETTINGS:
        return f"models.{path.name.partition('.')[0]}"
    return "its code" if path.parent == CODE else path.as_posix()
