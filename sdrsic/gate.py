"""No stage starts until all of params.yaml has been checked, so that a typo is not found an hour into a run.

The check imports every settings class. It runs in a process of its own, so that a stage need not depend on all
that code, and only when params.yaml has changed since it last passed.
"""

import subprocess
import sys

from sdrsic.core.files import sha256, write_text
from sdrsic.core.params import PARAMS, read_yaml
from sdrsic.core.work import WORK

PASSED = WORK / "checked-params"


def require_valid_params() -> None:
    read_yaml(PARAMS)
    digest = sha256(PARAMS)
    if PASSED.is_file() and PASSED.read_text(encoding="utf-8") == digest:
        return
    if subprocess.run([sys.executable, "-m", "sdrsic.workspace.check"], check=False).returncode:
        raise SystemExit(1)
    write_text(PASSED, digest)
