"""Running DVC so that its stages use this interpreter."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path


def run_dvc(arguments: Sequence[str], folder: Path = Path(), environment: Mapping[str, str] | None = None) -> int:
    """Stage commands look ``python`` up on PATH, so this interpreter's folder goes first."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    env = {**os.environ, "PATH": path, "PYTHONUTF8": "1", **(environment or {})}
    with subprocess.Popen([sys.executable, "-m", "dvc", *arguments], cwd=folder, env=env) as dvc:
        try:
            while True:
                with suppress(KeyboardInterrupt):  # DVC gets it too, and needs a moment to release its locks
                    return dvc.wait()
        except SystemExit:  # SIGTERM, which may have reached this process alone
            _terminate_descendants()
            raise


def _terminate_descendants() -> None:
    import psutil

    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    psutil.wait_procs(descendants, timeout=10)
