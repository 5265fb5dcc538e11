import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import torchvision
from safetensors.torch import save_file

from sdrsic.data.demo import write_corpus, write_dataset

ROOT = Path(__file__).parents[1]
OFFLINE = "gpu", "quic", "background-networking", "component-update", "sync"

# `make test-quick` leaves out the tests that use these fixtures, those in these files, and those that are marked slow.
SLOW_FIXTURES = {"warm", "browser", "sdrsic"}
SLOW_FILES = (
    *("gpu/", "released/", "encoders/test_architectures", "encoders/test_backbones", "inference/test_ready"),
    *("indexing/test_ranks", "training/test_parallel", "runtime/test_devices", "report/test_report"),
    *("metrics/test_scores", "data/test_properties", "data/test_tokenizer", "data/test_twenty_images"),
)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: starts processes, or needs a real network's weights")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) or item.nodeid.removeprefix("tests/").startswith(SLOW_FILES):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """The CPU, none of the user's settings, and bytecode written as it is for users: DVC must ignore it."""
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SDRSIC_") and "TEST" not in name]:
            patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("SDRSIC_DEVICE", "cpu")
        patch.setenv("OMP_NUM_THREADS", "1")  # tests run side by side
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setenv("DVC_NO_ANALYTICS", "1")
        patch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path_factory.mktemp("dvc")))
        yield


@pytest.fixture(scope="session")
def sdrsic():
    """Runs the command in a process of its own, and checks its exit status and that there is no traceback."""

    def run(*arguments, cwd=None, status=0, env=None):
        command = [sys.executable, "-m", "sdrsic", *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def no_java(tmp_path_factory):
    """Environment variables under which `java` fails."""
    java = tmp_path_factory.mktemp("bin") / "java"
    java.write_text("#!/bin/sh\nexit 1\n")
    java.chmod(0o755)
    return {"PATH": f"{java.parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    write_dataset(folder, images=50)
    return folder


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    write_corpus(folder, pairs=200)
    return folder


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A file of random ResNet-18 weights."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    save_file(torchvision.models.resnet18().state_dict(), path)
    return path


@pytest.fixture(scope="session")
def warm():
    """Environment variables under which stages start at once. Tests of signals and of installing go without."""
    folder = ROOT / "tests/pipeline/warm"
    with tempfile.TemporaryDirectory() as short:  # a socket's path has at most 104 bytes
        command = [sys.executable, folder / "server.py", f"{short}/socket"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            yield {"SDRSIC_TEST_WARM": command[-1], "PYTHONPATH": f"{os.environ['PYTHONPATH']}{os.pathsep}{folder}"}
            server.kill()


@pytest.fixture(scope="module")
def browser():
    found = os.environ.get("SDRSIC_TEST_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not found:
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=[f"--disable-{name}" for name in OFFLINE])
