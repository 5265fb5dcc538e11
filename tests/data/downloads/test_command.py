"""Where things come from and go, and what is left alone."""

import fcntl
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from sdrsic.runtime.params import param, read_yaml
from tests.data.downloads.published import SPLIT

DOWNLOADS = Path("data/downloads")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_recipe_with_git_and_dvc(sdrsic, download, server, tmp_path, monkeypatch, warm):
    """Sydney has no checksum to substitute, so it also serves to run the command as a process of its own."""
    workspace = tmp_path / "my captions"
    sdrsic("init", workspace, env=warm | {"GIT_CONFIG_GLOBAL": "/dev/null"})
    monkeypatch.chdir(workspace)
    sdrsic("download", "sydney", env=warm | {"SDRSIC_MIRROR": f"{server.url}/mirror/"})
    assert server.requests == ["/mirror/sydney/Sydney_captions.zip"]
    download("ucm")
    download("headlines")
    assert (param("grid", "datasets"), param("grid", "corpora")) == (["sydney", "ucm"], ["news"])
    assert subprocess.check_output(["git", "status", "--short"], text=True) == " M params.yaml\n"

    sdrsic("repro", "ingest@ucm", env=warm)
    assert {"ingest@ucm"} == {name for name in read_yaml(Path("dvc.lock"))["stages"] if name.startswith("ingest")}
    assert len(Path("data/datasets/ucm/images.csv").read_text().splitlines()) == 1 + len(SPLIT)


def test_second_run_downloads_nothing_and_keeps_edits(download, server):
    download("ucm")
    server.requests.clear()
    first = contents(DOWNLOADS / "ucm")
    shutil.rmtree(DOWNLOADS / "ucm")
    download("ucm")
    assert contents(DOWNLOADS / "ucm") == first

    shutil.rmtree(DOWNLOADS / "files")
    annotations = DOWNLOADS / "ucm/dataset.json"
    annotations.write_text(annotations.read_text().replace("planes", "jets"))
    said = download("ucm")
    assert "Terms of use" in said and "Added ucm" in said
    assert "jets" in annotations.read_text()
    assert server.requests == []


def test_kept_files_serve_as_a_mirror_that_is_only_read(download, server, tmp_path):
    download("rsicd", "--to", tmp_path / "disk")
    assert Path("data/raw/rsicd").resolve() == (tmp_path / "disk/rsicd").resolve()
    assert not DOWNLOADS.exists()
    server.requests.clear()
    before = contents(tmp_path / "disk")

    download("rsicd", "--mirror", tmp_path / "disk/files", "--as", "again")
    assert contents(Path("data/raw/again")) == contents(Path("data/raw/rsicd"))
    assert "disk/files/sydney/Sydney_captions.zip does not exist" in download(
        "sydney", "--mirror", tmp_path / "disk/files", status=1
    )
    assert contents(tmp_path / "disk") == before
    assert server.requests == []


@pytest.mark.parametrize(
    ("mine", "message"),
    [
        ("data/downloads/ucm/notes.txt", "did not make it"),
        ("data/downloads/files/ucm/train-00000-of-00001.parquet", "is not the published file: its sha256"),
        ("data/downloads", "is not a folder"),
        ("data/raw/ucm/notes.txt", "move that away"),
    ],
)
def test_users_file_in_the_way_is_kept(download, server, mine, message):
    Path(mine).parent.mkdir(parents=True)
    Path(mine).write_text("mine")
    assert message in download("ucm", status=1)
    assert Path(mine).read_text() == "mine"
    assert server.requests == []


def test_users_own_corpus_keeps_its_name(download, server, corpus):
    Path("data/raw").mkdir(parents=True)
    Path("data/raw/news").symlink_to(corpus)
    assert "--as" in download("headlines", status=1)
    assert server.requests == []
    assert "Added google" in download("headlines", "--as", "google")
    assert Path("data/raw/news").resolve() == corpus.resolve()


def test_mistakes_are_caught_before_anything_is_fetched_or_written(download, server):
    for arguments, message in [
        (["coco"], "ucm, rsicd, sydney, flickr8k, headlines"),
        (["ucm", "--as", "../x"], "cannot be used"),
        (["ucm", "--as", "demo"], "is taken"),
        (["ucm", "--to", "data/raw/ucm"], "is for links"),
        (["ucm", "--mirror", "absent"], "neither a folder nor"),
    ]:
        assert message in download(*arguments, status=1)
    for name in ("params.yaml", "dvc.yaml"):
        Path(name).unlink()
    assert "sdrsic init" in download("ucm", status=1)
    assert server.requests == []
    assert list(Path().iterdir()) == []


def test_interrupted_unpacking_leaves_no_dataset_and_starts_afresh(download, server, monkeypatch):
    extract = zipfile.ZipFile.extract

    def interrupt(*arguments):
        extract(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(zipfile.ZipFile, "extract", interrupt)
        download("sydney", status=130)
    assert not [*DOWNLOADS.rglob("dataset.json"), *DOWNLOADS.glob("sydney")]

    (DOWNLOADS / ".sydney.partial").mkdir()  # as a killed run leaves it
    (DOWNLOADS / ".sydney.partial/dataset.json").write_text("{")
    assert "Added sydney" in download("sydney")
    assert len(server.requests) == 1


def test_two_runs_at_once_are_refused(download, server):
    DOWNLOADS.mkdir(parents=True)
    with (DOWNLOADS / ".ucm.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "Another `sdrsic download`" in download("ucm", status=1)
    assert server.requests == []
