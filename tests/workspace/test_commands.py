import json
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from scripts.preflight import problem
from sdrsic import SdrsicError, Workspace, audit
from sdrsic.cli import app
from sdrsic.runtime.params import read_yaml
from sdrsic.workspace.params import edit_yaml
from sdrsic.workspace.upgrade import FORMAT, GIVEN, upgrade


@pytest.fixture(scope="module")
def new(sdrsic, tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("new")
    sdrsic("init", folder, env=warm | {"GIT_CONFIG_GLOBAL": "/dev/null"})
    return folder


@pytest.fixture
def workspace(new, tmp_path, warm, monkeypatch):
    """The working directory is elsewhere, so these tests also show that a `Workspace` knows its folder."""
    for name, value in warm.items():
        monkeypatch.setenv(name, value)
    return shutil.copytree(new, tmp_path / "my work", symlinks=True)


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, check=True).stdout


def test_init_commits_a_workspace_and_overwrites_nothing(workspace):
    assert git(workspace, "status", "--short") == ""
    assert {"dvc.yaml", "params.yaml", ".dvc/config"} <= set(git(workspace, "ls-files").split())
    assert (workspace / "stages").is_symlink()
    with pytest.raises(SdrsicError, match="not an empty folder"):
        Workspace.init(workspace)


def test_first_real_data_replaces_the_demo_and_needs_a_real_corpus(workspace, dataset, corpus):
    here = Workspace(workspace)
    assert here.add("one", dataset)["holds"].startswith("50 images (40 train, 5 val, 5 test)")
    with pytest.raises(SdrsicError, match="sdrsic add --corpus"):
        here.repro()
    assert not (workspace / "dvc.lock").exists()

    here.add("two", dataset / "dataset.json")
    here.add("one", dataset)
    here.add("news", corpus, corpus=True)
    params = read_yaml(workspace / "params.yaml")
    assert (params["grid"]["datasets"], params["grid"]["corpora"], params["demo"]) == (["one", "two"], ["news"], [])
    assert "# trained once per corpus" in (workspace / "params.yaml").read_text()
    assert (workspace / "data/raw/two").resolve() == dataset.resolve()


def test_refused_add_changes_nothing(workspace, dataset, corpus):
    mine = shutil.copytree(corpus, workspace / "data/raw/mine")
    for name, path, is_corpus, message in [
        ("$(x)", dataset, False, "cannot be used"),
        ("demo", dataset, False, "is taken"),
        ("x", "absent", False, "does not exist"),
        ("x", workspace.parent, False, "contains this workspace"),
        ("x", corpus, False, "holds no annotations"),
        ("x", dataset, True, "holds no headline corpus"),
        ("mine", dataset, False, "is not a link"),
    ]:
        with pytest.raises(SdrsicError, match=message):
            Workspace(workspace).add(name, path, corpus=is_corpus)
    assert git(workspace, "status", "--short") == ""
    assert list((workspace / "data/raw").iterdir()) == [mine]
    assert len(list(mine.iterdir())) == 4


def test_pipeline_from_a_later_release_is_refused(workspace):
    path = workspace / "dvc.yaml"
    path.write_text(path.read_text().replace(f"sdrsic_format: {FORMAT}", f"sdrsic_format: {FORMAT + 1}"))
    with pytest.raises(SdrsicError, match="Upgrade sdrsic"):
        Workspace(workspace).repro()


def test_an_upgrade_brings_the_new_pipeline_and_keeps_the_users_edits(workspace):
    ours, given = workspace / "dvc.yaml", workspace / GIVEN
    latest, expected = ours.read_text(), read_yaml(ours)
    older = latest.replace("-m stages.extract", "-m stages.old").replace("data/code/train_plain", "stages/old.py")
    given.write_text(older)
    ours.write_text(older.replace("-m stages.old", "-m stages.clash"))
    with pytest.raises(SdrsicError, match=r"clash with this release's pipeline, under stages\.extract\.cmd"):
        upgrade(workspace)
    assert "stages.clash" in ours.read_text()

    ours.write_text(older.replace("stages/old.py", "stages/old.py, mine.txt") + "  mine:\n    cmd: echo\nplots: [a]\n")
    upgrade(workspace)
    expected["stages"]["train_plain"]["deps"].append("mine.txt")
    assert read_yaml(ours) == expected | {"stages": expected["stages"] | {"mine": {"cmd": "echo"}}, "plots": ["a"]}
    assert given.read_text() == latest and "# The report" in ours.read_text()


def test_an_upgrade_adds_the_params_that_new_stages_need_and_trains_no_new_model(workspace):
    latest = read_yaml(workspace / "params.yaml")
    with edit_yaml(workspace / "params.yaml") as params:
        del params["topics"], params["grid"]["models"]["topic"], params["models"]["topic"]
        params["models"]["nic"]["beam"] = latest["models"]["nic"]["beam"] = 2
    for path in (workspace / "dvc.yaml", workspace / GIVEN):
        path.write_text(path.read_text().replace("data/code/topics", "stages/old.py"))
    upgrade(workspace)
    latest["grid"]["models"]["topic"] = []
    assert read_yaml(workspace / "params.yaml") == latest


def test_a_tuned_model_takes_its_block_and_those_built_on_it_do_not(workspace, capsys):
    path = workspace / "params.yaml"
    text = (
        path.read_text()
        .replace("  nic:\n", "  nic: &nic\n")
        .replace("  glstm:", "  wide: {<<: *nic, width: 9}\n  glstm:")
    )
    tuning = "tuning: {nic: {epochs: 2}, glstm: {samples: 3}}\n"
    path.write_text(text.replace("plain: [nic]", "plain: [wide]\n    tuned: [nic]") + tuning)
    before = read_yaml(path)["models"]
    assert Workspace(workspace).grid["models"]["plain"] == ["wide", "nic"]
    upgrade(workspace)
    after = read_yaml(path)
    assert after["models"] == before | {"nic": before["nic"] | {"tuning": {"epochs": 2}}}
    assert after["grid"]["models"]["plain"] == ["wide", "nic"] and "tuned" not in after["grid"]["models"]
    assert "tuning" not in after and "add `tuning: {'samples': 3}` to models.glstm" in capsys.readouterr().err


def test_audit_returns_what_its_command_prints(dataset):
    printed = CliRunner().invoke(app, ["audit", str(dataset), "--json", "--split=new"], catch_exceptions=False).stdout
    assert audit(dataset, split="new") == json.loads(printed) != audit(dataset)


def test_missing_weights_are_refused_before_any_stage(sdrsic, workspace):
    path = workspace / "params.yaml"
    path.write_text(path.read_text().replace("timm/resnet50.a1_in1k", "weights/gone.pth"))
    assert "encoders.resnet50.weights is 'weights/gone.pth'" in sdrsic("repro", cwd=workspace, status=1).stderr


def test_the_command_starts_without_heavy_packages():
    code = "import sys, sdrsic.cli; print({'torch', 'numpy', 'dvc', 'spacy', 'pydantic', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_run_with_nothing_to_do_and_the_stages_that_need_no_network_import_no_torch():
    modules = "sdrsic.workspace.repro, sdrsic.workspace.adding, sdrsic.report.terminal, stages.ingest, stages.score"
    code = f"import sys, {modules}, stages.report, stages.code; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_installing_needs_a_supported_python_and_disk():
    assert "this is 3.9" in problem((3, 9), 100, False)
    assert "2.0 GB is free" in problem((3, 11), 2, False)
    assert problem((3, 11), 2, True) == problem((3, 12), 100, False) == ""
