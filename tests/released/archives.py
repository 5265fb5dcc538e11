"""Opening the fixtures that the make scripts wrote. Each folder here is one release, named by its commit."""

import json
import tarfile
from pathlib import Path

HERE = Path(__file__).parent


def extract(release, folder, *archives):
    for name in archives:
        with tarfile.open(HERE / release / f"{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folder


def recorded(release, name="answers"):
    return json.loads((HERE / release / f"{name}.json").read_text())
