"""The package as pip installs it, in a new environment that borrows this one's other packages."""

import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from sdrsic.workspace.params import edit_yaml
from tests.pipeline.workspace import Workspace, ran, shrink

ROOT = Path(__file__).parents[2]
SOURCE = "sdrsic", "stages", "dvc.yaml", "params.yaml", "pyproject.toml", "README.md", "LICENSE", ".gitignore"
NO_SYMLINKS = """import os
def refuse(*_, **__):
    raise PermissionError(1, "Operation not permitted")
if "NO_SYMLINKS" in os.environ:
    os.symlink = refuse
"""


def pip(python, *arguments):
    options = "--no-deps", "--no-build-isolation", "--no-index", "--quiet"
    subprocess.run([python, "-m", "pip", *arguments, *options], check=True, env={"PATH": "/usr/bin:/bin"})


def test_wheel_then_upgrade_from_git_then_clone(tmp_path, sdrsic, dataset, weights, no_java):
    home, source = tmp_path / "données à moi", tmp_path / "source"
    source.mkdir()
    for name in SOURCE:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    venv.create(home / "env", symlinks=True)
    python, (packages,) = home / "env/bin/python", home.glob("env/lib/*/site-packages")
    (packages / "others.pth").write_text(f"{sysconfig.get_path('purelib')}\nimport no_symlinks\n")
    (packages / "no_symlinks.py").write_text(NO_SYMLINKS)
    pip(sys.executable, "wheel", source, "--wheel-dir", tmp_path)
    pip(python, "install", "--ignore-installed", *tmp_path.glob("*.whl"))

    user = Workspace(home, sdrsic, no_java | {"PYTHONPATH": "", "PYTHONWARNDEFAULTENCODING": "1", "NO_SYMLINKS": "1"})

    def shell(script):
        printed = user.shell(script, interpreter=python)
        assert not [line for line in printed.splitlines() if "EncodingWarning" in line and home.name in line]
        return printed

    data = shutil.copytree(dataset, home / "mes images")
    assert "Symbolic links are not allowed" in shell("sdrsic init 'été 1'; cd 'été 1'; sdrsic add tiny '../mes images'")
    user.root = home / "été 1"
    shrink(user.root, weights)
    with edit_yaml(user.root / "params.yaml") as params:
        params["grid"]["corpora"] = []
        params["grid"]["models"].update(guided=[], topic=[])
        params["demo"] = []
    assert {"extract", "summary"} < ran(shell("sdrsic repro"))
    assert not [path for path in user.root.rglob("*") if path.is_symlink()]
    first = json.loads((user.root / "data/predictions/tiny-resnet18-nic-0/test.json").read_text())[0]
    caption = f"sdrsic caption {shlex.quote(str(data / 'imgs' / first['file_name']))} --model data/models/*"
    assert first["caption"] in shell(caption).splitlines()

    with (source / "sdrsic/report/page.py").open("a") as file:
        file.write("# a later release\n")
    user.at(source).shell("git init -q && git add -A && git commit -qm Release")
    pip(python, "install", "--force-reinstall", f"git+{source.as_uri()}")
    assert ran(shell("sdrsic repro")) == {"report"}

    shell("python -m dvc remote add -d shared ../remote; python -m dvc push; git add -A; git commit -qm Run")
    shell("git clone -q . '../été 2'")
    user = user.at(home / "été 2")
    del user.env["NO_SYMLINKS"]
    assert ran(shell("sdrsic add tiny '../mes images'; sdrsic repro --pull")) == set()
    assert (user.root / "stages").resolve() == packages.resolve() / "sdrsic/_pipeline/stages"
    assert first["caption"] in shell(f"{caption} --weights {weights}").splitlines()
