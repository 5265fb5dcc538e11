"""Scratch folders for checkpoints.

DVC deletes a stage's outputs before it runs, and a persistent output would resume from a run with other settings.
So checkpoints go in an undeclared folder, named for everything that the run depends on.
"""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sdrsic.core.files import sha256

WORK = Path(".work")
CODE = Path(__file__).parents[1]


@contextmanager
def work_folder(stage: str, settings: object, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield the folder for this stage with these settings, inputs and code. It is removed once the block succeeds."""
    files = [*inputs, *sorted(CODE.rglob("*.py"))]
    digest = hashlib.sha256(repr((settings, [sha256(file) for file in files])).encode()).hexdigest()
    folder = WORK / stage / digest[:16]
    folder.mkdir(parents=True, exist_ok=True)
    yield folder
    shutil.rmtree(folder.parent)
