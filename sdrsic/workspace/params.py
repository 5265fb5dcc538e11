"""This module edits params.yaml without losing its comments or layout, and has it checked."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from sdrsic.metrics.names import SCORERS
from sdrsic.runtime.dvc import output_of
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import WORK, sha256, write_text
from sdrsic.runtime.params import DECODERS, PARAMS, PIPELINE_FILE, read_yaml
from sdrsic.runtime.release import VERSION
from sdrsic.workspace.links import PIPELINE

CHECKED = WORK / "checked-params"


@contextmanager
def edit_yaml(path: Path, start: Path | None = None) -> Iterator[Any]:
    """Yield the content of ``start``, or else of ``path``, and write it to ``path`` if the block succeeds."""
    yaml, text = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 200
    yaml.representer.add_representer(
        type(None), lambda dump, _: dump.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    content = yaml.load((start or path).read_bytes())
    yield content
    yaml.dump(content, text)
    write_text(path, text.getvalue())


def refill(items: list[Any], names: Iterable[Any]) -> None:
    """Change a list in place, which keeps its style and the comment beside it."""
    was_empty = not items
    del items[:]
    items.extend(names)
    if isinstance(items, CommentedSeq) and (was_empty or not items):
        items.fa.set_flow_style()  # ruamel takes `[]` for a block, and writes an empty block with a comment wrongly


def dataset_block(params: Any, name: str) -> CommentedMap:
    """Return ``datasets.NAME`` of a params.yaml that is being edited, adding the block if it is absent."""
    if params.get("datasets") is None:
        params["datasets"] = CommentedMap()
    if not isinstance(blocks := params["datasets"], CommentedMap):
        raise SdrsicError(f"{PARAMS}: datasets should have a block for each dataset, such as `{name}: {{}}`.")
    if blocks.get(name) is None:
        blocks[name] = CommentedMap()
        blocks.fa.set_block_style()
    return blocks[name]


def require_valid_params(root: Path) -> None:
    """Check all of params.yaml before any stage starts, so that a typo is not found an hour into a run.

    The check imports every settings class. It runs in a process of its own, so that a stage need not depend on all
    that code, and only if the settings, the pipeline, the user's own code or the release have changed since it passed.
    """
    read_yaml(root / PARAMS)
    own_code = sorted([*(root / DECODERS).glob("*.py"), *(root / SCORERS).glob("*.py")])
    files = [root / PARAMS, root / PIPELINE_FILE, PIPELINE / PIPELINE_FILE, *own_code]
    digest = ascii([VERSION, *((file.name, sha256(file)) for file in files)])
    if not (root / CHECKED).is_file() or (root / CHECKED).read_text(encoding="utf-8") != digest:
        output_of("sdrsic.workspace.check", root=root)
        write_text(root / CHECKED, digest)
