import shutil

import pytest
from typer.testing import CliRunner

from sdrsic.cli import app
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import PARAMS, param, read_yaml
from sdrsic.workspace.check import check_params
from sdrsic.workspace.links import PIPELINE
from sdrsic.workspace.params import edit_yaml


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    for name in ("params.yaml", "dvc.yaml"):
        shutil.copy(PIPELINE / name, tmp_path)
    monkeypatch.chdir(tmp_path)


def preset(*arguments):
    return CliRunner().invoke(app, ["preset", *arguments], catch_exceptions=False).stdout


def test_each_preset_gives_a_valid_grid_after_any_other():
    for name, runs in {"topics": 3, "encoders": 33, "methods": 54, "best": 2, "ready": 1, "ablations": 7}.items():
        assert f": {runs} run{'s' * (runs > 1)} on" in preset(name)
        check_params(read_yaml(PARAMS))
    assert param("vocabulary", "min_count") == 1


def test_it_says_how_to_get_only_what_is_missing_and_keeps_the_users_settings(tmp_path):
    (tmp_path / "data/raw/ucm").mkdir(parents=True)
    with edit_yaml(PARAMS) as params:
        params["models"]["nic"]["width"] = 7
        del params["models"]["bow"]
    output = preset("methods", "--dataset", "ucm", "--dataset", "mine", "--dataset", "rsicd", "--encoder", "resnet18")
    assert all(step in output for step in ("download rsicd", "download headlines", "add mine PATH"))
    assert "download ucm" not in output
    assert (param("models", "nic", "width"), param("grid", "encoders")) == (7, ["resnet18"])
    check_params(read_yaml(PARAMS))


def test_a_recipe_is_renewed_once_and_the_earlier_settings_are_kept():
    latest = read_yaml(PIPELINE / PARAMS)
    preset("best")
    (encoder,) = param("grid", "encoders")
    with edit_yaml(PARAMS) as params:
        params["models"]["best"]["width"], params["encoders"][encoder]["grid"] = 7, 1
    preset("best")
    preset("best")
    earlier = {"models": ("best", {"width": 7}), "encoders": (encoder, {"grid": 1})}
    for section, (name, edit) in earlier.items():
        assert param(section) == latest[section] | {f"{name}_before_1": latest[section][name] | edit}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["table"], "Choose one of encoders"),
        (["topics", "--encoder", "vgg"], "no encoders.vgg"),
        (["topics", "--dataset", "a b"], "a name is"),
    ],
)
def test_a_mistake_changes_nothing(arguments, message):
    before = PARAMS.read_bytes()
    with pytest.raises(SdrsicError, match=message):
        preset(*arguments)
    assert PARAMS.read_bytes() == before
