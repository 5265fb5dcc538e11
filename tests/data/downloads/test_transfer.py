"""Poor lines, poor servers, and files that are not the published ones."""

import socket
from pathlib import Path

import pytest

from sdrsic.data import downloads

STORE = Path("data/downloads/files")
FIRST = "ucm/train-00000-of-00001.parquet"
SYDNEY = "sydney/Sydney_captions.zip"


def starts(server):
    return [start for path, start in server.requests if path.endswith(FIRST)]


@pytest.mark.parametrize(
    ("faults", "asked", "paused"),
    [
        ([503, "hang up", 429], [0, 0, 0, 0], [2, 7]),
        (["cut"] * 7, [0, 100, 200, 300, 400, 500, 600, 700], []),
        (["cut", "no ranges"], [0, 100], []),
        (["cut", "redirect"], [0, 100, 100], []),
    ],
)
def test_passing_faults_are_retried_from_where_they_struck(download, server, waits, faults, asked, paused):
    server.faults += faults
    assert "trying again" in download("ucm")
    assert (starts(server), waits) == (asked, paused)
    assert (STORE / FIRST).read_bytes() == server.files[FIRST]


def test_server_cannot_ask_for_more_than_a_minute(download, server, waits):
    server.faults, server.retry_after = [429], "86400"
    download("sydney")
    assert waits == [60]


def test_password_of_an_invalid_address_is_hidden(download, server):
    said = download("ucm", "--mirror", f"http://me:secret@127.0.0.1:{server.server_port}x", status=1)
    assert "the address is not valid" in said
    assert "secret" not in said


def test_silent_server_times_out(download, server, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", 0.3)
    server.faults += ["silent"]
    assert "gave no answer; trying again" in download("sydney")


def test_next_run_carries_on(download, server):
    server.faults += ["cut", *[500] * 5]
    assert "status 500" in download("ucm", status=1)
    assert not (STORE / FIRST).exists()
    assert not Path("data/raw").exists()
    server.requests.clear()
    assert "Resuming" in download("ucm")
    assert starts(server) == [100]


@pytest.mark.parametrize("left", ["whole", "foreign", "too long"])
def test_part_left_by_a_killed_run_is_checked(download, server, left):
    whole = server.files[FIRST]
    content = {"whole": whole, "foreign": b"x" * 50, "too long": whole + b"x"}[left]
    (STORE / "ucm").mkdir(parents=True)
    (STORE / FIRST.replace("/", "/.").replace(".parquet", ".parquet.partial")).write_bytes(content)
    download("ucm")
    assert starts(server) == ([len(content)] if left == "whole" else [len(content), 0])
    assert (STORE / FIRST).read_bytes() == whole


@pytest.mark.parametrize(
    ("path", "message"),
    [(FIRST, "SHA256 hash of"), ("flickr8k/Flickr8k_text.zip", "MD5 hash of"), (SYDNEY, "not a whole ZIP archive")],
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


def test_oversized_file_is_refused(download, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_BYTES", 1000)
    assert "is over 1.0 kB" in download("sydney", status=1)
    assert list((STORE / "sydney").iterdir()) == []


def test_absent_file_is_not_retried_and_the_advice_works(download, server, waits):
    last = "headlines/sent-comp.train10.json.gz"
    content = server.files.pop(last)
    advice = download("headlines", status=1).partition("Error: ")[2]
    assert waits == []
    assert "status 404" in advice
    assert f"save these files in {STORE}/headlines yourself:\n  {server.url}/origin/{last}\nIf" in advice
    assert "`sdrsic add --corpus news PATH`" in advice

    (STORE / last).write_bytes(content)
    server.requests.clear()
    assert "Added news" in download("headlines")
    assert server.requests == []


def test_unreachable_mirror_gives_the_publishers_addresses_and_hides_its_password(download, server, waits):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        said = download("ucm", "--mirror", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}", status=1)
    assert waits == [2, 4, 8]
    assert "connection failed (Connection refused)" in said
    assert f"  {server.url}/origin/{FIRST}\n" in said
    assert "`sdrsic add ucm PATH`" in said
    assert "secret" not in said
    assert server.requests == []
