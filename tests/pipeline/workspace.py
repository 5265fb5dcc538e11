"""Driving a workspace as a user does."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from sdrsic.workspace.params import edit_yaml

STAGES = 27  # that a first run with every family takes, as `ran` counts them
DOCS = Path(__file__).parents[2] / "docs"
IDENTITY = {f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}


def stages_of(family):
    return {f"{stage}_{family}" for stage in ("train", "export", "decode", "score", "by_topic")}


CLOSING = {"summary", "summary_by_topic", "report"}


def ran(output):
    """The stages that ran, but for the quick ones that only find out what has changed."""
    names = {name.partition("@")[0] for name in re.findall(r"Running stage '(.*)':", output)}
    return {name for name in names if not name.startswith(("find_", "code", "settings", "unpack"))}


def recipe(heading, block=0, page="team", **replacements):
    """Return a block of code from the manual. `edit` is the sed script that stands for editing params.yaml."""
    section = (DOCS / f"{page}.md").read_text().partition(f"# {heading}\n")[2]
    text = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[block]
    if edit := replacements.pop("edit", None):
        replacements["# edit params.yaml"] = f"sed -i.old '{edit}' params.yaml && rm params.yaml.old"
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def shrink(root, weights):
    """Settings that train in a moment, and encoder weights that git does not see."""
    (root / "data").mkdir(exist_ok=True)
    shutil.copy(weights, root / "data/resnet18.safetensors")
    with edit_yaml(root / "params.yaml") as params:
        params["grid"]["encoders"] = ["resnet18"]
        params["encoders"]["resnet18"].update(weights="data/resnet18.safetensors", revision=None, image_size=64)
        params["summarizer"].update(embedding=8, hidden=16, cutoffs=[20], batch_size=16)
        params["topics"].update(count=7)
        for model in (params["models"][name] for name in ("nic", "sdrsic", "topic", "glstm")):
            model.update(width=32, epochs=12, batch_size=16, learning_rate=0.02, dropout=0.1, feature_dropout=0.0)


@dataclass
class Workspace:
    root: Path
    sdrsic: object
    env: dict
    output: str = ""
    errors: str = ""

    def run(self, *arguments, status=0):
        return self.sdrsic(*arguments, cwd=self.root, env=self.env, status=status)

    def repro(self, *arguments):
        """The stages that ran."""
        done = self.run("repro", *arguments)
        self.output, self.errors = done.stdout, done.stderr
        return ran(done.stdout + done.stderr)

    def pending(self, *arguments):
        """The stages that a dry run says will run, and those that it says may."""
        certain, _, possible = self.run("repro", "--dry", *arguments).stdout.partition("will run too")
        return tuple(set(re.findall(r"(?m)^  (\w+)", part)) for part in (certain, possible))

    def activated(self, interpreter=sys.executable):
        path = f"{Path(interpreter).parent}{os.pathsep}{self.env['PATH']}"
        return os.environ | IDENTITY | self.env | {"PATH": path, "COLUMNS": "200"}

    def shell(self, script, fails=False, interpreter=sys.executable):
        """Run commands in an activated environment, and return all that they print."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        done = subprocess.run(["bash", "-ec", script], cwd=self.root, env=self.activated(interpreter), **pipes)
        assert bool(done.returncode) == fails, done.stdout
        assert "Traceback" not in done.stdout
        return done.stdout

    def at(self, root, **env):
        return replace(self, root=root, env=self.env | env)

    def copy(self, folder, dataset):
        copy = self.at(shutil.copytree(self.root, folder / "work", symlinks=True))
        (copy.root / "data/raw/tiny").unlink()
        (copy.root / "data/raw/tiny").symlink_to(shutil.copytree(dataset, folder / "moved"))
        return copy

    def edit_code(self, file, old, new):
        """Replace a text, or append one if `old` is empty, in a copy of the library that takes the link's place."""
        link = self.root / "sdrsic"
        if link.is_symlink():
            code = link.resolve()
            link.unlink()
            shutil.copytree(code, link)
        text = (link / file).read_text()
        assert old in text
        (link / file).write_text(text.replace(old, new) if old else text + new)

    def contents(self, *folders):
        files = (path for folder in folders for path in (self.root / folder).rglob("*") if path.is_file())
        return {path.relative_to(self.root): path.read_bytes() for path in files}
