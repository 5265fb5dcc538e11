"""Poor lines, poor servers, and files that are not the published ones."""

import socket
from pathlib import Path

import pytest

from sdrsic.data import downloads

STORE = Path("data/downloads/files")
FIRST = "ucm/train-00000-of-00001.parquet"
SYDNEY = "sydney/Sydney_captions.zip"


def test_passing_faults_are_retried(download, server, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", 1)
    server.faults += [503, "hang up", "cut", "silent"]
    download("ucm")
    assert server.requests[:5] == [f"/origin/{FIRST}"] * 5
    assert (STORE / FIRST).read_bytes() == server.files[FIRST]


def test_password_of_an_invalid_address_is_hidden(download, server):
    said = download("ucm", "--mirror", f"http://me:secret@127.0.0.1:{server.server_port}x", status=1)
    assert "connection failed (InvalidURL)" in said
    assert "secret" not in said


def test_the_next_run_keeps_the_files_that_were_finished(download, server):
    server.faults += [None, *[500] * 5]
    assert "status 500" in download("ucm", status=1)
    assert not Path("data/raw").exists()
    server.requests.clear()
    download("ucm")
    assert len(server.requests) == 2 and f"/origin/{FIRST}" not in server.requests


@pytest.mark.parametrize(
    ("path", "message"),
    [(FIRST, "checksum sha256"), ("flickr8k/Flickr8k_text.zip", "checksum md5"), (SYDNEY, "not a whole ZIP archive")],
)
def test_wrong_file_is_discarded_even_from_a_mirror(download, server, path, message):
    server.files[path] = b"<html>Please log in</html>"
    name = path.partition("/")[0]
    assert message in download(name, "--mirror", f"{server.url}/mirror", status=1)
    assert list((STORE / name).iterdir()) == []


def test_cut_is_noticed_without_a_length_or_a_checksum(download, server):
    server.faults += ["cut, no length"]
    assert "not a whole ZIP archive" in download("sydney", status=1)
    assert not (STORE / SYDNEY).exists()


def test_absent_file_gets_advice_that_works(download, server):
    last = "headlines/sent-comp.train10.json.gz"
    content = server.files.pop(last)
    advice = download("headlines", status=1).partition("Error: ")[2]
    assert "status 404" in advice
    assert f"save these files in {STORE}/headlines yourself:\n  {server.url}/origin/{last}\nIf" in advice
    assert "`sdrsic add --corpus news PATH`" in advice

    (STORE / last).write_bytes(content)
    server.requests.clear()
    assert "Added news" in download("headlines")
    assert server.requests == []


def test_unreachable_mirror_gives_the_publishers_addresses_and_hides_its_password(download, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        said = download("ucm", "--mirror", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}", status=1)
    assert "connection failed (ConnectionError)" in said
    assert f"  {server.url}/origin/{FIRST}\n" in said
    assert "`sdrsic add ucm PATH`" in said
    assert "secret" not in said
    assert server.requests == []
