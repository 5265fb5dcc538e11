"""Editing params.yaml without losing its comments or layout."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from sdrsic.runtime.files import write_text


@contextmanager
def edit_yaml(path: Path) -> Iterator[Any]:
    """Yield the content, and write it back if the block succeeds."""
    yaml, text = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 200
    yaml.representer.add_representer(
        type(None), lambda dump, _: dump.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    content = yaml.load(path.read_bytes())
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
