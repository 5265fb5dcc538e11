"""Hands the project's commands and `dvc repro` to server.py, if SDRSIC_TEST_WARM names its socket."""

import json
import os
import socket
import sys
from pathlib import Path

address = os.environ.get("SDRSIC_TEST_WARM")
command = [word for word in sys.orig_argv[1:] if word not in ("-X", "utf8", "-u")]
if command and Path(command[0]).name in ("sdrsic", "dvc"):
    command[:1] = "-m", Path(command[0]).name
SERVED = "-m stages.", "-m sdrsic ", "-m sdrsic.workspace.", "-m sdrsic.runtime.dvc", "-m dvc repro", "-m dvc status"
SERVED += tuple(f"-m dvc {name}" for name in ("cache", "push", "pull", "remote", "checkout", "stage", "commit", "dag"))
SERVED += tuple(f"-m dvc {name}" for name in ("params", "metrics", "plots", "exp show", "exp exec-run"))
SERVED += "-m sdrsic.runtime.torchrun", "-m tests.", "-m dvc init"
SERVED += "-m dvc exp run --name", "-m dvc exp run --queue"
if address and " ".join(command).startswith(SERVED):
    job = {"module": command[1], "arguments": command[2:], "path": sys.path}
    job |= {"cwd": str(Path.cwd()), "env": {**os.environ}}
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], [0, 1, 2])
        server.sendall(json.dumps(job).encode() + b"\n")
        os._exit((server.recv(1) or b"\1")[0])
