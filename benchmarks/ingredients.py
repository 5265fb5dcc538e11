"""What a setting adds, and what it costs: one row of metrics/ingredients.csv for each that is given.

A row is `BASE` with some changes, such as "width: 512, members: 3". Beside a model's settings, they may name the
`encoder`, the `seed`, other datasets to `pool` with, and `described: true`, which trains only on the images that
data/descriptions has. It is scored on the `yardstick`, and paired with the row that it is set `--against`.
It takes one thread, and never reads the test split.
"""

import argparse
import contextlib
import hashlib
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import torch
from ruamel.yaml import YAML

from benchmarks.record import Row, merge, verified_commit
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.export import rarity_of
from sdrsic.decoding.heads.base import Head, Lesson
from sdrsic.decoding.heads.match import MatchHead
from sdrsic.decoding.heads.neighbours import Neighbours
from sdrsic.decoding.heads.tags import Tagger, tags_to_learn
from sdrsic.formats.dataset import Captions, read_captions, write_captions
from sdrsic.formats.features import Features
from sdrsic.formats.vocabulary import Vocabulary
from sdrsic.metrics.diagnostics import diagnose
from sdrsic.metrics.scorer import Scorer
from sdrsic.metrics.significance import bootstrap
from sdrsic.models import parse_model
from sdrsic.models.base import ModelSettings
from sdrsic.runtime.devices import keep_freed_memory
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import WORK, sha256
from sdrsic.runtime.fingerprints import Code
from sdrsic.topics.lda import Assignments, TopicModel
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.pooling import FEATURES, PooledDataset, write_pool
from sdrsic.training.topics import TopicTask
from sdrsic.training.warm_start import Start
from sdrsic.workspace.paths import METRICS, TOKENS, TOPICS, feature_file

INGREDIENTS, KEPT = METRICS / "ingredients.csv", WORK / "ingredients"
BASE: dict[str, Any] = {
    "encoder": "siglip2",
    "architecture": "attention",
    "width": 256,
    "epochs": 5,
    "learning_rate": 0.003,
    "anneal": True,
    "consensus": 64,
    "tags": 0,
}
DESCRIPTIONS = Path(__file__).parents[1] / "data/descriptions/descriptions.csv"
MIN_COUNT = 5  # rarer words are as good as never written, and would double the time
CPU = torch.device("cpu")

T = TypeVar("T")
Weights = dict[str, torch.Tensor]


def yardstick(train: Captions, val: Captions) -> tuple[Captions, Captions]:
    """Return the images to train on, and those to score on, which are annotated like RSICD's unseen ones.

    Those are the validation images, and every fourth training image, with four or more distinct captions. At most one
    of those may belong to another training image, and each counts once. Where even three such captions are rare in
    validation, that split serves as it is.
    """
    owners = Counter(text for texts in train.values() for text in set(texts))

    def fresh(images: Captions, distinct: int, own: int) -> list[str]:
        varied = {name: set(texts) for name, texts in images.items() if len(set(texts)) >= distinct}
        return [name for name, texts in varied.items() if sum(owners[text] > own for text in texts) <= 1]

    if len(fresh(val, 3, 0)) < len(val) / 4:
        return train, val
    names = fresh(val, 4, 0) + fresh(train, 4, 1)[::4]
    held = {name: list(dict.fromkeys(val.get(name) or train[name])) for name in names}
    return {name: texts for name, texts in train.items() if name not in held}, held


def kept(key: object, make: Callable[[], T]) -> tuple[T, float]:
    """Return what ``make`` gives and the seconds that it took, now or for an earlier row."""
    path = KEPT / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.pt"
    if not path.exists():
        start = time.process_time()
        torch.save((make(), time.process_time() - start), path)
    return torch.load(path, weights_only=True)


class Study:
    """One dataset's yardstick, in the workspace. ``pool`` names other datasets to train on too."""

    def __init__(self, dataset: str, encoder: str, pool: list[str], described: bool) -> None:
        self.dataset, self.features = dataset, feature_file(dataset, encoder)
        self.tokens = KEPT / "-".join([dataset, *pool, *["described"] * described])
        self.train, self.held = yardstick(*(read_captions(TOKENS / dataset / f"{n}.json") for n in ("train", "val")))
        if described:
            rows = pd.read_csv(DESCRIPTIONS).query("source == @dataset")
            names = {Path(file).name for file in rows["file"]}
            self.train = {name: texts for name, texts in self.train.items() if name in names}
        if pool:
            sources = {name: PooledDataset.of(TOKENS / name, feature_file(name, encoder)) for name in (dataset, *pool)}
            sources[dataset] = sources[dataset]._replace(train=self.train)
            write_pool(self.tokens, dataset, sources, self.held, MIN_COUNT)
            self.train, self.held = (read_captions(self.tokens / f"{split}.json") for split in ("train", "val"))
            self.features = self.tokens / FEATURES
        else:
            write_captions(self.tokens / "train.json", self.train)
            write_captions(self.tokens / "val.json", self.held)
        self.vocabulary = Vocabulary.from_texts(chain(*self.train.values()), MIN_COUNT)

    def weights(self, task: CaptionTask, lda: TopicModel | None, seed: int) -> Weights:
        settings, turn = task.captioner.settings, Turn(seed, self.dataset)
        if lda:
            known, every = Assignments.load(TOPICS / self.dataset), read_captions(TOKENS / self.dataset / "train.json")
            known.images = known.images[[name in self.train for name in every]]
            features = Features(task.features.path, list(self.held), CPU)
            fit(TopicTask.of(task, lda, known, self.train, self.held, features), settings, turn)
        else:
            fit(task, settings, turn)
        return task.captioner.network.state_dict()

    def captioner(self, settings: ModelSettings, features: Path, first: int) -> tuple[Captioner, float]:
        """Return a trained captioner, and the seconds that its training took."""
        further = {"members", "match", "neighbours", "tags", *settings.SEARCH}
        alone = type(settings).parse(settings.model_dump(exclude=further), "changes")
        lda = TopicModel.load(TOPICS / self.dataset) if settings.network_class().family == "topic" else None
        start = Start(name, CPU) if (name := getattr(settings, "start", "")) else None
        vocabulary, topics = start.grown(self.vocabulary) if start else self.vocabulary, lda.words if lda else ()
        tags = tags_to_learn(self.train, {}, start.captioner.tag_names if start else ()) if settings.tags else []
        load = partial(CaptionTask.load, alone, vocabulary, self.tokens, features, device=CPU, topics=topics)
        task, training = load(seed=first, tag_names=tags), 0.0
        one = task.captioner
        whole = Captioner(settings, one.vocabulary, one.encoder, one.width, CPU, topics, (), tags)
        whole.rarity = rarity_of(self.train, whole.vocabulary)

        def member_weights(seed: int) -> Weights:
            own = load(seed=seed, tag_names=tags)
            if start:
                start.give(own.captioner, seed)
            return self.weights(own, lda, seed)

        def head_weights(kind: type[Head]) -> Weights:
            torch.manual_seed(0)
            optimise = partial(fit, turn=Turn(0, f"{self.dataset}, {kind.name}"))
            head = kind.fit(Lesson(whole, None, task.views, self.train, task.val, {}, {}, optimise))
            return head.state_dict() if head else {}

        for seed, member in enumerate(whole.members, first):
            weights, seconds = kept(self.key(alone, features, seed), partial(member_weights, seed))
            member.load_state_dict(weights)
            training += seconds
        for kind in (Tagger, MatchHead, Neighbours):
            if count := getattr(settings, kind.name):  # each has the name of the setting that asks for it
                key = self.key(alone, features, (kind.name, count, settings.match * (kind is Neighbours)))
                weights, seconds = kept(key, partial(head_weights, kind))
                whole.heads.append(kind.untrained(whole).restore(weights))
                training += seconds
        whole.network.eval()
        return whole, training

    def key(self, settings: ModelSettings, features: Path, part: object) -> object:
        inputs = [sha256(file) for file in (features, *sorted(self.tokens.glob("*.json")))]
        return inputs, Code().fingerprint("sdrsic.training.run"), settings, part

    def measure(self, values: dict[str, Any]) -> tuple[list[str], Row]:
        """Return the captions of the yardstick's images, and their cost."""
        first, features = values.pop("seed", 0), self.features
        settings = parse_model(values, "changes")
        captioner, training = self.captioner(settings, features, first)
        held = Features(features, list(self.held), CPU, captioner.attends)
        captions, searching = kept(self.key(settings, features, first), lambda: list(captioner.caption_all(held)))
        return captions, {"train_minutes": round(training / 60, 1), "search_ms": round(1000 * searching / len(held), 1)}

    def row(self, captions: list[str], others: list[str]) -> Row:
        """Return the scores, and the gain in CIDEr over the other captions with the 95% interval."""
        with Scorer(["bleu4", "cider"]) as scorer:
            (scores, ours), (_, theirs) = (scorer.measure(c, list(self.held.values())) for c in (captions, others))
        found = bootstrap({"ours": [ours], "theirs": [theirs]}, ["cider"])
        gain = found["ours"]["cider"] - found["theirs"]["cider"]
        paired = {
            name: round(x, 1) for name, x in zip(("gain", "low", "high"), (gain.value, *gain.interval), strict=True)
        }
        return {"images": len(captions), **scores, **paired, **diagnose(captions, set(chain(*self.train.values())))}


def run(dataset: str, changes: str) -> tuple[Study, list[str], Row]:
    values = BASE | YAML(typ="safe").load(f"{{{changes}}}")
    study = Study(dataset, values.pop("encoder"), values.pop("pool", []), values.pop("described", False))
    return study, *study.measure(values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, help="with the dataset's tokens and the encoders' features")
    parser.add_argument("dataset")
    parser.add_argument("changes", nargs="+")
    parser.add_argument("--against", default="", help="the changes of the row to pair each with; by default, none")
    args = parser.parse_args()
    commit = verified_commit(Path(), "HEAD")
    torch.set_num_threads(1)
    keep_freed_memory()
    for changes in args.changes:
        with contextlib.chdir(args.workspace):
            (study, captions, cost), (_, others, _) = run(args.dataset, changes), run(args.dataset, args.against)
        row = (
            {"dataset": args.dataset, "changes": changes, "against": args.against} | study.row(captions, others) | cost
        )
        print(*row.values(), sep=" | ", flush=True)
        merge(INGREDIENTS, [row], commit, [*row, "commit"], ["dataset", "changes"])


if __name__ == "__main__":
    with exit_on_error():
        main()
