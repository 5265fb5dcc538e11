"""Every training stage calls ``train_run``, which turns one run's cached inputs into its weights and curves."""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.export import rarity_of
from sdrsic.decoding.heads import HEADS
from sdrsic.decoding.heads.base import Lesson
from sdrsic.decoding.heads.tags import tags_to_learn
from sdrsic.formats.curves import start_curves
from sdrsic.formats.dataset import read_by_image, read_captions, read_vocabulary
from sdrsic.formats.features import EncoderInfo, Features
from sdrsic.models import parse_model
from sdrsic.models.own import workspace_code
from sdrsic.runtime.devices import go_on_alone, stage_device
from sdrsic.runtime.dvc import work_folder
from sdrsic.runtime.progress import wording
from sdrsic.training.fit import History, Turn, fit
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.self_critical import SelfCriticalTask, TuningSettings, tune
from sdrsic.training.warm_start import Start


class Job(NamedTuple):
    """A job says what one training run reads, and where it writes."""

    name: str
    run: dict[str, Any]  # its dataset, encoder, model, corpus and seed
    settings: dict[str, Any]  # the `training` part of what `part_settings` returns
    tokens: Path  # the folder with train.json, val.json and vocabulary.json
    features: Path
    out: Path  # the folder for its weights
    curves: Path  # the folder for its curves


class Method:
    """A method says how a model is taught. This one uses the likelihood alone, and subclasses change what they need."""

    topics: Sequence[Sequence[str]] = ()

    def __init__(self, job: Job) -> None:
        self.job, self.block = job, f"models.{job.run['model']}"
        self.vocabulary = read_vocabulary(job.tokens / "vocabulary.json")
        self.reads: list[Path] = []  # any further inputs, which a checkpoint must match
        self.own_settings: dict[str, Any] = {}  # any further settings, which it must match too
        tuning = job.settings.get("tuning")
        self.tuning = None if tuning is None else TuningSettings.parse(tuning, f"{self.block}.tuning")

    def fit(self, task: CaptionTask, turn: Turn) -> History:
        return fit(task, task.captioner.settings, turn)

    def critic(self, task: CaptionTask, samples: int) -> SelfCriticalTask:
        """Return the task by which a fitted model is tuned."""
        return SelfCriticalTask(task, samples)

    def teach(self, task: CaptionTask, turn: Turn) -> History:
        """Fit, and then tune if the model's block says so. The tuning's epochs follow the others."""
        history = self.fit(task, turn)
        if self.tuning:
            return history.then(tune(self.tuning, self.critic(task, self.tuning.samples), turn))
        return history

    def describe(self, epoch: int | list[int]) -> dict[str, Any]:
        """Return what the model folder says of its training."""
        tuning = {"tuning": self.tuning.model_dump()} if self.tuning else {}
        return self.job.run | {"guidance": self.own_settings or None, "epoch": epoch} | tuning

    def finish(self, folder: Path) -> None:
        """Write any further outputs."""


def train_run(method: Method) -> None:
    """Train and save a model.

    The members of an ensemble take consecutive seeds. With four members, seed 1 trains them with the seeds 4 to 7.
    """
    job, device = method.job, stage_device()
    values, seed = job.settings["model"], job.run["seed"]
    name, code = method.block, workspace_code(values["architecture"])
    count = values.get("members", 1)
    alone = parse_model(values | {"members": 1} if count > 1 else values, name, code=code)
    start = Start(values["start"], device) if values.get("start") else None
    vocabulary = start.grown(method.vocabulary) if start else method.vocabulary
    tokens, features = job.tokens, job.features
    inputs = [features, tokens / "train.json", tokens / "val.json", tokens / "vocabulary.json", *method.reads]
    train, marks = read_captions(tokens / "train.json"), read_by_image(tokens / "train.json", "tags")
    tags = tags_to_learn(train, marks, start.captioner.tag_names if start else ()) if alone.tags else []

    with work_folder(f"train-{job.name}", (job.settings, method.own_settings), inputs) as work:
        members, epochs, record = [], [], start_curves(job.curves, count)
        for place in range(count):
            label = wording(f"{job.name}, member {place + 1}/{count}") if count > 1 else job.name
            turn = Turn(seed * count + place, label, work / f"checkpoint-{place}.pt", place, count + 1, record)
            task = CaptionTask.load(alone, vocabulary, tokens, features, turn.seed, device, method.topics, tags)
            if start:
                start.give(task.captioner, turn.seed)
            epochs.append(method.teach(task, turn).best_epoch)
            members.append(task.captioner)

        whole = members[0]
        if count > 1:
            settings = parse_model(values, name, code=code)
            whole = Captioner(settings, whole.vocabulary, whole.encoder, whole.width, device, method.topics, (), tags)
            for empty, member in zip(whole.members, members, strict=True):
                empty.load_state_dict(member.network.state_dict())
        whole.training = method.describe(epochs if count > 1 else epochs[0])
        whole.network.eval()
        whole.tile_metres = _tile_metres(whole.encoder) or (start.captioner.tile_metres if start else None)
        if start and not alone.calibrate:  # it was corrected on finished pictures, and reads imagery as before
            whole.encoder = whole.encoder | {"preprocessing": start.captioner.encoder["preprocessing"]}
        turn = Turn(seed, job.name, work / "head.pt", count, count + 1)
        fit_heads(whole, task.views, tokens, turn, start.captioner if start else None)
        go_on_alone()
        whole.save(job.out)
        method.finish(job.out)


def fit_heads(
    captioner: Captioner, views: list[Features], tokens: Path, turn: Turn, start: Captioner | None = None
) -> None:
    """Give a trained captioner each head that its settings and its data call for."""
    train, val = read_captions(tokens / "train.json"), read_captions(tokens / "val.json")
    marks = read_by_image(tokens / "train.json", "tags") | read_by_image(tokens / "val.json", "tags")
    weighed, judged = read_by_image(tokens / "train.json", "weights"), copy.copy(captioner)
    judged.rarity = rarity_of(train, captioner.vocabulary)  # which the model itself gets only when it is exported
    for kind in HEADS:
        torch.manual_seed(turn.seed)
        optimise = partial(fit, turn=turn.phase(kind.name))
        if head := kind.fit(Lesson(judged, start, views, train, val, marks, weighed, optimise)):
            captioner.heads.append(head.eval())


def _tile_metres(encoder: EncoderInfo) -> float | None:
    imagery = encoder["preprocessing"].get("imagery", {})
    return round(imagery["tile"] * imagery["resolution"], 1) if imagery.get("resolution") else None
