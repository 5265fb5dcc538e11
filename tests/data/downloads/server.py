"""A loopback HTTP server that misbehaves on request."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files  # served under /origin/ and under /mirror/
        self.faults = []  # one for each coming request: a status, or a word that the handler knows
        self.requests = []
        self.closing = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        fault = self.server.faults.pop(0) if self.server.faults else None
        content = self.server.files.get(self.path.split("/", 2)[2])
        if fault == "silent":
            self.server.closing.wait()
        elif isinstance(fault, int) or content is None:
            self.answer(fault or 404, {})
        elif fault != "hang up":
            headers = {} if fault == "cut, no length" else {"Content-Length": len(content)}
            self.answer(200, headers | ({"Content-Encoding": "gzip"} if self.path.endswith(".gz") else {}))
            self.wfile.write(content[:100] if fault else content)

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass
