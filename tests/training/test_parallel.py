"""Run under torchrun, this file checks the gradients on each rank."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from sdrsic.decoding.summarizer import SummarizerSettings
from sdrsic.runtime.torchrun import process_group
from sdrsic.training.fit import shared_loss
from sdrsic.training.pretraining import headline_task
from tests.helpers import CPU, caption_task, topic_task


def gradients(task, loss, rows):
    task.model.zero_grad()
    loss(np.array(rows)).backward()
    return [parameter.grad for parameter in task.model.parameters()]


def check(folder, corpus):
    summarizer = headline_task(corpus, SummarizerSettings(embedding=8, hidden=16, cutoffs=[20, 60]), CPU)
    summarizer.model.use_coverage = True
    for task in (caption_task(folder), topic_task(folder), summarizer):
        batches = [0, 1, 2, 3, 6], [1]  # uneven shares of weighted pairs, then a rank with nothing
        single, shared = [gradients(task, task.loss, rows) for rows in batches], shared_loss(task)
        for rows, expected in zip(batches, single, strict=True):
            torch.testing.assert_close(gradients(task, shared, rows), expected, rtol=1e-4, atol=1e-6)
            print("equal", flush=True)


def test_one_steps_gradient_on_two_ranks_is_the_single_processs(corpus, warm):
    options = (
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "-m",
        "tests.training.test_parallel",
        corpus,
    )
    env = os.environ | warm | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [sys.executable, "-m", "sdrsic.runtime.torchrun", *options], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("equal") == 2 * 3 * 2


if __name__ == "__main__":
    with process_group(), tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch), Path(sys.argv[1]))
