"""A preset sets the grid to one of the papers' experiments or to a recipe."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import PARAMS, read_yaml
from sdrsic.runtime.progress import say
from sdrsic.workspace.grid import DEMO_CORPUS, DEMO_DATASET, Grid
from sdrsic.workspace.links import PIPELINE
from sdrsic.workspace.params import dataset_block, edit_yaml, refill

CORPUS = "news"  # the name that `sdrsic download headlines` gives
REMOTE_SENSING = ("sydney", "ucm", "rsicd")
ENCODERS = (
    *("vgg16", "vgg19", "googlenet", "inception_v3"),
    *(f"resnet{depth}" for depth in (34, 50, 101, 152)),
    *(f"densenet{depth}" for depth in (121, 169, 201)),
)
ABLATIONS = [f"sdrsic_{name}" for name in ("cold", "fixed_alpha", "reference", "vocabulary", "logits")]


@dataclass(frozen=True)
class Preset:
    datasets: Sequence[str]
    models: dict[str, list[str]]
    encoders: Sequence[str] = ("resnet50",)
    seeds: list[int] = field(default_factory=lambda: [0])
    min_count: int = 1
    commas: bool = False
    recall: Sequence[str] = ()


PRESETS = {
    "encoders": Preset(REMOTE_SENSING, {"guided": ["sdrsic"]}, ENCODERS),
    "methods": Preset(
        REMOTE_SENSING,
        {"plain": ["nic"], "guided": ["sdrsic"], "retrieval": ["bow", "devise", "csmlf", "nearest"]},
        seeds=[0, 1, 2],
    ),
    "ablations": Preset(["ucm"], {"plain": ["nic"], "guided": ["sdrsic", *ABLATIONS]}),
    "topics": Preset(["flickr8k"], {"plain": ["nic", "glstm"], "topic": ["topic"]}, min_count=5),
    "best": Preset(["ucm", "rsicd"], {"plain": ["best"]}, ["siglip2"], recall=["best"]),
    "ready": Preset(["descriptions"], {"plain": ["ready"]}, ["siglip2_fast"], min_count=3, commas=True),
}


def apply_preset(root: Path, name: str, datasets: Sequence[str] = (), encoders: Sequence[str] = ()) -> Grid:
    """Rewrite the grid, and add the blocks that it needs. Existing blocks stay as they are, except a recipe's own."""
    if name not in PRESETS:
        raise SdrsicError(f"There is no preset {name!r}. Choose one of {', '.join(PRESETS)}.")
    preset, defaults = PRESETS[name], read_yaml(PIPELINE / PARAMS)
    datasets, encoders = list(datasets or preset.datasets), list(encoders or preset.encoders)
    read_yaml(root / PARAMS)  # for its errors
    with edit_yaml(root / PARAMS) as params:
        grid = params["grid"]
        corpora = [corpus for corpus in grid["corpora"] if corpus != DEMO_CORPUS]
        corpora = corpora or [DEMO_CORPUS if datasets == [DEMO_DATASET] else CORPUS]
        lists: dict[str, Sequence[object]] = {"datasets": datasets, "encoders": encoders, "seeds": preset.seeds}
        for key, names in (lists | {"corpora": corpora if "guided" in preset.models else []}).items():
            refill(grid[key], names)
        for family in Grid.of(defaults["grid"]).models.trained():
            refill(grid["models"].setdefault(family, []), preset.models.get(family, []))
        refill(grid["models"].setdefault("transfer", []), [])
        refill(params["demo"], [demo for demo in (DEMO_DATASET, DEMO_CORPUS) if demo in datasets + grid["corpora"]])
        for dataset in datasets:
            dataset_block(params, dataset)
        params["vocabulary"].update(min_count=preset.min_count, commas=preset.commas)
        refill(params.setdefault("recall", []), preset.recall)

        models = [model for names in preset.models.values() for model in names]
        for section, needed in (("encoders", encoders), ("models", models)):
            for absent in (other for other in needed if other not in params[section]):
                if absent not in defaults[section]:
                    raise SdrsicError(f"{PARAMS} has no {section}.{absent}. Known: {', '.join(params[section])}.")
                params[section][absent] = defaults[section][absent]
        checked = Grid.of(json.loads(json.dumps(grid)))  # as plain lists and dicts
        if name in models:  # `best` and `ready` are recipes, which improve from one release to the next
            _renew(params, "models", name, defaults["models"][name])
            for encoder in set(encoders) & set(preset.encoders):
                ours, theirs = params["encoders"][encoder], defaults["encoders"][encoder]
                if ours.get("weights") == theirs["weights"]:  # and so not the user's own local copy
                    _renew(params, "encoders", encoder, theirs)
        return checked


def _renew(params: Any, section: str, name: str, latest: dict[str, Any]) -> None:
    """Give a block this release's settings. If it had others, keep them under another name."""
    if (blocks := params[section])[name] != latest:
        spare = next(spare for number in count(1) if (spare := f"{name}_before_{number}") not in blocks)
        blocks[spare], blocks[name] = blocks[name], latest
        say(f"{section}.{name} now follows this release's recipe. Its earlier settings are kept as {section}.{spare}.")
