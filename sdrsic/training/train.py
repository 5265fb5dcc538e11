"""One run of the grid, from its cached inputs to its model folder and curves."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from sdrsic.captioners.base import BaseCaptioner
from sdrsic.captioners.captioner import Captioner
from sdrsic.captioners.interface import CaptionerSettings
from sdrsic.encoders.weights import EncoderSettings, require_origin
from sdrsic.formats.features import Features
from sdrsic.formats.vocabulary import Vocabulary
from sdrsic.formats.workspace import DATASETS, METRICS, MODEL_CODE, MODELS, TOKENS, Run, feature_file
from sdrsic.runtime.checkpoints import work_folder
from sdrsic.runtime.devices import go_on_alone, pick_device
from sdrsic.runtime.files import write_csv
from sdrsic.runtime.params import param
from sdrsic.sequence.fit import History, Task, fit
from sdrsic.training.task import CaptionTask

Guidance = dict[str, object] | None  # the settings of the task's objective, if it has any


def own_code(run: Run) -> bytes:
    """The file of the model's decoder if that is the user's own, and otherwise nothing."""
    return (MODEL_CODE / f"{run.model}.py").read_bytes()


def checked_features(run: Run) -> Path:
    encoder = run.encoder
    expected = EncoderSettings.parse(param("encoders", encoder), f"encoders.{encoder}").expects()
    path = feature_file(run.dataset, encoder)
    require_origin(Features(path, [], pick_device()), DATASETS / run.dataset / "images.csv", expected)
    return path


def load_task(
    run: Run, settings: CaptionerSettings, vocabulary: Vocabulary, topics: Sequence[Sequence[str]] = ()
) -> CaptionTask:
    features = checked_features(run)
    return CaptionTask.load(settings, vocabulary, TOKENS / run.dataset, features, run.seed, pick_device(), topics)


def checkpoints(
    run: Run, captioner: BaseCaptioner, objective: object = None, reads: Iterable[Path] = ()
) -> AbstractContextManager[Path]:
    """The run's work folder. ``objective`` and ``reads`` are any further settings and files of its task."""
    tokens = TOKENS / run.dataset
    inputs = [feature_file(run.dataset, run.encoder), tokens / "train.json", tokens / "val.json", *reads]
    decoding = (captioner.vocabulary.words, captioner.code) if isinstance(captioner, Captioner) else None
    return work_folder(f"train-{run.name}", (captioner.settings, decoding, objective), inputs)


def train(run: Run, captioner: Captioner, task: Task, work: Path, guidance: Guidance = None) -> None:
    save_run(run, captioner, [fit(task, captioner.settings, run.seed, run.name, work / "checkpoint.pt")], guidance)


def save_run(
    run: Run, captioner: BaseCaptioner, histories: list[History], guidance: Guidance = None, folder: Path = MODELS
) -> None:
    """``histories`` has one for each member."""
    go_on_alone()
    captioner.save(folder / run.name, run._asdict() | {"guidance": guidance, "epoch": kept_epochs(histories)})
    write_curves(METRICS / "curves" / f"{run.name}.csv", histories)


def kept_epochs(histories: list[History]) -> int | list[int]:
    return [history.best_epoch for history in histories] if len(histories) > 1 else histories[0].best_epoch


def write_curves(path: Path, histories: list[History]) -> None:
    numbered = [{"member": number} | row for number, history in enumerate(histories, 1) for row in history.rows]
    write_csv(path, numbered if len(histories) > 1 else histories[0].rows)
