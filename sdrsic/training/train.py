"""One run of the grid, from its cached inputs to its model folder and curves."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from sdrsic.captioners.captioner import Captioner
from sdrsic.captioners.interface import CaptionerSettings
from sdrsic.core.files import write_csv
from sdrsic.core.work import work_folder
from sdrsic.grid import Run
from sdrsic.paths import METRICS, MODELS, TOKENS, feature_file
from sdrsic.runtime import pick_device
from sdrsic.sequence.fit import Task, fit
from sdrsic.text.vocabulary import Vocabulary
from sdrsic.training.task import CaptionTask


def load_task(
    run: Run, settings: CaptionerSettings, vocabulary: Vocabulary, topics: Sequence[Sequence[str]] = ()
) -> CaptionTask:
    features = feature_file(run.dataset, run.encoder)
    return CaptionTask.load(settings, vocabulary, TOKENS / run.dataset, features, run.seed, pick_device(), topics)


def train(
    run: Run, captioner: Captioner, task: Task, guidance: dict[str, object] | None = None, reads: Iterable[Path] = ()
) -> None:
    """``guidance`` has the settings of the task's objective, if any, and ``reads`` the task's further files."""
    tokens = TOKENS / run.dataset
    inputs = [feature_file(run.dataset, run.encoder), tokens / "train.json", tokens / "val.json", *reads]
    with work_folder(f"train-{run.name}", (captioner.settings, captioner.vocabulary.words, guidance), inputs) as work:
        history = fit(task, captioner.settings, run.seed, run.name, work / "checkpoint.pt")
        captioner.save(MODELS / run.name, run._asdict() | {"guidance": guidance, "epoch": history.best_epoch})
        write_csv(METRICS / "curves" / f"{run.name}.csv", history.rows)
