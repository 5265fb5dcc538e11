"""DVC fails silently when a stage uses code or params that it does not declare."""

import ast
import re
from pathlib import Path

import grimp
import pytest

from sdrsic.captioners.interface import ARCHITECTURES, RETRIEVERS, WITH_TOPICS
from sdrsic.core.params import read_yaml
from sdrsic.datasets.layouts import LAYOUTS

ROOT = Path(__file__).parents[2]
STAGES = {name: stage.get("do", stage) for name, stage in read_yaml(ROOT / "dvc.yaml")["stages"].items()}
STAGES = {name: stage for name, stage in STAGES.items() if not name.startswith("find_")}  # these write only marks
CANNOT_CHANGE_OUTPUTS = {"sdrsic.gate", "sdrsic.launch", "sdrsic.paths", "sdrsic.runtime", "stages"}
DECODERS = ["own", *(name for name in ARCHITECTURES if name not in WITH_TOPICS)]
BY_NAME = {"plain": DECODERS, "guided": DECODERS, "tuned": DECODERS, "topic": WITH_TOPICS}
BY_NAME["retrieval"] = [f"retrieval.{name}" for name in ("captioner", *RETRIEVERS)]


@pytest.fixture(scope="module")
def graph():
    graph = grimp.build_graph("sdrsic", "stages", cache_dir=None)
    for name in LAYOUTS:
        graph.add_import(importer="sdrsic.datasets.layouts", imported=f"sdrsic.datasets.layouts.{name}")
    return graph


def code_of(graph, stage):
    module = stage["cmd"].split()[2]
    names = {module} | graph.find_upstream_modules(module)
    if "sdrsic.captioners.interface" in names:  # it imports by name, and a family loads only its own decoders
        family = stage["matrix"]["model"].removeprefix("${grid.models.").removesuffix("}")
        for decoder in (f"sdrsic.captioners.{name}" for name in BY_NAME[family]):
            names |= {decoder} | graph.find_upstream_modules(decoder)
    names -= CANNOT_CHANGE_OUTPUTS
    folders = [Path(*name.split(".")) for name in names]
    return [path / "__init__.py" if (ROOT / path).is_dir() else path.with_suffix(".py") for path in folders]


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_stage_depends_on_the_code_it_imports_and_no_other(graph, stage):
    files, declared = code_of(graph, stage), [dep for dep in stage["deps"] if dep.startswith(("sdrsic", "stages"))]
    assert [file for file in files if not any(file.is_relative_to(dep) for dep in declared)] == []
    assert [dep for dep in declared if not any(file.is_relative_to(dep) for file in files)] == []


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_stage_reads_exactly_the_params_it_declares(graph, stage):
    read = {
        ".".join(argument.value if isinstance(argument, ast.Constant) else argument.id for argument in node.args)
        for file in code_of(graph, stage)
        for node in ast.walk(ast.parse((ROOT / file).read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "param"
    }
    declared = [name.replace("${item}", "dataset") for name in stage.get("params", [])]
    assert read == {re.sub(r"\$\{item\.(\w+)}", r"\1", name) for name in declared}
