"""What the servers for GCS and the Hub share: a thread on loopback, JSON, and ranges."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote


class Handler(BaseHTTPRequestHandler):
    """Each of `routes` is a method, a pattern for the path, and the name of what answers it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    routes = ()

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def _route(self):
        self.state = self.server.state
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        self.query = dict(parse_qsl(query))
        for method, pattern, name in self.routes:
            if method == self.command and (found := re.fullmatch(pattern, path)):
                return getattr(self, name)(*(unquote(part or "") for part in found.groups()))
        self.send_json(404, {"error": f"no route for {self.command} {path}"})

    do_GET = do_POST = _route

    def send(self, status, data=b"", headers=()):
        self.send_response_only(status)
        for name, value in {**dict(headers), "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def send_json(self, status, value, headers=()):
        headers = {"Content-Type": "application/json", **dict(headers)}
        self.send(status, json.dumps(value).encode(), headers)

    def send_range(self, data, headers):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.send(200, data, headers)
        start, stop = int(asked[1]), min(len(data), int(asked[2] or len(data)) + 1)
        if start >= len(data):
            return self.send(416, b"", {"Content-Range": f"bytes */{len(data)}"})
        sent = f"bytes {start}-{stop - 1}/{len(data)}"
        self.send(206, data[start:stop], {**headers, "Content-Range": sent})


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False


@contextmanager
def serving(handler, state):
    """Gives the port."""
    with _Server(("127.0.0.1", 0), handler) as server:
        server.state = state
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()
