"""The grid of params.yaml: which models are trained, on what, and the name of each run."""

import re
from itertools import product
from typing import Annotated, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, Field

from sdrsic.core.params import Settings

DEMO_DATASET, DEMO_CORPUS = "demo", "demo_news"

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


class Families(Settings):
    """Models by what they need, since DVC cannot vary a stage's dependencies with a setting."""

    plain: Names
    guided: Names
    topic: Names = []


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
        plain, guided, topic = self.models.plain, self.models.guided, self.models.topic
        models = [*product(plain, [None]), *product(guided, self.corpora), *product(topic, [None])]
        return [
            Run(dataset, encoder, model, corpus, seed)
            for dataset, encoder, (model, corpus), seed in product(self.datasets, self.encoders, models, self.seeds)
        ]

    def label(self, run: Run) -> str:
        """The model's name in summaries, with its corpus unless that is the first: adding one renames nothing."""
        return f"{run.model}-{run.corpus}" if run.corpus in self.corpora[1:] else run.model
