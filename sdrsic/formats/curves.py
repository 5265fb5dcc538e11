"""DVCLive writes a training's curves as each epoch ends, so that `dvc plots` can show them meanwhile.

Their folder has a file ``plots/metrics/NAME.tsv`` for each quantity, whose ``step`` is the epoch. In an ensemble, the
files are in a subfolder ``member_N`` for each member.
"""

import csv
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from sdrsic.runtime.devices import rank

MEMBER = "member_"

Row = dict[str, float]


class Recorder(Protocol):
    def __call__(self, row: Mapping[str, float], member: int = 0) -> None:
        """Add the next epoch to the curves of a member, which is counted from 0."""


def record_nothing(row: Mapping[str, float], member: int = 0) -> None:
    """Stand in for a recorder where no curves are wanted."""


def start_curves(folder: Path, members: int = 1) -> Recorder:
    """Start the curves afresh, and return the function that adds to them. Only the first rank writes anything.

    Epochs are numbered in the order of their recording, so the phases of a training make one curve.
    """
    if rank():
        return record_nothing
    from dvclive import Live  # type: ignore[attr-defined]  # it needs DVC, which the fit loop does without

    class Curves(Live):
        def sync(self) -> None:
            """Write no summary beside the curves. It would fill every diff, and turn off the stage's run cache."""

    os.environ["DVC_STUDIO_OFFLINE"] = "true"  # DVCLive would otherwise post to any DVC Studio that the user has set up
    shutil.rmtree(folder, ignore_errors=True)
    live, epochs = Curves(str(folder), save_dvc_exp=False, dvcyaml=None), Counter[int]()

    def record(row: Mapping[str, float], member: int = 0) -> None:
        epochs[member] += 1
        live.step = epochs[member]
        for name, value in row.items():
            if name != "epoch":
                live.log_metric(f"{MEMBER}{member + 1}/{name}" if members > 1 else name, value)
        live.next_step()  # this also tells DVC's editor extension to draw again

    return record


def read_curves(folder: Path) -> list[list[Row]]:
    """Return each member's rows, one for each epoch. The list is empty if the folder does not exist."""
    plots = folder / "plots" / "metrics"
    members = sorted(plots.glob(f"{MEMBER}*"), key=lambda path: int(path.name.removeprefix(MEMBER)))
    return [rows for member in members or [plots] if (rows := _read_member(member))]


def _read_member(folder: Path) -> list[Row]:
    """Join a member's files into rows. A model without a loss, such as `nearest`, has steps but no ``epoch``."""
    rows: dict[int, Row] = defaultdict(dict)
    for path in sorted(folder.glob("*.tsv")):
        with path.open(encoding="utf-8", newline="") as file:
            for point in csv.DictReader(file, delimiter="\t"):
                rows[int(point["step"])][path.stem] = float(point[path.stem])
    return [{"epoch": step, **row} if "loss" in row else row for step, row in sorted(rows.items())]
