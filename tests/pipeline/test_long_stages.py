"""Extraction, pretraining and training: interrupted by real signals, and shared among real processes."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import h5py
import numpy as np
import pandas as pd
import psutil
import pytest

from sdrsic.data.demo import write_dataset
from sdrsic.workspace.params import edit_yaml
from tests.pipeline.workspace import ran, recipe

OUTPUTS = "data/features", "data/summarizers", "data/trained", "metrics"
STAGES = "extract", "pretrain", "train_guided"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("more")
    write_dataset(folder, images=400)
    return folder


@pytest.fixture(scope="module")
def unbroken(finished, tmp_path_factory, images):
    """Each of the three stages runs for long enough to be caught at work."""
    workspace = finished.copy(tmp_path_factory.mktemp("unbroken"), images)
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["grid"]["models"].update(plain=[], topic=[])
        params["encoders"]["resnet18"]["image_size"] = 96
        params["summarizer"].update(epochs=12)
        params["models"]["sdrsic"].update(epochs=8)
    assert workspace.repro("train_guided") >= set(STAGES)
    return workspace


@contextmanager
def caught_at_work(workspace, stage, progress):
    command = [sys.executable, "-m", "sdrsic", "repro", "--force", "--single-item", stage]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # as at a terminal
    env = workspace.activated() | {"SDRSIC_TEST_WARM": "", "SHELL": "/bin/sh"}  # which stays between DVC and a stage
    with subprocess.Popen(command, cwd=workspace.root, env=env, **options) as run:
        try:
            while not any(workspace.root.glob(f".work/*/*/{progress}")):
                assert run.poll() is None, run.stdout.read()
                time.sleep(0.01)
            yield run
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)


@contextmanager
def unreaped():
    """Orphans stay as zombies, as they do in a container without an init. DVC takes those for running processes."""
    adopt_orphans = 36  # PR_SET_CHILD_SUBREAPER
    prctl = getattr(ctypes.CDLL(None), "prctl", lambda *_: None)
    prctl(adopt_orphans, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(adopt_orphans, 0, 0, 0, 0)


def terminate_after_refusing_a_second_run(run, workspace):
    os.killpg(run.pid, signal.SIGSTOP)
    assert "Another `sdrsic repro` is running" in workspace.shell("sdrsic repro", fails=True)
    assert "is busy" in workspace.shell("dvc repro pretrain", fails=True)
    assert "still running in another process" in workspace.shell("python -m stages.pretrain news", fails=True)
    run.terminate()
    os.killpg(run.pid, signal.SIGCONT)


def kill_the_command_alone(run, _):
    """DVC and then the stage notice that by themselves. So brief a stage could finish meanwhile, so it is held."""
    dvc, *_, stage = psutil.Process(run.pid).children(recursive=True)
    stage.suspend()
    run.kill()
    while dvc.is_running() and dvc.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)
    stage.resume()


@pytest.mark.parametrize(
    ("stage", "progress", "interrupt"),
    [
        ("extract", "*.float32", kill_the_command_alone),
        ("pretrain", "main.pt", terminate_after_refusing_a_second_run),
        ("train_guided", "checkpoint-0.pt", lambda run, _: os.killpg(run.pid, signal.SIGINT)),
    ],
    ids=["SIGKILL", "SIGTERM", "Ctrl-C"],
)
def test_an_interrupted_stage_resumes_to_the_unbroken_result(unbroken, tmp_path, images, stage, progress, interrupt):
    workspace = unbroken.copy(tmp_path, images)
    with unreaped(), caught_at_work(workspace, stage, progress) as run:
        interrupt(run, workspace)
        assert "Traceback" not in run.stdout.read()
        assert run.wait() != 0
    assert workspace.contents(*OUTPUTS).keys() < unbroken.contents(*OUTPUTS).keys()
    if stage == "train_guided":  # a change to code that the stage does not use keeps its checkpoint
        workspace.edit_code("metrics/bleu.py", "", "UNUSED = 1\n")
    assert "resuming after" in workspace.shell(f"sdrsic repro --force --single-item {stage}")
    assert workspace.contents(*OUTPUTS) == unbroken.contents(*OUTPUTS)


def test_two_ranks_extract_the_same_features_train_alike_and_invalidate_nothing(unbroken, tmp_path, images):
    workspace = unbroken.copy(tmp_path, images)
    workspace.env |= {"GLOO_SOCKET_IFNAME": "lo", "PET_LOCAL_ADDR": "127.0.0.1", "SDRSIC_LAUNCHER": "env"}
    command = recipe("One stage on several GPUs or machines").strip()
    assert ran(workspace.shell(f"{command} train_guided")) == set()
    with caught_at_work(
        workspace.at(workspace.root, SDRSIC_TORCHRUN=command.split('"')[1]), "pretrain", "main.pt"
    ) as run:
        os.killpg(run.pid, signal.SIGKILL)
        assert "coverage" not in run.stdout.read()  # which ends once no rank is left to write
    workspace.shell(f"{command} --force --single-item pretrain extract train_guided")

    features = "data/features/tiny-resnet18.h5"
    with h5py.File(workspace.root / features) as ours, h5py.File(unbroken.root / features) as single:
        assert dict(ours.attrs) == dict(single.attrs)
        assert all(np.array_equal(ours[name], single[name]) for name in ("ids", "features"))
    for name in ("news", "tiny-resnet18-sdrsic-news-0"):
        curve = f"metrics/curves/{name}/plots/metrics/loss.tsv"
        ours, single = (pd.read_csv(place.root / curve, sep="\t")["loss"] for place in (workspace, unbroken))
        assert len(ours) == len(single)  # only one rank wrote
        assert ours.mean() == pytest.approx(single.mean(), rel=0.15)  # at so high a rate, single epochs wander
    assert not ours.equals(single)  # each rank drew its own dropout
    assert not any(workspace.root.glob(".work/*/*/*"))


def test_features_of_another_encoder_or_other_images_are_refused_by_name(unbroken, finished, tmp_path, images):
    workspace, name = unbroken.copy(tmp_path, images), "data/features/tiny-resnet18.h5"
    (workspace.root / name).write_bytes((finished.root / name).read_bytes())
    train = "python -m stages.train_guided tiny resnet18 sdrsic news 0"
    assert f"{name} is from another encoder: its size is 64, not 96" in workspace.shell(train, fails=True)
    decode = "python -m stages.decode tiny resnet18 tiny-resnet18-nic-0"
    (workspace.root / "data/datasets/tiny/splits.json").write_bytes(
        (finished.root / "data/datasets/tiny/splits.json").read_bytes()
    )
    assert f"{name} was made from other images" in workspace.shell(decode, fails=True)
