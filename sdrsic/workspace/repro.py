"""Running a workspace's pipeline: all of it, or what `sdrsic train` needs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sdrsic.formats.workspace import METRICS, Grid, feature_file, report_inputs
from sdrsic.runtime.dvc import AFRESH, clear_finished, forget_hashes, locked_stages, release_dead_claims, run_dvc
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import WORK, exclusive
from sdrsic.runtime.params import PARAMS, param, require_valid_params
from sdrsic.runtime.progress import DEFERRED, EXTRACTING, FOLLOWED, SCORING, TRAINING, follow
from sdrsic.workspace.find import find_code, mark_data, not_here
from sdrsic.workspace.links import link_code
from sdrsic.workspace.upgrade import upgrade

WITHOUT_RAW = {"--allow-missing", "--downstream", "--single-item", "-s", "--dry"}  # DVC may then need no raw data
# About what each step of the `best` recipe takes on two cores, in seconds for each image of the dataset.
EXTRACTING_COST, EPOCH_COST, SCORING_COST = 0.1, 0.001, 0.02
STEP_COST = 0.04  # seconds for one step of training


def reproduce(arguments: Sequence[str], check_content: bool = False) -> int:
    """``dvc repro`` with these arguments, and its exit status."""
    with _ready(arguments, check_content) as grid:
        if "--pull" in arguments and "--dry" not in arguments:
            _pull_report_inputs(grid)
        environment = {} if arguments else {DEFERRED: "1"}
        if not {"--force", "-f"}.isdisjoint(arguments):
            environment[AFRESH] = "1"
        status = run_dvc(["repro", *arguments], environment=environment)
        if not status and "--dry" not in arguments:
            clear_finished()
        return status


def train_and_score(images: int, check_content: bool = False) -> None:
    """Run the pipeline under one progress, and without the topics unless the grid has a topic model."""
    with _ready([], check_content) as grid:
        blocks = [param("models", model) for names in grid.models.trained().values() for model in names]
        training = sum(
            block.get("members", 1)
            * max(EPOCH_COST * block.get("epochs", 40), STEP_COST * block.get("min_steps", 0) / images)
            for block in blocks
        )
        costs = {EXTRACTING: EXTRACTING_COST, TRAINING: training, SCORING: SCORING_COST}
        with follow({step: images * cost for step, cost in costs.items()}) as show:
            if grid.models.topic:
                _run_followed([], show)
            else:
                before = _stamps()
                _run_followed([*(f"score_{family}" for family, names in grid.models if names), "stamp"], show)
                if _stamps() != before:  # what an earlier run said of topics and recall may not hold
                    for file in (*METRICS.glob("by_topic*.json"), *METRICS.glob("topics/*"), *METRICS.glob("recall/*")):
                        file.unlink()
                _run_followed(["--single-item", "summary", "report"], show)
        clear_finished()


def _stamps() -> dict[Path, bytes]:
    return {file: file.read_bytes() for file in METRICS.glob("stamps/*")}


def _run_followed(arguments: list[str], show: Callable[[str], None]) -> None:
    """A stage's error becomes the exception, without DVC's remarks on it."""
    failure: list[str] = []

    def listen(line: str) -> None:
        (failure.append if failure or line.lower().startswith("error: ") else show)(line)

    if status := run_dvc(["repro", *arguments], environment={DEFERRED: "1", FOLLOWED: "1"}, listen=listen):
        reason = "\n".join(failure).partition("\nERROR: ")[0].partition(": ")[2].strip()
        raise SdrsicError(reason or f"The pipeline stopped with status {status}. Run this again to go on.")


@contextmanager
def _ready(arguments: Sequence[str], check_content: bool) -> Iterator[Grid]:
    """Hold the workspace, bring it up to this release, and refuse now whatever would fail later."""
    grid = Grid.of(param("grid"))
    with exclusive(WORK / "locks" / "repro", "Another `sdrsic repro` is running here. Wait for it, or use a clone."):
        release_dead_claims()
        link_code(Path())
        upgrade()
        require_valid_params()
        find_code()
        missing = mark_data(grid)
        if WITHOUT_RAW.isdisjoint(arguments):
            if missing:
                raise not_here(missing[0], grid)
            if "--pull" not in arguments:
                _require_weights(grid)
        if check_content:
            forget_hashes()
        yield grid


def _require_weights(grid: Grid) -> None:
    """A missing file would otherwise be found only after the stages before extraction."""
    for name in grid.encoders:
        if all(feature_file(dataset, name).exists() for dataset in grid.datasets):
            continue
        from sdrsic.encoders.weights import is_downloaded  # which imports torch

        block = param("encoders", name)
        for weights in (network["weights"] for network in (block, *block.get("join", []))):
            if not Path(weights).expanduser().exists() and not is_downloaded(weights):
                raise SdrsicError(f"{PARAMS}: encoders.{name}.weights is {weights!r}: there is no such file.")


def _pull_report_inputs(grid: Grid) -> None:
    """DVC pulls only a stage's declared dependencies, and the report cannot declare these."""
    recorded = {out["path"] for stage in locked_stages().values() for out in stage.get("outs", [])}
    if absent := [path.as_posix() for path in report_inputs(grid) if not path.exists() and path.as_posix() in recorded]:
        run_dvc(["pull", "--allow-missing", *absent])  # what is not in the remote is made, or named by the report
