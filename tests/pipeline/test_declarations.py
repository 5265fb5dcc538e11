"""DVC fails silently when a stage uses code or params that it does not declare."""

import ast
import re
from pathlib import Path

import grimp
import pytest

from sdrsic.runtime.fingerprints import FOLDERS, MESSAGES
from sdrsic.runtime.params import read_yaml

ROOT = Path(__file__).parents[2]
STAGES = {name: stage.get("do", stage) for name, stage in read_yaml(ROOT / "dvc.yaml")["stages"].items()}
STAGES = {name: stage for name, stage in STAGES.items() if not name.startswith("find_")}  # these write only marks


@pytest.fixture(scope="module")
def graph():
    """Without the public names of `sdrsic/__init__.py`, which a stage never calls."""
    graph = grimp.build_graph("sdrsic", "stages", cache_dir=None)
    for module in graph.find_modules_directly_imported_by("sdrsic"):
        graph.remove_import(importer="sdrsic", imported=module)
    return graph


def modules_of(graph, stage):
    """Those that can change what it writes."""
    module = stage["cmd"].split()[2]
    names = {module} | graph.find_upstream_modules(module)
    return {name for name in names if name != "stages" and not name.startswith("sdrsic.runtime")}


def tree(module):
    path = ROOT.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text())


def calls(module):
    return [node for node in ast.walk(tree(module)) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]


@pytest.mark.parametrize("name", sorted(STAGES.keys() - {"code"}))
def test_stage_depends_on_the_folders_it_imports_and_no_other(graph, name):
    expected = set()
    for package, part, *_ in (module.split(".") for module in modules_of(graph, STAGES[name])):
        folder = f"data/code/{part}" if part in FOLDERS else f"sdrsic/{part}"
        expected.add(f"stages/{part}.py" if package == "stages" else folder)
    assert {dep for dep in STAGES[name]["deps"] if dep.startswith(("data/code", "sdrsic", "stages"))} == expected


def test_every_fingerprint_follows_its_folder():
    assert {f"sdrsic/{folder}" for folder in FOLDERS} <= set(STAGES["code"]["deps"])


@pytest.mark.parametrize("name", STAGES)
def test_stage_reads_exactly_the_params_it_declares(graph, name):
    read = {
        ".".join(argument.value if isinstance(argument, ast.Constant) else argument.id for argument in call.args)
        for module in modules_of(graph, STAGES[name])
        for call in calls(module)
        if call.func.id == "param"
    }
    declared = [param.replace("${item}", "dataset") for param in STAGES[name].get("params", [])]
    assert read == {re.sub(r"\$\{item\.(\w+)}", r"\1", param) for param in declared}


def test_stages_scripts_hold_no_message_since_dvc_hashes_their_bytes():
    for module in {stage["cmd"].split()[2] for stage in STAGES.values()}:
        assert not [call.func.id for call in calls(module) if call.func.id in MESSAGES]


def test_the_names_that_fingerprints_take_for_messages_stand_for_nothing_else(graph):
    for module in (module for module in graph.modules if module.partition(".")[2].partition(".")[0] in FOLDERS):
        for node in ast.walk(tree(module)):
            if isinstance(node, ast.ImportFrom) and not node.module.startswith("sdrsic.runtime."):
                assert not {alias.asname or alias.name for alias in node.names} & set(MESSAGES)
            stored = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id
            assert (stored or getattr(node, "name", None) or getattr(node, "arg", None)) not in MESSAGES or (
                isinstance(node, ast.alias | ast.keyword)
            )
