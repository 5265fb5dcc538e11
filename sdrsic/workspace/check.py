"""This module finds what is wrong with params.yaml before any work starts."""

from collections import Counter
from itertools import chain, product
from pathlib import Path
from typing import Any, Literal

import psutil
import torch
from rich.filesize import decimal
from torch import nn
from torch.overrides import TorchFunctionMode

from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.tokenizer import VocabularySettings
from sdrsic.decoding.summarizer import SummarizerSettings
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.metrics.scorer import check_metrics
from sdrsic.models import MODELS, parse_model
from sdrsic.models.base import DecoderSettings, ModelSettings, Sizes
from sdrsic.models.own import workspace_code
from sdrsic.runtime.errors import SdrsicError, exit_on_error
from sdrsic.runtime.params import DECODERS, PARAMS, Settings, read_yaml
from sdrsic.topics.lda import LdaSettings
from sdrsic.training.guidance import GuidanceSettings
from sdrsic.training.self_critical import TuningSettings
from sdrsic.workspace.grid import DEMO_CORPUS, DEMO_DATASET, Grid, Names
from sdrsic.workspace.upgrade import is_outdated

COPIES = 5  # of the weights in training: with their gradients, Adam's two moments and the best epoch's
SMALLEST_DATA = Sizes(features=1, words=5, topics=1, cell_width=1)


class Params(Settings):
    grid: Grid
    demo: list[Literal["demo", "demo_news"]]
    datasets: dict[str, Any] = {}
    vocabulary: VocabularySettings
    encoders: dict[str, Any]
    summarizer: SummarizerSettings
    topics: LdaSettings
    models: dict[str, dict[str, Any]]
    metrics: Any
    recall: Names = []
    user: Any = None  # free for stages of the user's own


def check_params(values: dict[str, Any]) -> None:
    params = Params.parse(values, "")
    for name, block in params.datasets.items():
        DatasetSettings.parse(block, f"datasets.{name}")
    encoders = {name: EncoderSettings.parse(block, f"encoders.{name}") for name, block in params.encoders.items()}
    attending = set()
    for name, block in params.models.items():
        architecture = block.get("architecture")
        if (code := workspace_code(architecture)) and architecture in MODELS:
            raise SdrsicError(f"{DECODERS}/{architecture}.py has the name of a built-in architecture. Rename it.")
        own = {key: value for key, value in block.items() if key not in ("guidance", "tuning")}
        settings = parse_model(own, f"models.{name}", code=code)
        if settings.network_class().attends:
            attending.add(name)
        if not code and name in chain(*params.grid.models.trained().values()):
            _require_memory(name, settings)
        if "guidance" in block:
            GuidanceSettings.parse(block["guidance"], f"models.{name}.guidance")
        if "tuning" in block:
            TuningSettings.parse(block["tuning"], f"models.{name}.tuning")
    if (
        problem := _grid_problem(params)
        or _transfer_problem(params.grid)
        or _attention_problem(params, attending)
        or _demo_problem(params)
        or _dataset_problem(params)
    ):
        raise SdrsicError(f"{PARAMS}: {problem}")
    check_metrics(params.metrics, encoders[params.grid.encoders[0]].origin())


def _require_memory(name: str, settings: ModelSettings) -> None:
    """Count a decoder's weights without making them. Its data can only add to them."""
    if not isinstance(settings, DecoderSettings):
        return
    try:
        with torch.device("meta"), _Uninitialised():
            network = settings.network_class()(settings, SMALLEST_DATA)
        needed = (COPIES + settings.members - 1) * sum(weights.nbytes for weights in network.parameters())
    except (RuntimeError, TypeError):  # a size that 64 bits cannot count
        needed = 1 << 63
    if needed > (memory := psutil.virtual_memory().total):
        raise SdrsicError(
            f"{PARAMS}: models.{name} needs over {decimal(needed)} of memory to train, and this machine has "
            f"{decimal(memory)}. Lower its `width`, which is {settings.width:,}."
        )


class _Uninitialised(TorchFunctionMode):
    """This mode leaves a new layer's weights unset, since drawing them on the meta device imports torch's compiler."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return kwargs["tensor"] if function is nn.init.normal_ else function(*args, **kwargs or {})


def _grid_problem(params: Params) -> str | None:
    grid, families = params.grid, params.grid.models
    trained = families.trained()
    for section, names in (("encoders", grid.encoders), ("models", list(chain(*trained.values())))):
        defined = getattr(params, section)
        if unknown := [name for name in names if name not in defined]:
            return f"grid.{section} lists {unknown[0]}, but `{section}` defines only {', '.join(defined)}."
    for family, names in trained.items():
        if problem := next(filter(None, (_family_problem(name, params.models[name], family) for name in names)), None):
            return problem
    if unfit := [name for name in params.recall if name in families.guided or name not in chain(*trained.values())]:
        return f"recall lists {unfit[0]}, which is not among the grid's models without guidance. Remove it there."
    for name, row in families.outside.items():
        if row.dataset not in grid.datasets:
            return f"grid.models.outside.{name} is for {row.dataset}, which grid.datasets does not list."
    if families.guided and not grid.corpora:
        return f"{families.guided[0]} needs a headline corpus. Add one with `sdrsic add --corpus NAME PATH`."
    if both := set(grid.datasets) & set(grid.corpora):
        return f"the grid lists {min(both)} as both a dataset and a corpus. Rename one of them."
    if not grid.runs():
        return "grid.models lists no model. Name at least one."
    name, count = Counter(run.name for run in grid.runs()).most_common(1)[0]
    return f"the grid has two runs called {name}. Rename one of their parts." if count > 1 else None


def _family_problem(name: str, block: dict[str, Any], listed: str) -> str | None:
    family = MODELS[block["architecture"]].family if block["architecture"] in MODELS else "plain"
    if family != "plain":
        reason = "takes topics" if family == "topic" else "retrieves captions"
        if "guidance" in block:
            return f"models.{name} {reason}, and cannot have a `guidance` block as well. Remove it."
    elif "guidance" in block:
        family, reason = "guided", "has a `guidance` block"
    else:
        reason = "has no `guidance` block and takes no topics"
    if "tuning" in block and family == "retrieval":
        return f"models.{name} {reason}. Remove its `tuning` block."
    if block.get("start") and family == "topic":
        return f"models.{name} {reason}, and cannot `start` from another model. Remove that setting."
    fits = family == listed or (family == "plain" and listed == "pooled")
    return None if fits else f"models.{name} {reason}, so list it under grid.models.{family}, not {listed}."


def _transfer_problem(grid: Grid) -> str | None:
    models = {f"{run.model}-{run.corpus}" if run.corpus else run.model: run.model for run in grid.trained_runs()}
    for transfer in grid.models.transfer:
        where = f"grid.models.transfer tests {transfer.model} from {transfer.train} on {transfer.test}"
        if unlisted := [name for name in (transfer.train, transfer.test) if name not in grid.datasets]:
            return f"{where}, but grid.datasets does not list {unlisted[0]}. Add it with `sdrsic add`."
        if transfer.train == transfer.test:
            return f"{where}, which is the same dataset. Every model is tested on its own dataset anyway."
        if transfer.model not in models:
            return f"{where}, but the grid trains only {', '.join(models)}. Name one of those."
        if models[transfer.model] in grid.models.pooled:
            return f"{where}, but a pooled model learns from every dataset. Name a model of another family."
    return None


def _attention_problem(params: Params, attending: set[str]) -> str | None:
    for model, encoder in product(chain(*params.grid.models.trained().values()), params.grid.encoders):
        if model in attending and not params.encoders[encoder].get("grid"):
            return (
                f"models.{model} attends over a grid of features, and encoders.{encoder} caches none. "
                "Add `grid: 7` to that block, or list dinov2_small_grid in its place."
            )
    return None


def _dataset_problem(params: Params) -> str | None:
    if lacking := [name for name in params.grid.datasets if name not in params.datasets]:
        return f"datasets.{lacking[0]} is missing. Run `sdrsic repro`, or add `{lacking[0]}: {{}}` under `datasets`."
    return None


def _demo_problem(params: Params) -> str | None:
    grid = params.grid
    real = [name for name in grid.datasets if name != DEMO_DATASET]
    if real and DEMO_CORPUS in grid.corpora:
        return (
            f"the demo corpus is generated text and cannot teach a summarizer for {real[0]}. Add a real one:\n"
            "  sdrsic add --corpus news PATH/TO/HEADLINES\n"
            "Or, to train without summaries, set grid.corpora and grid.models.guided to []."
        )
    for name in (DEMO_DATASET, DEMO_CORPUS):
        if name in grid.datasets + grid.corpora and name not in params.demo:
            return f"the grid uses {name}, which is generated only if `demo` lists it. Add it there."
    return None


if __name__ == "__main__":
    with exit_on_error():
        if is_outdated(Path()):
            raise SdrsicError("This workspace is from an earlier release. Run `sdrsic repro`, which upgrades it.")
        check_params(read_yaml(PARAMS))
