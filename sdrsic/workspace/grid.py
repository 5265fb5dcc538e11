"""The grid of params.yaml lists the datasets, encoders, models and seeds whose combinations are the runs."""

import re
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, Field

from sdrsic.runtime.params import Settings, param

DEMO_DATASET, DEMO_CORPUS = "demo", "demo_news"
OUTSIDE = "outside"  # the family of outside predictions, and what stands for their encoder

T = TypeVar("T")


def check_name(name: str) -> str:
    """Refuse a name that is not safe as a folder's name and as part of a shell command."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
        raise ValueError("a name is a letter followed by up to 39 letters, digits, _ or -")
    return name


def _distinct(items: list[T]) -> list[T]:
    if len(set(items)) < len(items):
        raise ValueError("it should list nothing twice")
    return items


Names = Annotated[list[Annotated[str, AfterValidator(check_name)]], AfterValidator(_distinct)]


def _check_file(path: str) -> str:
    """Refuse a path that is not safe in a shell command, or that a clone would not have."""
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", path):
        raise ValueError("it should be a path within the workspace, of letters, digits, _, - and .")
    return path


class Outside(Settings):
    """This names a file of another system's predictions for one dataset."""

    dataset: str
    file: Annotated[str, AfterValidator(_check_file)]


class Transfer(Settings):
    """A transfer takes the ``model`` that was trained on the dataset ``train``, and scores it on ``test``."""

    model: str  # for a guided model, MODEL-CORPUS
    train: str
    test: str
    allow_seen: bool = False  # accept test images that the model has learnt from

    @property
    def label(self) -> str:
        """Return what the model is called among those of the dataset that it is tested on."""
        return f"{self.model}-from-{self.train}"

    @property
    def name(self) -> str:
        return f"{self.test}-{self.label}"


class Families(Settings):
    """Models are grouped by the inputs they need, since DVC cannot vary a stage's dependencies with a setting."""

    plain: Names
    guided: Names
    pooled: Names = []
    topic: Names = []
    retrieval: Names = []
    transfer: list[Transfer] = []
    outside: dict[Annotated[str, AfterValidator(check_name)], Outside] = {}

    def trained(self) -> dict[str, list[str]]:
        """Return the models of each family that trains."""
        return {family: names for family, names in self if family not in ("transfer", OUTSIDE)}


class Run(NamedTuple):
    dataset: str
    encoder: str
    model: str
    corpus: str | None
    seed: int

    @property
    def name(self) -> str:
        """Return the name of the run's folders and files, which is the ``${key}`` of its stages in dvc.yaml."""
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

    @classmethod
    def read(cls, root: Path) -> Self:
        """Return a workspace's grid. Before an upgrade it may list `tuned` models, which count as plain ones."""
        match values := param("grid", root=root):
            case {"models": {"plain": list(plain), "tuned": list(tuned), **others}}:
                values |= {"models": others | {"plain": plain + tuned}}
        return cls.of(values)

    def runs(self) -> list[Run]:
        """Return all the runs that are scored: the trained ones, their tests on other datasets, and outside ones."""
        transferred = [
            Run(transfer.test, encoder, transfer.label, None, seed)
            for transfer, encoder, seed in product(self.models.transfer, self.encoders, self.seeds)
        ]
        outside = [Run(row.dataset, OUTSIDE, name, None, 0) for name, row in self.models.outside.items()]
        return self.trained_runs() + transferred + outside

    def trained_runs(self) -> list[Run]:
        """Return the runs that have a model folder and curves of their own."""
        models = [
            pair
            for family, names in self.models.trained().items()
            for pair in product(names, self.corpora if family == "guided" else [None])
        ]
        return [
            Run(dataset, encoder, model, corpus, seed)
            for dataset, encoder, (model, corpus), seed in product(self.datasets, self.encoders, models, self.seeds)
        ]

    def transfer_of(self, run: Run) -> Transfer | None:
        """Return the transfer that a run belongs to, if it tests a model of another dataset."""
        return next((one for one in self.models.transfer if (one.test, one.label) == (run.dataset, run.model)), None)

    def label(self, run: Run) -> str:
        """Return the model's name in summaries. The first corpus is left out, so adding another renames nothing."""
        return f"{run.model}-{run.corpus}" if run.corpus in self.corpora[1:] else run.model
