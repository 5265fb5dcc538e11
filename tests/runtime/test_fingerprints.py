import ast
import re

import pytest

from sdrsic.metrics.confidence import FILLER
from sdrsic.runtime.fingerprints import FOLDERS, PACKAGE, essence, fingerprint

CODE = '''"""Limits."""
from sdrsic.runtime.errors import SdrsicError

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
        (folder / name).mkdir()
        (folder / name / "limits.py").write_text(text, newline="")
        found.append(fingerprint(name, folder))
    return found


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("is too large.", "has {size:,} bytes."),
        ("Give a smaller one.", "Shrink it."),
        ('"Checking"', '"Looking"'),
        ('say(f"Checked {name}")', 'say("Done"); log("Really")'),
        ("import SdrsicError", "import SdrsicError, some"),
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


def test_no_sentence_is_left_in_the_fingerprints_of_costly_stages():
    """Mark a message with `wording`. The data folder is apart: its messages are stored in the audit."""
    stored = {"nothing to unpack\n", "out of memory", "mixed float16", "mixed bfloat16", FILLER}
    files = [file for folder in FOLDERS if folder != "data" for file in (PACKAGE / folder).glob("*.py")]
    texts = {node.value for file in files for node in ast.walk(essence(file)) if isinstance(node, ast.Constant)}
    assert {text for text in texts if isinstance(text, str) and re.search("[a-z]{2} [a-z]{2}", text)} == stored
