"""Training a run's decoder, or each member of its ensemble in turn."""

from collections.abc import Callable, Iterable
from pathlib import Path

from sdrsic.captioners.captioner import Captioner
from sdrsic.captioners.interface import CaptionerSettings, Decoder
from sdrsic.formats.dataset import read_vocabulary
from sdrsic.formats.workspace import TOKENS, Run
from sdrsic.sequence.fit import History
from sdrsic.training.task import CaptionTask
from sdrsic.training.train import checkpoints, load_task

Fit = Callable[[CaptionTask, int, str, Path], History]  # from a member's task, seed, label and checkpoint
Save = Callable[[Captioner, list[History]], None]


def train_members(
    run: Run,
    settings: CaptionerSettings,
    fit: Fit,
    save: Save,
    start: Captioner | None = None,
    objective: object = None,
    reads: Iterable[Path] = (),
) -> None:
    """Members begin from random weights, or from those of ``start``. ``objective`` and ``reads`` are for checkpoints.

    Seed s of an ensemble of M has the members that seeds sM to sM + M - 1 would train alone.
    """
    vocabulary = read_vocabulary(TOKENS / run.dataset / "vocabulary.json")
    alone = settings.model_copy(update={"members": 1})
    whole = start or load_task(run, alone, vocabulary).ensemble(settings)

    def train_member(place: int, member: Decoder, work: Path) -> History:
        seed = run.seed * settings.members + place
        task = load_task(run._replace(seed=seed), alone, vocabulary)
        if start:
            task.captioner.decoder.load_state_dict(member.state_dict())
        label = f"{run.name}, member {place + 1}/{settings.members}" if settings.members > 1 else run.name
        history = fit(task, seed, label, work / f"checkpoint-{place}.pt")
        member.load_state_dict(task.captioner.decoder.state_dict())
        return history

    with checkpoints(run, whole, objective, reads) as work:
        save(whole, [train_member(place, member, work) for place, member in enumerate(whole.members)])
