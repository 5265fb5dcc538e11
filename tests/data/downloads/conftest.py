import hashlib
import shutil
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from sdrsic.cli import main
from sdrsic.data.downloads import CATALOGUE, DOWNLOADS, Remote
from tests.data.downloads.published import everything
from tests.data.downloads.server import Server

ROOT = Path(__file__).parents[3]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(everything()) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def publish(server, monkeypatch):
    """Points the catalogue at the server, with the checksums of its files. Call it with files that are to change."""

    def local(source, remote):
        path, algorithm = f"{source.name}/{remote.name}", remote.checksum and remote.checksum.partition(":")[0]
        checksum = algorithm and f"{algorithm}:{hashlib.new(algorithm, server.files[path]).hexdigest()}"
        return Remote(f"{server.url}/origin/{path}", checksum)

    def update(files):
        server.files.update(files)
        for source in DOWNLOADS:
            remotes = tuple(local(source, remote) for remote in source.files)
            monkeypatch.setitem(CATALOGUE, source.name, replace(source, files=remotes))

    update({})
    return update


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses before retries, noted and not taken."""
    noted = []
    monkeypatch.setattr(time, "sleep", noted.append)
    return noted


@pytest.fixture
def download(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, which has the test's catalogue, in a folder with a params.yaml."""
    (tmp_path / "work").mkdir()
    for name in ("params.yaml", "dvc.yaml"):
        shutil.copy(ROOT / name, tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["__main__.py", "download", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        said = capsys.readouterr()
        assert ended.value.code == status, said.out + said.err
        return said.err + said.out

    return run
