import os
import shutil
import socket
import subprocess
import time

import pytest

from tests.pipeline.workspace import CLOSING, ran, recipe, stages_of

KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret", "AWS_EC2_METADATA_DISABLED": "true"}


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


@pytest.fixture
def remote(tmp_path):
    """A bucket of a SeaweedFS server on loopback, or a folder where that program is not installed."""
    if not (weed := os.environ.get("SDRSIC_TEST_WEED") or shutil.which("weed")):
        yield tmp_path / "remote", {}
        return
    import s3fs

    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports, store = free_ports(len(names)), tmp_path / "s3"
    options = [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"]
    store.mkdir()
    command, address = [weed, "server", "-s3", f"-dir={store}", *options], f"http://127.0.0.1:{ports[0]}"
    with (
        (store / "log").open("w") as log,
        subprocess.Popen(command, cwd=store, env=os.environ | KEYS, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while socket.socket().connect_ex(("127.0.0.1", ports[0])):
                assert server.poll() is None and time.monotonic() < deadline, (store / "log").read_text()
                time.sleep(0.2)
            s3fs.S3FileSystem(endpoint_url=address, key="test", secret="test-secret").mkdir("bucket")
            yield "s3://bucket/captions", KEYS | {"AWS_ENDPOINT_URL": address}
        finally:
            server.kill()


def test_a_laptop_pulls_only_what_it_needs_and_trains_without_images_or_weights(workspace, tmp_path, remote):
    address, env = remote
    origin, workspace = tmp_path / "origin.git", workspace.at(workspace.root, **env)
    workspace.shell(f"git clone -q --bare . {origin}; git remote add origin {origin}; git push -qu origin HEAD")
    assert ran(workspace.shell(recipe("Sharing features", **{"s3://bucket/captions": address}))) == set()

    laptop = workspace.at(tmp_path, SDRSIC_WORKERS="1", SDRSIC_MEMORY_MB="0", SDRSIC_BATCH_SIZE="3")
    script = recipe("Sharing features", 1, WORKSPACE=origin, edit="/^  nic:/,/beam/s/width: 32/width: 8/")
    assert ran(laptop.shell(script)) == stages_of("plain") | CLOSING
    laptop.root /= "captions"
    assert [path.name for path in (laptop.root / "data/models").iterdir()] == ["tiny-resnet18-nic-0"]
    assert not {"raw", "summarizers", "resnet18.safetensors"} & {path.name for path in (laptop.root / "data").iterdir()}

    assert (laptop.root / "report/index.html").read_text().count("data:image/webp;base64,Ukl") == 12
    before = laptop.contents("data")
    for wrong in ("sdrsic repro", "dvc repro"):
        assert "sdrsic repro --pull --allow-missing" in laptop.shell(wrong, fails=True)
    assert laptop.contents("data") == before
