"""`sdrsic.train` trains a model on captioned images."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdrsic.api.arguments import Place, Scale, without_none
from sdrsic.api.models import load
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say

if TYPE_CHECKING:
    from sdrsic.inference.model import Model

FEW_IMAGES = 1000


def train(
    path: Place,
    *,
    start: Place | None = None,
    workspace: Place | None = None,
    encoder: str | None = None,
    check_content: bool = False,
    bands: Sequence[int] | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
    **reading: Any,
) -> "Model":
    """Train the recommended model on a folder of captioned images. Call it again to resume, or after the data changes.

    ``start`` is ``ready`` or a model folder, to start from. If ``path`` is a table that sdrsic wrote, the rows
    whose ``caption`` differs from their ``model_caption`` are corrections, and you are told which of them took.
    Otherwise a new model is compared with the one before it.

    The work is kept in ``workspace``, by default NAME-captioner after the folder. ``encoder`` names one in place of the
    recipe's. ``check_content`` reads every file again, as in ``Workspace.repro``. ``reading`` takes the other settings
    of a dataset, such as ``image_column`` or ``split``.
    """
    from sdrsic.data.dataset import DatasetSettings
    from sdrsic.metrics.scorer import Scorer
    from sdrsic.models.own import decoders_of
    from sdrsic.report.comparison import compare_captions
    from sdrsic.report.terminal import best_run
    from sdrsic.workspace.adding import add_source
    from sdrsic.workspace.corrections import CaptionTable
    from sdrsic.workspace.create import dataset_name, prepare_recipe
    from sdrsic.workspace.grid import Grid
    from sdrsic.workspace.paths import GATHERED, MODELS, feature_file
    from sdrsic.workspace.repro import train_and_score
    from sdrsic.workspace.retraining import Retraining, start_from

    imagery = without_none(bands=bands, scale=scale, nodata=nodata)
    settings = DatasetSettings.parse(without_none(**reading, imagery=imagery or None), "", Path("train()"))
    if not Path(path).exists():
        raise SdrsicError(f"{path} does not exist. Give the folder that holds the dataset.")
    if start and encoder:
        raise SdrsicError("--from keeps that model's encoder. Leave out --encoder.")
    data, flags = Path(path).resolve(), settings.model_dump(exclude_unset=True)
    table = CaptionTable.at(data, settings) if start or data.is_file() else None
    first = load(start, **imagery) if start else None
    source = data if data.is_dir() or table else data.parent
    name = dataset_name(source.with_suffix("") if source.is_file() else source)
    home = Path(workspace or f"{name}-captioner")
    prepare_recipe(home, source, encoder)
    if table:
        data = (home / GATHERED / name).resolve()
        flags = table.gather(data, first)

    if first:
        start_from(home, first, correcting=bool(table and table.corrections))
    added = add_source(home, name, data, corpus=False, flags=flags)
    say(f"Added {name}: {added.holds}.")
    retraining = Retraining(home)
    if added.size < FEW_IMAGES and not retraining.starts:
        say("With so few images, starting from the ready model gives better captions: add --from ready.")
    train_and_score(home, added.size, check_content)
    if not (run := best_run(Grid.read(home), home)):
        raise SdrsicError(f"The grid of {home} has no model to train. List one under grid.models.")
    with decoders_of(home):
        model = load(home / MODELS / run.name)
        if first and table and table.corrections:
            features = home / feature_file(run.dataset, run.encoder)
            say("\n".join(["", *table.outcome(first.captioner, model.captioner, features)]))
        elif both := retraining.old_and_new(run):
            say("\n".join(["", *compare_captions(*both, Scorer(["bleu4", "cider"])).lines()]))
    return model
