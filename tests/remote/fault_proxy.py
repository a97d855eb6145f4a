"""An HTTP proxy on loopback that logs requests, delays them, and spoils the chosen ones."""

import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = ("reset", "short", "503", "429", "stall", "stall in body")


@dataclass
class Request:
    number: int
    method: str
    path: str
    range: str | None
    bytes: int = 0


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.upstream = HTTPConnection("127.0.0.1", self.server.proxy.upstream_port)
        with suppress(OSError):
            super().handle()
        self.upstream.close()

    def _reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def _stall(self):
        self.connection.settimeout(60)
        self.connection.recv(1)  # until the client gives up
        self.close_connection = True

    def _send(self, status, headers, length):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def _forward(self):
        proxy = self.server.proxy
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request, fault = proxy.note(self.command, self.path, self.headers.get("Range"))
        time.sleep(proxy.latency_s)
        if fault in ("reset", "stall"):
            return self._reset() if fault == "reset" else self._stall()
        if fault and fault.isdecimal():
            return self._send(int(fault), (), 0)
        dropped = ("Range", "Expect") if fault == "ignore range" else ()
        headers = {name: value for name, value in self.headers.items() if name not in dropped}
        self.upstream.request(self.command, self.path, body, headers)
        answer = self.upstream.getresponse()
        data = answer.read()
        length = answer.getheader("Content-Length", 0) if self.command == "HEAD" else len(data)
        status = 200 if fault == "range as 200" and answer.status == 206 else answer.status
        is_cut = fault in ("short", "stall in body") and data
        request.bytes = len(data) // 2 if is_cut else len(data)
        self._send(status, answer.getheaders(), length)
        self.wfile.write(memoryview(data)[: request.bytes])
        if is_cut:
            self.close_connection = True
            return self._stall() if fault == "stall in body" else None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _forward


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False

    def process_request(self, request, address):
        self.proxy.connections.add(request)
        super().process_request(request, address)

    def shutdown_request(self, request):
        self.proxy.connections.discard(request)
        request.close()


class FaultProxy:
    """`choose` gives a request's fault: one of FAULTS, a status, "ignore range", "range as 200"."""

    def __init__(self, upstream_port):
        self.upstream_port, self.port, self.connections = upstream_port, 0, set()
        self._lock, self._server = threading.Lock(), None
        self.reset()

    def reset(self):
        self.choose, self.latency_s, self.log = lambda request: None, 0, []
        if self._server is None:
            self._server = _Server(("127.0.0.1", self.port), _Handler)
            self._server.proxy, self.port = self, self._server.server_port
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def note(self, *facts):
        with self._lock:
            self.log.append(request := Request(len(self.log), *facts))
            return request, self.choose(request)

    def reads(self, word=""):
        """The ranged requests for more than a glance, of the paths with this word in them."""
        return [r for r in self.log if r.range and r.bytes > 1024 and word in r.path]

    def go_away(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
