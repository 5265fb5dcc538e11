"""The training stages all check the features, and tell the library where a run's files are."""

from pathlib import Path

import torch

from sdrsic.encoders.weights import EncoderSettings, require_origin
from sdrsic.formats.features import Features
from sdrsic.runtime.files import read_json
from sdrsic.runtime.params import param
from sdrsic.training.run import Job
from sdrsic.workspace.grid import Run
from sdrsic.workspace.paths import CURVES, DATASETS, TOKENS, TRAINED, feature_file, settings_file


def checked_features(dataset: str, encoder: str) -> Path:
    """Return the feature file, after checking that this encoder made it from this dataset's images."""
    expected = EncoderSettings.parse(param("encoders", encoder), f"encoders.{encoder}").expects()
    path = feature_file(dataset, encoder)
    require_origin(Features(path, [], torch.device("cpu")), DATASETS / dataset / "images.csv", expected)
    return path


def job_of(run: Run, tokens: Path | None = None, features: Path | None = None) -> Job:
    """Return the job that trains a run, by default on its own dataset's tokens and features."""
    return Job(
        name=run.name,
        run=run._asdict(),
        settings=read_json(settings_file(run.model, "training")),
        tokens=tokens or TOKENS / run.dataset,
        features=features or checked_features(run.dataset, run.encoder),
        out=TRAINED / run.name,
        curves=CURVES / run.name,
    )
