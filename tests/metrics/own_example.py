"""The metric of one's own that docs/scores.md shows."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/scores.md").read_text(encoding="utf-8")
UNSUPPORTED = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0]


def write_example(root, code=UNSUPPORTED):
    """Write it as the workspace's scorers/unsupported.py."""
    (root / "scorers").mkdir(exist_ok=True)
    (root / "scorers/unsupported.py").write_text(code, encoding="utf-8")
