"""Check Python's version and the free disk before `make` installs anything. It runs on old Pythons too."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

OLDEST, NEWEST = (3, 11), (3, 13)  # the versions that constraints.txt has wheels for
NEEDED_GB = 8


def problem(version: "tuple[int, ...]", free_gb: float, installed: bool) -> str:
    if not OLDEST <= version <= NEWEST:
        found, oldest, newest = (".".join(map(str, parts)) for parts in (version, OLDEST, NEWEST))
        return f"sdrsic needs Python {oldest} to {newest}, but this is {found}. Try `make PYTHON=python{oldest}`."
    if not find_spec("ensurepip"):
        return "This Python cannot make environments. On Debian or Ubuntu, run `apt install python3-venv`."
    if free_gb < NEEDED_GB and not installed:
        return f"Installing needs {NEEDED_GB} GB of disk, mostly for PyTorch, but {free_gb:.1f} GB is free here."
    return ""


if __name__ == "__main__":
    message = problem(sys.version_info[:2], shutil.disk_usage(".").free / 1e9, Path(".venv/installed").exists())
    if message:
        sys.exit("Error: " + message)
    print("Installing into .venv: about 4 minutes on a fast network, with 3 GB to download and 6 GB on disk.")
