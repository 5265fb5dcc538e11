"""These are the places where a workspace keeps its files. dvc.yaml names the same places.

Each path is relative to the workspace's folder. DVC runs the stages there, so they use the paths as they are. All other
code is given the folder as ``root``.
"""

from pathlib import Path

from sdrsic.runtime.files import WORK, sha256, write_json
from sdrsic.workspace.grid import Grid, Transfer

RAW = Path("data/raw")
DOWNLOADS = Path("data/downloads")
UNPACKED = Path("data/unpacked")
CODE = Path("data/code")
SETTINGS = Path("data/settings")
DATASETS = Path("data/datasets")
TOKENS = Path("data/tokens")
FEATURES = Path("data/features")
SUMMARIZERS = Path("data/summarizers")
SUMMARIES = Path("data/summaries")
TOPICS = Path("data/topics")
POOLS = Path("data/pools")
STARTS = Path("data/starts")
GATHERED = Path("data/gathered")
MODELS = Path("data/models")
TRAINED = Path("data/trained")
PREVIOUS = Path("data/previous")
PREDICTIONS = Path("data/predictions")
TOPIC_PREDICTIONS = Path("data/topic_predictions")
STATISTICS = Path("data/statistics")
THUMBNAILS = Path("data/thumbnails")
METRICS = Path("metrics")
CURVES = METRICS / "curves"
TRANSFERS = METRICS / "transfers"
REPORT = Path("report")

# Marks are in neither git nor DVC's cache, so the stages that leave them run once in every copy of a workspace.
CODE_MARK, FOUND_MARKS, UNPACKED_MARKS = WORK / "found-code", WORK / "found", WORK / "unpacked"


def image_folder(dataset: str, root: Path = Path()) -> Path:
    """Return the user's folder, or the folder of written-out images if the dataset embeds them in Parquet."""
    return root / (UNPACKED if (root / UNPACKED / dataset).is_dir() else RAW) / dataset


def feature_file(dataset: str, encoder: str) -> Path:
    return FEATURES / f"{dataset}-{encoder}.h5"


def pool_folder(dataset: str, encoder: str, model: str) -> Path:
    return POOLS / f"{dataset}-{encoder}-{model}"


def transfer_file(transfer: Transfer) -> Path:
    """Return the file that says how fit a transfer's two datasets are for its test."""
    return TRANSFERS / f"{transfer.name}.json"


def settings_file(model: str, part: str) -> Path:
    """Return the file of a model's ``training`` or ``search`` settings, which the `settings` stage writes apart."""
    return SETTINGS / f"{model}.{part}.json"


def report_inputs(grid: Grid) -> list[Path]:
    """Return the report's inputs that are in DVC's cache and not in git."""
    runs = grid.runs()
    return [
        *(DATASETS / dataset / name for dataset in grid.datasets for name in ("captions.json", "audit.json")),
        *(THUMBNAILS / f"{dataset}.json" for dataset in grid.datasets),
        *dict.fromkeys(SUMMARIES / f"{run.dataset}-{run.corpus}" for run in runs if run.corpus),
        *(STATISTICS / f"{run.name}.json" for run in runs),
    ]


def write_stamp(name: str, *files: Path) -> None:
    """Write the hashes of some of the report's inputs to a small file in git.

    DVC cannot list a matrix's outputs as dependencies, and a folder of them is incomplete after a partial pull. So the
    report depends on metrics/, where a stamp changes whenever one of its inputs does.
    """
    write_json(METRICS / "stamps" / f"{name}.json", {file.as_posix(): sha256(file) for file in files})
