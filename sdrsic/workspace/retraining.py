"""`sdrsic train` can start from an earlier model, and it compares the new model with the earlier one."""

import shutil
from pathlib import Path
from typing import Any

from sdrsic.encoders.weights import EncoderSettings
from sdrsic.formats.dataset import HELD_OUT, read_captions, read_image_list
from sdrsic.formats.model_folder import READY, WEIGHTS, model_folder
from sdrsic.formats.vocabulary import COMMA, without_commas
from sdrsic.imagery.pixels import ImagerySettings, read_imagery
from sdrsic.inference.model import Model, open_model
from sdrsic.models.base import Schedule
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import PARTIAL, read_json, sha256
from sdrsic.runtime.params import PARAMS, param
from sdrsic.runtime.progress import say
from sdrsic.training.warm_start import require_startable
from sdrsic.workspace.grid import Grid, Run
from sdrsic.workspace.params import edit_yaml, refill
from sdrsic.workspace.paths import DATASETS, MODELS, PREDICTIONS, PREVIOUS, STARTS, TOKENS, image_folder

WARM = {"epochs": 6, "min_steps": 150, "learning_rate": 0.002, "anneal": True}  # the schedule of a warm start
GENTLE = {"learning_rate": 0.001}  # for corrections, where the tags do most of the work
COMPARED = 300  # the most held-out images that the old model is asked to caption


def start_from(root: Path, model: Model, correcting: bool) -> None:
    """Set the workspace's recipe to go on from a model, with its encoder. Settings that do so already are kept.

    A decoder that follows tags goes on doing so when it is corrected. Other captions teach it which things their
    writers care to name, so it then writes from the image alone.
    """
    captioner = model.captioner
    require_startable(captioner, model.folder)
    start = READY.name if model.folder == READY else _kept(root, model.folder).as_posix()
    unsuited = {"details", "selection", "neighbours"}  # a few new images would be poor neighbours for all others
    own = captioner.settings.model_dump(exclude={*Schedule.model_fields, *unsuited}, exclude_defaults=True)
    with edit_yaml(root / PARAMS) as params:
        models = params["models"]
        wanted = {"start": start, "calibrate": not correcting, "architecture": own["architecture"]}
        if any(models["best"].get(name) != value for name, value in wanted.items()):  # `ready` changes with releases
            following = {"follow_tags": correcting} if captioner.follows_tags else {}
            schedule = WARM | (GENTLE if captioner.follows_tags and correcting else {})
            models["best"] = own | schedule | following | wanted
            refill(params["grid"]["encoders"], [_encoder_of(model, params["encoders"])])
            params["vocabulary"]["commas"] = COMMA in captioner.vocabulary.ids


def _kept(root: Path, folder: Path) -> Path:
    """Copy a model into the workspace, since this training may replace the original. Return the copy's path there."""
    copy = root / STARTS / sha256(folder / WEIGHTS)[:12]
    if not copy.exists():
        shutil.copytree(folder, copy.with_suffix(PARTIAL), dirs_exist_ok=True).rename(copy)
    return copy.relative_to(root)


def _encoder_of(model: Model, encoders: dict[str, Any]) -> str:
    """Write a block that gives just the model's features, under the name of the same network if it has one."""
    block = EncoderSettings.of(model.encoder.about, model.folder).model_dump(exclude_defaults=True)
    unhashed = {name: value for name, value in block.items() if name not in ("sha256", "resize", "image_size")}
    alike = (
        name for name, own in encoders.items() if {key: own[key] for key in own if key != "image_size"} == unhashed
    )
    name = next(alike, "start")
    encoders[name] = block
    return name


class Retraining:
    """This records the workspace's models before the pipeline runs, so that it can tell afterwards which are new."""

    def __init__(self, root: Path) -> None:
        self._root, grid = root, Grid.read(root)
        weights = {run: root / MODELS / run.name / WEIGHTS for run in grid.trained_runs()}
        self._before = {run: sha256(file) for run, file in weights.items() if file.is_file()}
        trained = [name for names in grid.models.trained().values() for name in names]
        starts = {name: start for name in trained if (start := param("models", name, root=root).get("start"))}
        self.starts = {name: root / one if (root / one).exists() else model_folder(one) for name, one in starts.items()}

    def old_and_new(self, run: Run) -> tuple[dict[str, list[list[str]]], list[list[str]]] | None:
        """Return both models' captions of some held-out images, and the references; or None without two models."""
        root = self._root
        if run in self._before:
            changed = self._before[run] != sha256(root / MODELS / run.name / WEIGHTS)
            old, title = root / PREVIOUS / run.name if changed else None, "the model before"
        else:
            old, title = self.starts.get(run.model), "the model that it started from"
        if not old:
            return None
        references, new = dict[str, list[str]](), dict[str, str]()
        for split in HELD_OUT:
            references |= read_captions(root / TOKENS / run.dataset / f"{split}.json")
            rows = read_json(root / PREDICTIONS / run.name / f"{split}.json")
            new |= {row["file_name"]: row["caption"] for row in rows}
        names, ingested = list(references)[:: -(-len(references) // COMPARED)], root / DATASETS / run.dataset
        paths, imagery = dict(read_image_list(ingested / "images.csv")), read_imagery(ingested / "imagery.json")
        reading = ImagerySettings(bands=imagery.bands, scale=imagery.scale, nodata=imagery.nodata)
        try:
            model = open_model(old, None, [], reading, {})
            written = model.caption_many(image_folder(run.dataset, root) / paths[name] for name in names)
        except SdrsicError as error:
            say(f"The new model is not compared with {title}: {error}")
            return None
        captions = list(map(without_commas, written))  # as the new model's predictions are stored
        return {title: [captions], "the new model": [[new[name] for name in names]]}, [references[n] for n in names]
