"""`index` and `caption` as two processes. Starting them is slow, so one launch does both, on the stub."""

import os
from functools import partial
from pathlib import Path

import pytest

import sdrsic
from sdrsic.cli import app
from sdrsic.runtime.devices import rank
from sdrsic.runtime.ranks import run_on_ranks
from sdrsic.runtime.torchrun import from_all
from tests.imagery.rasters import UTM, noise, write_raster
from tests.indexing.conftest import use_stub
from tests.indexing.scenes import contents

TWO = "--nnodes 1 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"


def work(name):
    """The summary, each command's exit status, and how many images each rank encoded for each."""
    with pytest.MonkeyPatch.context() as patch:
        stub = use_stub(patch)
        results, counts = [sdrsic.index("in", name)], [sum(stub.batches)]
        for options in ([f"--output={name}.csv"], [f"--output={name}.json", "--tile=16"]):
            stub.batches = []
            results.append(app(["caption", "in", *options], standalone_mode=False))
            counts.append(sum(stub.batches))
    return results, from_all(counts)


def fail_on_the_second_rank():
    if rank():
        raise sdrsic.SdrsicError("The second rank's own words.")
    from_all(None)


@pytest.fixture
def two(monkeypatch):
    def run(function):
        monkeypatch.setenv("SDRSIC_TORCHRUN", TWO)
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
        return run_on_ranks(function)

    return run


def test_two_processes_share_the_work_and_write_what_one_does(stub, two):
    values = noise(32, 80, 3, high=3000, dtype="uint16")
    values[:16, 16:32] = 0
    write_raster("in/a.tif", values, **UTM)
    for number in range(5):
        write_raster(f"in/b{number}.png", noise(16, 16, 3, high=100 + number), driver="PNG")
    Path("in/b2.png").write_text("not an image")
    results, (alone,) = work("one")
    shared, counts = two(partial(work, "two"))
    assert shared == results and len(results[0]["errors"]) == 1 and results[1:] == [1, 1]
    assert all(map(all, counts)) and list(map(sum, zip(*counts, strict=True))) == alone
    assert contents("two") == contents("one")
    for suffix in ("csv", "json"):
        assert Path(f"two.{suffix}").read_bytes() == Path(f"one.{suffix}").read_bytes()


def test_the_error_of_one_rank_is_the_callers_and_is_told_once(two, capfd):
    with pytest.raises(sdrsic.SdrsicError, match="second rank's own words"):
        two(fail_on_the_second_rank)
    assert "Error" not in capfd.readouterr().err
