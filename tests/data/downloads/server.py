"""A loopback HTTP server that honours ranges, and misbehaves on request."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files  # served under /origin/ and under /mirror/
        self.faults = []  # one for each coming request: a status, or a word that the handler knows
        self.retry_after = "7"
        self.requests = []  # (path, first byte asked for)
        self.closing = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        self.server.requests.append((self.path, start))
        fault = self.server.faults.pop(0) if self.server.faults else None
        content = self.server.files.get(self.path.split("/", 2)[2])
        if fault == "silent":
            self.server.closing.wait()
        elif fault == "hang up":
            return
        elif fault == "redirect":
            self.answer(302, {"Location": self.path.replace("/origin/", "/mirror/")})
        elif isinstance(fault, int):
            self.answer(fault, {"Retry-After": self.server.retry_after} if fault == 429 else {})
        elif content is None:
            self.answer(404, {})
        elif start >= len(content):
            self.answer(416, {})
        else:
            self.send_file(content, 0 if fault == "no ranges" else start, fault)

    def send_file(self, content, start, fault):
        headers = {} if fault == "cut, no length" else {"Content-Length": len(content) - start}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        if self.path.endswith(".gz"):
            headers["Content-Encoding"] = "gzip"
        self.answer(206 if start else 200, headers)
        self.wfile.write(content[start : start + 100] if str(fault).startswith("cut") else content[start:])

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass
