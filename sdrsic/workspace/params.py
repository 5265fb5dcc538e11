"""Editing params.yaml without losing its comments or layout, and the presets that set its grid."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from sdrsic.formats.workspace import DEMO_CORPUS, DEMO_DATASET, Grid
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import write_text
from sdrsic.runtime.params import PARAMS, read_yaml
from sdrsic.workspace.links import PIPELINE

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
    "ready": Preset(["rsicd", "ucm"], {"pooled": ["ready"]}, ["siglip2_varied"], min_count=3),
}


@contextmanager
def edit_yaml(path: Path, start: Path | None = None) -> Iterator[Any]:
    """Yield the content of ``start``, or else of ``path``, and write it to ``path`` if the block succeeds."""
    yaml, text = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 200
    yaml.representer.add_representer(
        type(None), lambda dump, _: dump.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    content = yaml.load((start or path).read_bytes())
    yield content
    yaml.dump(content, text)
    write_text(path, text.getvalue())


def refill(items: list[Any], names: Iterable[Any]) -> None:
    """Change a list in place, which keeps its style and the comment beside it."""
    was_empty = not items
    del items[:]
    items.extend(names)
    if isinstance(items, CommentedSeq) and (was_empty or not items):
        items.fa.set_flow_style()  # ruamel takes `[]` for a block, and writes an empty block with a comment wrongly


def dataset_block(params: Any, name: str) -> CommentedMap:
    """``datasets.NAME`` of a params.yaml that is being edited, made if it is absent."""
    if params.get("datasets") is None:
        params["datasets"] = CommentedMap()
    if not isinstance(blocks := params["datasets"], CommentedMap):
        raise SdrsicError(f"{PARAMS}: datasets should have a block for each dataset, such as `{name}: {{}}`.")
    if blocks.get(name) is None:
        blocks[name] = CommentedMap()
        blocks.fa.set_block_style()
    return blocks[name]


def apply_preset(name: str, datasets: Sequence[str] = (), encoders: Sequence[str] = ()) -> Grid:
    """Rewrite the grid. Blocks that params.yaml has are kept as they are, and those that it lacks are added."""
    if name not in PRESETS:
        raise SdrsicError(f"There is no preset {name!r}. Choose one of {', '.join(PRESETS)}.")
    preset, defaults = PRESETS[name], read_yaml(PIPELINE / PARAMS)
    datasets, encoders = list(datasets or preset.datasets), list(encoders or preset.encoders)
    read_yaml(PARAMS)  # for its errors
    with edit_yaml(PARAMS) as params:
        grid = params["grid"]
        corpora = [corpus for corpus in grid["corpora"] if corpus != DEMO_CORPUS]
        corpora = corpora or [DEMO_CORPUS if datasets == [DEMO_DATASET] else CORPUS]
        lists: dict[str, Sequence[object]] = {"datasets": datasets, "encoders": encoders, "seeds": preset.seeds}
        for key, names in (lists | {"corpora": corpora if "guided" in preset.models else []}).items():
            refill(grid[key], names)
        for family in Grid.of(defaults["grid"]).models.trained():
            refill(grid["models"].setdefault(family, []), preset.models.get(family, []))
        refill(params["demo"], [demo for demo in (DEMO_DATASET, DEMO_CORPUS) if demo in datasets + grid["corpora"]])
        for dataset in datasets:
            dataset_block(params, dataset)
        params["vocabulary"]["min_count"] = preset.min_count
        refill(params.setdefault("recall", []), preset.recall)

        models = [model for names in preset.models.values() for model in names]
        for section, needed in (("encoders", encoders), ("models", models)):
            for absent in (other for other in needed if other not in params[section]):
                if absent not in defaults[section]:
                    raise SdrsicError(f"{PARAMS} has no {section}.{absent}. Known: {', '.join(params[section])}.")
                params[section][absent] = defaults[section][absent]
        return Grid.of(json.loads(json.dumps(grid)))  # as plain lists and dicts
