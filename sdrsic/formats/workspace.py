"""A workspace: where it keeps things, and the grid of runs in its params.yaml. dvc.yaml names the same places."""

import json
import re
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, Field

from sdrsic.runtime.files import WORK, read_versioned, sha256, write_json
from sdrsic.runtime.params import Settings

FORMAT = 2  # `sdrsic_format` in dvc.yaml
SETTINGS_FORMAT = 1

DECODERS = Path("decoders")
RAW = Path("data/raw")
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
UNTUNED = Path("data/untuned")
PREDICTIONS = Path("data/predictions")
TOPIC_PREDICTIONS = Path("data/topic_predictions")
STATISTICS = Path("data/statistics")
THUMBNAILS = Path("data/thumbnails")
METRICS = Path("metrics")
REPORT = Path("report")

# Marks are in neither git nor DVC's cache, so the stages that leave them run once in every copy of a workspace.
CODE_MARK, FOUND_MARKS, UNPACKED_MARKS = WORK / "found-code", WORK / "found", WORK / "unpacked"
FOUND, NOTHING_UNPACKED = "found\n", "nothing to unpack\n"

DEMO_DATASET, DEMO_CORPUS = "demo", "demo_news"
OUTSIDE = "outside"  # the family of outside predictions, and what stands for their encoder

T = TypeVar("T")


def check_name(name: str) -> str:
    """Names become folders and parts of shell commands."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
        raise ValueError("a name is a letter followed by up to 39 letters, digits, _ or -")
    return name


def _distinct(items: list[T]) -> list[T]:
    if len(set(items)) < len(items):
        raise ValueError("it should list nothing twice")
    return items


Names = Annotated[list[Annotated[str, AfterValidator(check_name)]], AfterValidator(_distinct)]


def _check_file(path: str) -> str:
    """It becomes part of a shell command, and must be there in every clone."""
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", path):
        raise ValueError("it should be a path within the workspace, of letters, digits, _, - and .")
    return path


class Outside(Settings):
    """Another system's predictions."""

    dataset: str
    file: Annotated[str, AfterValidator(_check_file)]


class Families(Settings):
    """Models by what they need, since DVC cannot vary a stage's dependencies with a setting."""

    plain: Names
    guided: Names
    tuned: Names = []
    pooled: Names = []
    topic: Names = []
    retrieval: Names = []
    outside: dict[Annotated[str, AfterValidator(check_name)], Outside] = {}

    def trained(self) -> dict[str, list[str]]:
        return {family: names for family, names in self if family != OUTSIDE}


class Run(NamedTuple):
    dataset: str
    encoder: str
    model: str
    corpus: str | None
    seed: int

    @property
    def name(self) -> str:
        """The ``${key}`` of its stages in dvc.yaml, and so the name of its folders and files."""
        return "-".join(str(part) for part in self if part is not None)


class Grid(Settings):
    datasets: Annotated[Names, Field(min_length=1)]
    corpora: Names
    encoders: Annotated[Names, Field(min_length=1)]
    models: Families
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1), AfterValidator(_distinct)]

    @classmethod
    def of(cls, values: object) -> Self:
        return cls.parse(values, "grid")

    def runs(self) -> list[Run]:
        models = [
            pair
            for family, names in self.models.trained().items()
            for pair in product(names, self.corpora if family == "guided" else [None])
        ]
        trained = [
            Run(dataset, encoder, model, corpus, seed)
            for dataset, encoder, (model, corpus), seed in product(self.datasets, self.encoders, models, self.seeds)
        ]
        return trained + [Run(row.dataset, OUTSIDE, name, None, 0) for name, row in self.models.outside.items()]

    def label(self, run: Run) -> str:
        """The model's name in summaries, with its corpus unless that is the first: adding one renames nothing."""
        return f"{run.model}-{run.corpus}" if run.corpus in self.corpora[1:] else run.model


def image_folder(dataset: str) -> Path:
    """The user's folder, unless its images are embedded in Parquet and so were written out."""
    return UNPACKED / dataset if (UNPACKED / dataset).is_dir() else RAW / dataset


def feature_file(dataset: str, encoder: str) -> Path:
    return FEATURES / f"{dataset}-{encoder}.h5"


def pool_folder(dataset: str, encoder: str, model: str) -> Path:
    return POOLS / f"{dataset}-{encoder}-{model}"


def settings_file(model: str, part: str) -> Path:
    """Of a model's ``training`` or ``search`` settings, which the `settings` stage keeps apart."""
    return SETTINGS / f"{model}.{part}.json"


def settings_text(values: dict[str, Any]) -> str:
    return json.dumps({"format": SETTINGS_FORMAT, "settings": values}, indent=2, sort_keys=True) + "\n"


def read_settings(model: str, part: str) -> dict[str, Any]:
    return dict(read_versioned(settings_file(model, part), SETTINGS_FORMAT)["settings"])


def report_inputs(grid: Grid) -> list[Path]:
    """The report's inputs that are in DVC's cache and not in git, as dvc.yaml names them."""
    runs = grid.runs()
    return [
        *(DATASETS / dataset / name for dataset in grid.datasets for name in ("captions.json", "audit.json")),
        *(THUMBNAILS / f"{dataset}.json" for dataset in grid.datasets),
        *dict.fromkeys(SUMMARIES / f"{run.dataset}-{run.corpus}" for run in runs if run.corpus),
        *(STATISTICS / f"{run.name}.json" for run in runs),
    ]


def write_stamp(name: str, *files: Path) -> None:
    """Note in git the hashes of some of those inputs.

    DVC cannot list a matrix's outputs as dependencies, and a folder of them is incomplete after a partial pull. So the
    report depends on metrics/, where a stamp changes whenever one of its inputs does.
    """
    write_json(METRICS / "stamps" / f"{name}.json", {file.as_posix(): sha256(file) for file in files})
