"""Training a run's decoder, or each member of its ensemble in turn."""

from collections.abc import Callable, Iterable
from pathlib import Path

from sdrsic.captioners.captioner import Captioner
from sdrsic.captioners.interface import CaptionerSettings
from sdrsic.datasets.tables import read_vocabulary
from sdrsic.grid import Run
from sdrsic.paths import TOKENS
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
    vocabulary, alone = (
        read_vocabulary(TOKENS / run.dataset / "vocabulary.json"),
        settings.model_copy(update={"members": 1}),
    )
    seeds = range(run.seed * settings.members, (run.seed + 1) * settings.members)
    tasks = (load_task(run._replace(seed=seed), alone, vocabulary) for seed in seeds)
    task, histories = next(tasks), []
    whole = start or task.ensemble(settings)
    with checkpoints(run, whole, objective, reads) as work:
        for number, (member, seed) in enumerate(zip(whole.members, seeds, strict=True), 1):
            task = task if number == 1 else next(tasks)
            if start:
                task.captioner.decoder.load_state_dict(member.state_dict())
            label = run.name + f", member {number}/{len(seeds)}" * (len(seeds) > 1)
            histories.append(fit(task, seed, label, work / f"checkpoint-{number}.pt"))
            member.load_state_dict(task.captioner.decoder.state_dict())
        save(whole, histories)
