from pathlib import Path

import pytest

from sdrsic.runtime.devices import pick_device, workers
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import read_yaml
from sdrsic.workspace.check import check_params
from sdrsic.workspace.create import create_workspace
from sdrsic.workspace.grid import Grid


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("defaults")
    create_workspace(folder)
    return folder


def changed(workspace, changes):
    values = read_yaml(workspace / "params.yaml")
    for name, value in changes.items():
        *parents, key = name.split(".")
        block = values
        for parent in parents:
            block = block[parent]
        block[key] = value
    return values


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("models.nic.dropuot", 0.1, "models.nic.dropuot is not a known parameter. Did you mean dropout?"),
        ("models.nic.dropout", 1.5, "models.nic.dropout is 1.5: it should be less than 1"),
        ("models.nic.epochs", True, "models.nic.epochs is True"),
        ("models.nic.learning_rate", float("nan"), "models.nic.learning_rate is nan"),
        ("models.nic.architecture", "gru", "models.nic.architecture is 'gru'"),
        ("models.nic.guidance", {}, "list it under grid.models.guided"),
        ("models.sdrsic.guidance.mix", "sum", "models.sdrsic.guidance.mix is 'sum'"),
        ("summarizer.coverage.wieght", 1, "summarizer.coverage.wieght is not a known parameter. Did you mean weight?"),
        ("summarizer.cutoffs", [90, 10], "summarizer.cutoffs is [90, 10]: it should be increasing"),
        ("encoders.resnet18.image_size", 8, "encoders.resnet18.image_size is 8"),
        ("metrics", ["spice"], "metrics has 'spice'"),
        ("optimiser", "sgd", "optimiser is not a known parameter"),
        ("grid.encoders", ["vgg"], "grid.encoders lists vgg"),
        ("grid.seeds", [1, 1], "grid.seeds is [1, 1]"),
        ("grid.datasets", ["a; b"], "grid.datasets.0 is 'a; b'"),
        ("grid.datasets", ["ucm"], "sdrsic add --corpus news"),
        ("grid.corpora", [], "sdrsic needs a headline corpus"),
        ("grid.models", {"plain": [], "guided": []}, "lists no model"),
        ("grid.models", {"plain": [], "guided": ["nic"]}, "models.nic has no `guidance` block"),
        ("grid.corpora", ["demo"], "both a dataset and a corpus"),
        ("grid.models.topic", ["nic"], "list it under grid.models.plain, not topic"),
        ("grid.models.plain", ["topic"], "models.topic takes topics, so list it under grid.models.topic"),
        ("models.topic.guidance", {}, "cannot have a `guidance` block"),
        ("grid.models.plain", ["attention"], "encoders.resnet50 caches none"),
        ("models.nearest.tuning", {"epochs": 0}, "models.nearest.tuning.epochs is 0"),
        ("models.sdrsic.tuning", {"samples": 1}, "models.sdrsic.tuning.samples is 1"),
        ("models.transformer.width", 250, "models.transformer: it has 4 heads, a number that should divide the width"),
        ("models.nic.width", 1_000_000, "models.nic needs over 160"),
        ("models.nic.width", 10**30, "Lower its `width`"),
        ("models.nic.selection", {"beam": 0}, "models.nic.selection.beam is 0"),
        ("models.nic.selection", {"width": 8}, "models.nic.selection.width is not a known parameter. Known: beam"),
        ("encoders.siglip_dinov2.join", [{"architecture": "timm", "wieghts": "x"}], "Did you mean weights?"),
        ("topics.count", 1, "topics.count is 1"),
        ("topics.count_for", {"ucm": "ten"}, "topics.count_for.ucm is 'ten'"),
        ("demo", [], "generated only if `demo` lists it"),
    ],
)
def test_bad_parameter_is_refused_by_name(workspace, name, value, message):
    with pytest.raises(SdrsicError) as refusal:
        check_params(changed(workspace, {name: value}))
    assert message in str(refusal.value)


def test_several_corpora_are_told_apart(workspace):
    values = changed(workspace, {"grid.corpora": ["a", "b"], "grid.datasets": ["ucm"], "datasets.ucm": {}})
    check_params(values)
    grid = Grid.of(values["grid"])
    assert [grid.label(run) for run in grid.runs()] == ["nic", "sdrsic", "sdrsic-b", "topic"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"test": "rsicd"}, "grid.datasets does not list rsicd"),
        ({"test": "ucm"}, "the same dataset"),
        ({"model": "sdrsic"}, "the grid trains only nic, sdrsic-news, glstm, topic"),
        ({"model": "glstm"}, "a pooled model learns from every dataset"),
        ({"model": "sdrsic-news"}, None),
    ],
)
def test_a_transfer_needs_two_datasets_and_a_model_of_the_grid(workspace, entry, message):
    grid = {"grid.corpora": ["news"], "grid.datasets": ["ucm", "mine"], "grid.seeds": [0, 1]}
    grid |= {"grid.models.transfer": [{"model": "nic", "train": "ucm", "test": "mine"} | entry]}
    values = changed(workspace, grid | {"grid.models.pooled": ["glstm"], "datasets": {"ucm": {}, "mine": {}}})
    if message:
        with pytest.raises(SdrsicError, match=message):
            check_params(values)
    else:
        check_params(values)
        names = [run.name for run in Grid.of(values["grid"]).runs()[-2:]]
        assert names == [f"mine-resnet50-sdrsic-news-from-ucm-{seed}" for seed in (0, 1)]


def test_numbers_are_read_as_dvc_reads_them(tmp_path):
    (tmp_path / "params.yaml").write_text("rate: 1e-4")
    assert read_yaml(tmp_path / "params.yaml") == {"rate": 0.0001}
    with pytest.raises(SdrsicError, match="sdrsic init"):
        read_yaml(Path(tmp_path, "absent.yaml"))


@pytest.mark.parametrize(("name", "read"), [("SDRSIC_DEVICE", pick_device), ("SDRSIC_WORKERS", workers)])
def test_bad_environment_variable_is_refused_by_name(monkeypatch, name, read):
    monkeypatch.setenv(name, "many")
    with pytest.raises(SdrsicError, match=name):
        read()
