import ast
import re
from pathlib import Path

import pytest

from sdrsic.runtime.fingerprints import Code

CODE = '''"""Limits."""
from sdrsic.runtime.errors import SdrsicError

from sdrsic.workspace.paths import RAW

LIMIT = 3

def check(size: int, name) -> int:
    """Refuse a large one."""
    fix = "Give a smaller one."
    label = f"{name}.bin"
    if size > LIMIT:  # a comment
        raise SdrsicError(f"{name} is too large. {fix}")
    with progress("Checking", size) as advance:
        say(f"Checked {name}")
    return size + len(label)
'''


def after(folder, old, new):
    assert old in CODE
    found = []
    for name, text in (("before", CODE), ("after", CODE.replace(old, new))):
        files = {"stages/one.py": "def main():\n    from sdrsic import limits", "sdrsic/limits.py": text}
        for file, content in (files | {"sdrsic/unused.py": f"{name} = 1"}).items():
            (folder / name / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / name / file).write_text(content, newline="")
        found.append(Code(folder / name).fingerprint("stages.one"))
    return found


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("is too large.", "has {size:,} bytes."),
        ("Give a smaller one.", "Shrink it."),
        ('"Checking"', '"Looking"'),
        ('say(f"Checked {name}")', 'say("Done"); log("Really")'),
        ("import SdrsicError", "import SdrsicError, some"),
        ("workspace.paths import RAW", "workspace.places import RAW"),
        ("a comment", "another"),
        ("Refuse a large one.", "Check."),
        ("size: int, name) -> int", "\n    size: float,\n    name: str,\n)"),
        ("\n", "\r\n"),
    ],
)
def test_what_cannot_change_a_result_leaves_the_fingerprint(tmp_path, old, new):
    assert len(set(after(tmp_path, old, new))) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [("= 3", "= 3.0"), ("size > LIMIT", "size >= LIMIT"), (".bin", ".txt"), ("raise SdrsicError", "raise KeyError")],
)
def test_what_can_change_one_changes_it(tmp_path, old, new):
    assert len(set(after(tmp_path, old, new))) == 2


def test_a_data_file_beside_a_module_is_part_of_it(tmp_path):
    (tmp_path / "sdrsic").mkdir()
    (tmp_path / "sdrsic/words.py").write_text("FILE = 'list.txt'")
    found = []
    for name in ("other.csv", "another.csv", "words.csv", "list.txt"):
        (tmp_path / "sdrsic" / name).write_text("tree")
        found.append(Code(tmp_path).fingerprint("sdrsic.words"))
    assert found[0] == found[1] and len(set(found)) == 3


def test_no_sentence_is_left_in_the_fingerprints_of_costly_stages():
    """If this fails for a message, wrap its text in `wording`, so that rewording it will rerun nothing."""
    code = Code(Path(__file__).parents[2])
    stages = "extract", "pretrain", "train_plain", "train_guided", "train_topic", "train_retrieval"
    trees = {module.tree for stage in stages for module in code.imported_by(f"stages.{stage}").values()}
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    texts = {node.value for node in nodes if isinstance(node.value, str) and "\n" not in node.value}  # not word lists
    assert not {text for text in texts if re.search(r"( [a-z]{2,}){3}|[.:] [A-Z][a-z]+ [a-z]", text)}
    reached = {name for stage in stages for name in code.imported_by(f"stages.{stage}")}
    assert reached.isdisjoint(f"sdrsic.metrics.{name}" for name in ("names", "scorer", "own", "truth", "image_text"))
