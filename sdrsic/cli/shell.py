"""Commands that the user can paste."""

import shlex
import shutil
import sys
from pathlib import Path


def own_command() -> str:
    """``sdrsic``, or its full path where the environment is not activated."""
    script, on_path = Path(sys.argv[0]), shutil.which("sdrsic")
    if script.name != "sdrsic":
        return f"{shlex.quote(sys.executable)} -m sdrsic"
    return "sdrsic" if on_path and script.samefile(on_path) else shlex.quote(str(script.absolute()))
