"""This module runs a workspace's pipeline: all of it, or only what `sdrsic train` needs."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sdrsic.runtime.dvc import AFRESH, LOCK, clear_finished, forget_hashes, locked_stages, release_dead_claims, run_dvc
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import WORK, exclusive, write_text
from sdrsic.runtime.params import PARAMS, param
from sdrsic.runtime.progress import DEFERRED, EXTRACTING, FOLLOWED, SCORING, TRAINING, follow, say
from sdrsic.workspace.find import find_code, mark_data, not_here
from sdrsic.workspace.forecast import Pending, pending_after_upgrade, pending_stages
from sdrsic.workspace.grid import DEMO_CORPUS, DEMO_DATASET, Grid
from sdrsic.workspace.params import require_valid_params
from sdrsic.workspace.paths import METRICS, RAW, feature_file, report_inputs
from sdrsic.workspace.upgrade import is_outdated, upgrade

RAW_STAMP = WORK / "raw-stamp"
WITHOUT_RAW = {"--allow-missing", "--downstream", "--single-item", "-s", "--dry"}  # DVC may then need no raw data
# About what each step of the `best` recipe takes on two cores, in seconds for each image of the dataset.
EXTRACTING_COST, EPOCH_COST, SCORING_COST = 0.1, 0.001, 0.02
STEP_COST = 0.04  # seconds for one step of training


class DvcError(SdrsicError):
    """DVC has stopped, and has already printed why."""

    def __init__(self, status: int) -> None:
        super().__init__(f"The pipeline stopped with status {status}, for the reason that DVC has printed.")
        self.status = status


def reproduce(root: Path, arguments: Sequence[str], check_content: bool = False) -> None:
    """Run ``dvc repro`` with these arguments."""
    with _prepared(root, arguments, check_content) as grid:
        if "--pull" in arguments:
            _pull_report_inputs(root, grid)
        environment = {} if arguments else {DEFERRED: "1"}
        if not {"--force", "-f"}.isdisjoint(arguments):
            environment[AFRESH] = "1"
        if status := run_dvc(["repro", *arguments], root, environment):
            raise DvcError(status)
        clear_finished(root)


def dry_run(root: Path, arguments: Sequence[str], check_content: bool = False) -> list[Pending]:
    """Return the stages that ``reproduce`` would run with these arguments."""
    if is_outdated(root):
        return pending_after_upgrade(root, arguments)
    with _prepared(root, ["--dry", *arguments], check_content):
        return pending_stages(root, arguments)


def train_and_score(root: Path, images: int, check_content: bool = False) -> None:
    """Run the pipeline under one progress bar, and without the topics unless the grid has a topic model."""
    with _prepared(root, [], check_content) as grid:
        blocks = [param("models", model, root=root) for names in grid.models.trained().values() for model in names]
        training = sum(
            block.get("members", 1)
            * max(EPOCH_COST * block.get("epochs", 40), STEP_COST * block.get("min_steps", 0) / images)
            for block in blocks
        )
        costs = {EXTRACTING: EXTRACTING_COST, TRAINING: training, SCORING: SCORING_COST}
        with follow({step: images * cost for step, cost in costs.items()}) as show:
            if grid.models.topic:
                _run_followed(root, [], show)
            else:
                before = _stamps(root)
                _run_followed(root, [*(f"score_{family}" for family, names in grid.models if names), "stamp"], show)
                if _stamps(root) != before:
                    _remove_skipped_metrics(root)
                _run_followed(root, ["--single-item", "summary", "report"], show)
        clear_finished(root)


def _remove_skipped_metrics(root: Path) -> None:
    """Remove the metrics of the stages that `sdrsic train` skips, so that the report does not show them as current."""
    files = [file for name in ("by_topic*.json", "topics/*", "recall/*") for file in (root / METRICS).glob(name)]
    for file in files:
        file.unlink()
    if files:
        say("Removed the scores by topic and of recall, which were out of date. `sdrsic repro` makes them again.")


def _stamps(root: Path) -> dict[Path, bytes]:
    return {file: file.read_bytes() for file in (root / METRICS).glob("stamps/*")}


def _run_followed(root: Path, arguments: list[str], show: Callable[[str], None]) -> None:
    """Run DVC quietly, and raise a stage's error without DVC's remarks on it."""
    failure: list[str] = []

    def listen(line: str) -> None:
        (failure.append if failure or line.lower().startswith("error: ") else show)(line)

    if status := run_dvc(["repro", *arguments], root, {DEFERRED: "1", FOLLOWED: "1"}, listen):
        reason = "\n".join(failure).partition("\nERROR: ")[0].partition(": ")[2].strip()
        raise SdrsicError(reason or f"The pipeline stopped with status {status}. Run this again to go on.")


@contextmanager
def _prepared(root: Path, arguments: Sequence[str], check_content: bool) -> Iterator[Grid]:
    """Lock the workspace, bring it up to this release, and refuse now whatever would fail later."""
    Grid.read(root)  # so that nothing is written to a folder that is not a workspace
    busy = "Another `sdrsic repro` is running here. Wait for it, or use a clone."
    with exclusive(root / WORK / "locks" / "repro", busy):
        release_dead_claims(root)
        if "--dry" not in arguments:
            upgrade(root)
        require_valid_params(root)
        find_code(root)
        grid, missing = Grid.read(root), mark_data(root)
        if WITHOUT_RAW.isdisjoint(arguments):
            if missing:
                raise not_here(root, missing[0])
            if "--pull" not in arguments:
                _require_weights(root, grid)
        _notice_replaced_files(root, grid, check_content)
        yield grid


def _notice_replaced_files(root: Path, grid: Grid, always: bool) -> None:
    """Make DVC read the data again if any file has been written to since the last run.

    DVC trusts a file whose size and modification time are the same, but `cp -p` and `rsync` can keep both. No program
    can keep the time at which the file's inode last changed.
    """
    digest = hashlib.sha256()
    for name in sorted({*grid.datasets, *grid.corpora} - {DEMO_DATASET, DEMO_CORPUS}):
        files = (Path(folder, file) for folder, _, names in os.walk(root / RAW / name) for file in names)
        for file in sorted(filter(Path.exists, files)):
            status = file.stat()
            digest.update(ascii((file.name, status.st_ino, status.st_ctime_ns)).encode())
    stamp = root / RAW_STAMP
    if always or not stamp.is_file() or stamp.read_text(encoding="ascii") != digest.hexdigest():
        if (root / LOCK).exists():
            forget_hashes(root)
        write_text(stamp, digest.hexdigest())


def _require_weights(root: Path, grid: Grid) -> None:
    """Refuse missing weights now. They would otherwise be found only after the stages before extraction."""
    for name in grid.encoders:
        if all((root / feature_file(dataset, name)).exists() for dataset in grid.datasets):
            continue
        from sdrsic.encoders.weights import is_downloaded  # which imports torch

        block = param("encoders", name, root=root)
        for weights in (network["weights"] for network in (block, *block.get("join", []))):
            if not (root / Path(weights).expanduser()).exists() and not is_downloaded(weights):
                raise SdrsicError(f"{PARAMS}: encoders.{name}.weights is {weights!r}: there is no such file.")


def _pull_report_inputs(root: Path, grid: Grid) -> None:
    """Pull the report's inputs, which it cannot declare. DVC itself pulls only a stage's declared dependencies."""
    recorded = {out["path"] for stage in locked_stages(root).values() for out in stage.get("outs", [])}
    wanted = (path.as_posix() for path in report_inputs(grid) if not (root / path).exists())
    if absent := [path for path in wanted if path in recorded]:
        run_dvc(["pull", "--allow-missing", *absent], root)  # what the remote lacks is made, or named by the report
