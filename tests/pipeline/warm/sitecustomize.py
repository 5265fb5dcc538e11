"""Hands stages, the check of params and `sdrsic caption` to server.py, if SDRSIC_TEST_WARM names its socket."""

import json
import os
import socket
import sys
from pathlib import Path

address, command = (
    os.environ.get("SDRSIC_TEST_WARM"),
    [word for word in sys.orig_argv[1:] if word not in ("-X", "utf8")],
)
if address and " ".join(command).startswith(("-m stages.", "-m sdrsic caption", "-m sdrsic.workspace.check")):
    job = {"module": command[1], "arguments": command[2:], "path": sys.path}
    job |= {"cwd": str(Path.cwd()), "env": {**os.environ}}
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], [0, 1, 2])
        server.sendall(json.dumps(job).encode() + b"\n")
        os._exit((server.recv(1) or b"\1")[0])
