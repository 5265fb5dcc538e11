"""A local server of files that sends ranges and logs them. It is a process, as GDAL can hold the interpreter's lock."""

import json
import re
import subprocess
import sys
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
        sent = content * (self.command == "GET")
        with Path("log").open("a") as log:
            print(json.dumps([path.name, len(sent)]), file=log)
        self.send_response(404 if not whole else 206 if asked else 200)
        self.send_header("Content-Length", len(content))
        if asked:
            self.send_header("Content-Range", f"bytes {asked[1]}-{int(asked[1]) + len(content) - 1}/{len(whole)}")
        self.end_headers()
        self.wfile.write(sent)

    do_HEAD = do_GET


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
