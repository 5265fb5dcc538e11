"""DVC fails silently when a stage uses code or params that it does not declare."""

import ast
import re
from functools import cache
from pathlib import Path

import grimp
import pytest

from sdrsic.runtime.fingerprints import MESSAGES, PLUMBING, Code
from sdrsic.runtime.params import read_yaml

ROOT = Path(__file__).parents[2]
CODE = Code(ROOT)
STAGES = {name: stage.get("do", stage) for name, stage in read_yaml(ROOT / "dvc.yaml")["stages"].items()}
STAGES = {name: stage for name, stage in STAGES.items() if not name.startswith("find_")}  # these write only marks
SCRIPTS = {name: stage["cmd"].split()[2] for name, stage in STAGES.items()}


@cache
def calls_and_imports(module):
    path = ROOT.joinpath(*module.split("."))
    tree = ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text())
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call | ast.ImportFrom)]


def test_each_stage_depends_on_its_own_fingerprint():
    for name in STAGES.keys() - {"code"}:
        declared = [dep for dep in STAGES[name]["deps"] if dep.startswith("data/code")]
        assert declared == [SCRIPTS[name].replace("stages.", "data/code/")], name


def test_a_fingerprint_covers_every_import_that_another_tool_finds():
    graph = grimp.build_graph("sdrsic", "stages", cache_dir=None, exclude_type_checking_imports=True)
    allowed = {"stages", "sdrsic.workspace.paths", "sdrsic.workspace.grid"}  # of the code that fingerprints leave out
    for script in set(SCRIPTS.values()):
        covered = set(CODE.imported_by(script))
        imported = {other for module in covered for other in graph.find_modules_directly_imported_by(module)}
        assert script in covered
        assert {name for name in imported - covered if not name.startswith("sdrsic.runtime.")} <= allowed, script


def test_training_imports_only_the_metrics_that_it_uses():
    costly = [script for script in SCRIPTS.values() if "train" in script or "extract" in script]
    metrics = {module for script in costly for module in CODE.imported_by(script) if ".metrics." in module}
    assert not {f"sdrsic.metrics.{name}" for name in ("bleu", "meteor", "semantic", "scorer", "names")} & metrics
    assert "sdrsic.metrics.cider" in metrics


@pytest.mark.parametrize("name", STAGES)
def test_stage_reads_the_params_it_declares(name):
    read = {
        ".".join(argument.value if isinstance(argument, ast.Constant) else argument.id for argument in call.args)
        for module in CODE.imported_by(SCRIPTS[name])
        for call in calls_and_imports(module)
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "param"
    }
    declared = [param.replace("${item}", "dataset") for param in STAGES[name].get("params", [])]
    assert read == {re.sub(r"\$\{item\.(\w+)}", r"\1", param) for param in declared}


def test_the_names_that_fingerprints_take_for_messages_stand_for_nothing_else():
    for module in {module for script in SCRIPTS.values() for module in CODE.imported_by(script)}:
        nodes = calls_and_imports(module)
        called = {getattr(node.func, "id", None) for node in nodes if isinstance(node, ast.Call)}
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith(PLUMBING)]
        assert called & set(MESSAGES) <= {alias.name for node in imports for alias in node.names}, module
