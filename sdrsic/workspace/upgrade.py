"""Keeping a workspace's dvc.yaml and params.yaml in step with the installed code.

The workspace keeps the dvc.yaml that it was given, so the user's edits can be carried over to a later one.
"""

import subprocess
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import require_format, write_text
from sdrsic.runtime.params import PARAMS, read_yaml
from sdrsic.runtime.progress import say
from sdrsic.workspace.edit import edit_yaml
from sdrsic.workspace.links import PIPELINE, is_link

FORMAT = 1
GIVEN = Path(".sdrsic/pipeline.yaml")


def upgrade_pipeline(workspace: Path) -> None:
    ours, given, latest = workspace / "dvc.yaml", workspace / GIVEN, PIPELINE / "dvc.yaml"
    formats = [block.get("sdrsic_format") for block in read_yaml(ours).get("vars", []) if isinstance(block, dict)]
    require_format(ours, next(filter(None, formats), None), FORMAT)
    _add_dataset_blocks(workspace / PARAMS)
    # A checkout, or a workspace with a copy of the code, has the dvc.yaml that belongs to that code.
    if not given.exists() or not is_link(workspace, Path("sdrsic")) or given.read_bytes() == latest.read_bytes():
        return

    merge = subprocess.run(["git", "merge-file", "--stdout", ours, given, latest], capture_output=True, check=False)
    if merge.returncode:
        raise SdrsicError(
            f"{ours} has edits that clash with this release's pipeline. Commit it, copy {latest} over it, "
            "and make your edits again."
        )
    _add_new_params(workspace / PARAMS)
    write_text(ours, merge.stdout.decode())
    write_text(given, latest.read_text(encoding="utf-8"))
    say(f"Updated {ours} for this release of sdrsic, keeping your edits. Commit it with {GIVEN}.")


def dataset_block(params: Any, name: str) -> CommentedMap:
    """``datasets.NAME`` of a params.yaml that is being edited, made if it is absent."""
    if params.get("datasets") is None:
        params["datasets"] = CommentedMap()
    if not isinstance(blocks := params["datasets"], CommentedMap):
        raise SdrsicError(f"{PARAMS}: datasets should have a block for each dataset, such as `{name}: {{}}`.")
    if blocks.get(name) is None:
        blocks[name] = CommentedMap()
        blocks.fa.set_block_style()
    return blocks[name]


def _add_dataset_blocks(path: Path) -> None:
    """DVC needs a block for each dataset of the grid, even an empty one."""
    ours = read_yaml(path)
    blocks = ours["datasets"] if isinstance(ours.get("datasets"), dict) else {}
    if lacking := [name for name in ours["grid"]["datasets"] if blocks.get(name) is None]:
        with edit_yaml(path) as params:
            for name in lacking:
                dataset_block(params, name)
        say(f"Added {', '.join(f'datasets.{name}' for name in lacking)} to {path}.")


def _add_new_params(path: Path) -> None:
    """DVC needs every block and family that dvc.yaml names. A new family starts empty, so no new model is trained."""
    ours, latest = read_yaml(path), read_yaml(PIPELINE / PARAMS)
    blocks = {name: block for name, block in latest.items() if name not in ours}
    families = [name for name in latest["grid"]["models"] if name not in ours["grid"]["models"]]
    if blocks or families:
        with edit_yaml(path) as params:
            params.update(blocks)
            params["grid"]["models"].update({name: type(latest["grid"]["models"][name])() for name in families})
            for name in (name for family in families for name in latest["grid"]["models"][family]):
                params["models"].setdefault(name, latest["models"][name])
        say(f"Added {', '.join([*blocks, *(f'grid.models.{name}' for name in families)])} to {path}.")
