"""A local server of files that sends ranges and logs them. It is a process, as GDAL can hold the interpreter's lock.

``Server.misbehave`` makes it refuse, stall or redirect for one file.
"""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple


class Server(NamedTuple):
    folder: Path
    url: str

    def requests(self):
        """Each one's file, and the bytes that were sent."""
        return [tuple(json.loads(line)) for line in (self.folder / "log").read_text().splitlines()]

    def misbehave(self, name, **rules):
        """``busy`` answers so many requests with 503, and ``stall`` none; both spare the bytes before ``after``.

        ``needs`` is a text that the query or the Authorization header must hold, and ``moved`` is a redirection.
        """
        (self.folder / f"{name}.rules").write_text(json.dumps(rules))


@contextmanager
def serving(folder):
    folder.mkdir()
    (folder / "log").touch()
    with subprocess.Popen([sys.executable, "-I", __file__], cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            yield Server(folder, f"http://127.0.0.1:{int(process.stdout.readline())}")
        finally:
            process.kill()


class Ranges(BaseHTTPRequestHandler):
    def do_GET(self):
        path = Path(Path(self.path.partition("?")[0]).name)
        whole = path.read_bytes() if path.is_file() else b""
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        content = whole[int(asked[1]) : int(asked[2]) + 1] if asked else whole
        if self.misbehaves(Path(f"{path}.rules"), int(asked[1]) if asked else 0):
            return
        sent = content * (self.command == "GET")
        with Path("log").open("a") as log:
            print(json.dumps([path.name, len(sent)]), file=log)
        self.send_response(404 if not whole else 206 if asked else 200)
        self.send_header("Content-Length", len(content))
        if whole.startswith(b"{"):
            self.send_header("Content-Type", "application/json")
        if asked:
            self.send_header("Content-Range", f"bytes {asked[1]}-{int(asked[1]) + len(content) - 1}/{len(whole)}")
        self.end_headers()
        self.wfile.write(sent)

    do_HEAD = do_GET

    def do_POST(self):
        """Send the file that the body names as its page."""
        self.path = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["page"]
        self.command = "GET"
        self.do_GET()

    def misbehaves(self, file, start):
        rules = json.loads(file.read_text()) if file.exists() else {}
        if start < rules.get("after", 0):
            return False
        if rules.get("stall"):
            threading.Event().wait()
        if rules.get("busy"):
            file.write_text(json.dumps(rules | {"busy": rules["busy"] - 1}))
            self.send_response(503)
        elif rules.get("needs", "") not in f"{self.path} {self.headers['Authorization']}":
            self.send_response(403)
        elif "moved" in rules:
            self.send_response(302)
            self.send_header("Location", rules["moved"])
        else:
            return False
        self.send_header("Content-Length", 0)
        self.end_headers()
        return True

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
