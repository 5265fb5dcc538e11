"""Scratch folders for checkpoints.

DVC deletes a stage's outputs before it runs, and a persistent output would resume from a run with other settings.
So checkpoints go in an undeclared folder, named for everything that the run depends on.
"""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sdrsic.runtime.files import WORK, sha256
from sdrsic.runtime.fingerprints import imported_fingerprints

FINISHED = "finished"


@contextmanager
def work_folder(stage: str, settings: object, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield the folder for this stage with these settings, inputs and code.

    It outlasts the stage, since DVC may yet fail to record the outputs, as on a full disk, and then deletes them.
    """
    digest = hashlib.sha256(ascii((settings, list(map(sha256, inputs)), imported_fingerprints())).encode()).hexdigest()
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
