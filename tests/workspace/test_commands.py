import shutil
import subprocess
import sys

import pytest

from scripts.preflight import problem
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import read_yaml
from sdrsic.workspace.params import edit_yaml
from sdrsic.workspace.upgrade import GIVEN, upgrade


@pytest.fixture
def workspace(sdrsic, tmp_path):
    sdrsic("init", tmp_path / "my work", env={"GIT_CONFIG_GLOBAL": "/dev/null"})
    return tmp_path / "my work"


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, check=True).stdout


def test_init_commits_a_workspace_and_overwrites_nothing(sdrsic, workspace):
    assert git(workspace, "status", "--short") == ""
    assert {"dvc.yaml", "params.yaml", ".dvc/config"} <= set(git(workspace, "ls-files").split())
    assert (workspace / "stages").is_symlink()
    assert "not an empty folder" in sdrsic("init", workspace, status=1).stderr


def test_first_real_data_replaces_the_demo_and_needs_a_real_corpus(sdrsic, workspace, dataset, corpus):
    assert "50 images (40 train, 5 val, 5 test)" in sdrsic("add", "one", dataset, cwd=workspace).stdout
    assert "sdrsic add --corpus" in sdrsic("repro", cwd=workspace, status=1).stderr
    assert not (workspace / "dvc.lock").exists()

    for arguments in (["two", dataset / "dataset.json"], ["one", dataset], ["--corpus", "news", corpus]):
        sdrsic("add", *arguments, cwd=workspace)
    params = read_yaml(workspace / "params.yaml")
    assert (params["grid"]["datasets"], params["grid"]["corpora"], params["demo"]) == (["one", "two"], ["news"], [])
    assert "# trained once per corpus" in (workspace / "params.yaml").read_text()
    assert (workspace / "data/raw/two").resolve() == dataset.resolve()


def test_refused_add_changes_nothing(sdrsic, workspace, dataset, corpus):
    mine = shutil.copytree(corpus, workspace / "data/raw/mine")
    for arguments, message in [
        (["$(x)", dataset], "cannot be used"),
        (["demo", dataset], "is taken"),
        (["x", "absent"], "does not exist"),
        (["x", ".."], "contains this workspace"),
        (["x", corpus], "holds no annotations"),
        (["--corpus", "x", dataset], "holds no headline corpus"),
        (["mine", dataset], "is not a link"),
    ]:
        assert message in sdrsic("add", *arguments, cwd=workspace, status=1).stderr
    assert git(workspace, "status", "--short") == ""
    assert list((workspace / "data/raw").iterdir()) == [mine]
    assert len(list(mine.iterdir())) == 4


def test_pipeline_from_a_later_release_is_refused(sdrsic, workspace):
    path = workspace / "dvc.yaml"
    path.write_text(path.read_text().replace("sdrsic_format: 2", "sdrsic_format: 3"))
    assert "Upgrade sdrsic" in sdrsic("repro", cwd=workspace, status=1).stderr


def test_an_upgrade_brings_the_new_pipeline_and_keeps_the_users_edits(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    ours, given = workspace / "dvc.yaml", workspace / GIVEN
    latest, expected = ours.read_text(), read_yaml(ours)
    older = latest.replace("-m stages.extract", "-m stages.old").replace("stages/train_plain.py", "stages/old.py")
    given.write_text(older)
    ours.write_text(older.replace("-m stages.old", "-m stages.clash"))
    with pytest.raises(SdrsicError, match=r"clash with this release's pipeline, under stages\.extract\.cmd"):
        upgrade()
    assert "stages.clash" in ours.read_text()

    ours.write_text(older.replace("stages/old.py", "stages/old.py, mine.txt") + "  mine:\n    cmd: echo\nplots: [a]\n")
    upgrade()
    for name in ("train_plain", "train_tuned"):
        expected["stages"][name]["deps"] = [*expected["stages"][name]["deps"], "mine.txt"]
    assert read_yaml(ours) == expected | {"stages": expected["stages"] | {"mine": {"cmd": "echo"}}, "plots": ["a"]}
    assert given.read_text() == latest and "# The report" in ours.read_text()


def test_an_upgrade_adds_the_params_that_new_stages_need_and_trains_no_new_model(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    latest = read_yaml(workspace / "params.yaml")
    with edit_yaml(workspace / "params.yaml") as params:
        del params["topics"], params["grid"]["models"]["topic"], params["models"]["topic"]
        params["models"]["nic"]["beam"] = latest["models"]["nic"]["beam"] = 2
    for path in (workspace / "dvc.yaml", workspace / GIVEN):
        path.write_text(path.read_text().replace("stages/topics.py", "stages/old.py"))
    upgrade()
    latest["grid"]["models"]["topic"] = []
    assert read_yaml(workspace / "params.yaml") == latest


def test_missing_weights_are_refused_before_any_stage(sdrsic, workspace):
    path = workspace / "params.yaml"
    path.write_text(path.read_text().replace("timm/resnet50.a1_in1k", "weights/gone.pth"))
    assert "encoders.resnet50.weights is 'weights/gone.pth'" in sdrsic("repro", cwd=workspace, status=1).stderr


def test_the_command_starts_without_heavy_packages():
    code = "import sys, sdrsic.cli; print({'torch', 'numpy', 'dvc', 'spacy', 'pydantic', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_run_with_nothing_to_do_and_the_stages_that_need_no_network_import_no_torch():
    modules = "sdrsic.workspace.repro, sdrsic.workspace.sources, sdrsic.report.terminal, stages.ingest, stages.score"
    code = f"import sys, {modules}, stages.report, stages.code; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_installing_needs_a_supported_python_and_disk():
    assert "this is 3.9" in problem((3, 9), 100, False)
    assert "2.0 GB is free" in problem((3, 11), 2, False)
    assert problem((3, 11), 2, True) == problem((3, 12), 100, False) == ""
