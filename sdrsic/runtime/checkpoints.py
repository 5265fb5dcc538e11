"""Scratch folders for checkpoints.

DVC deletes a stage's outputs before it runs, and a persistent output would resume from a run with other settings.
So checkpoints go in an undeclared folder, named for everything that the run depends on.
"""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sdrsic.runtime.files import sha256, write_text
from sdrsic.runtime.params import PARAMS, read_yaml

WORK = Path(".work")
CODE = Path(__file__).parents[1]
FINISHED = "finished"


@contextmanager
def work_folder(stage: str, settings: object, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield the folder for this stage with these settings, inputs and code.

    It outlasts the stage, since DVC may yet fail to record the outputs, as on a full disk, and then deletes them.
    """
    files = [*inputs, *sorted(CODE.rglob("*.py")), *sorted(Path("stages").glob("*.py"))]
    digest = hashlib.sha256(repr((settings, [sha256(file) for file in files])).encode()).hexdigest()
    folder = WORK / stage / digest[:16]
    (folder.parent / FINISHED).unlink(missing_ok=True)
    clear_finished()
    folder.mkdir(parents=True, exist_ok=True)
    yield folder
    (folder.parent / FINISHED).touch()


def clear_finished() -> None:
    """Remove the folders of stages that DVC has moved on from. Several ranks may do so at once."""
    for mark in list(WORK.glob(f"*/{FINISHED}")):
        shutil.rmtree(mark.parent, ignore_errors=True)


# No stage starts until all of params.yaml has been checked, so that a typo is not found an hour into a run.
#
# The check imports every settings class. It runs in a process of its own, so that a stage need not depend on all
# that code, and only when params.yaml has changed since it last passed.

PASSED = WORK / "checked-params"


def require_valid_params() -> None:
    read_yaml(PARAMS)
    digest = sha256(PARAMS)
    if PASSED.is_file() and PASSED.read_text(encoding="utf-8") == digest:
        return
    if subprocess.run([sys.executable, "-m", "sdrsic.workspace.check"], check=False).returncode:
        raise SystemExit(1)
    write_text(PASSED, digest)
