"""A proxy on loopback that may speak TLS, logs requests, delays them, and spoils chosen ones."""

import re
import select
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
    headers: dict
    body: bytes
    bytes: int = 0

    def writes(self, name=""):
        """GCS and the Hub have the file's name in the body."""
        names = re.findall(rb'"(?:name|path)": ?"[^"]*"', self.body)
        is_upload = self.method in ("PUT", "POST") and "paths-info" not in self.path
        return is_upload and name in f"{self.path} {names}"

    @property
    def is_read(self):
        """Whether it asks for more of a file than a web server needs to tell the status."""
        return self.range not in (None, "bytes=0-0") and "/resolve/" not in self.path


def _has_closed(connection):
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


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
        asked = self.headers.get("Range") or self.headers.get("x-ms-range")
        request, fault = proxy.note(self.command, self.path, asked, dict(self.headers), body[:999])
        time.sleep(proxy.latency_s)
        if fault in ("reset", "stall"):
            return self._reset() if fault == "reset" else self._stall()
        if isinstance(fault, tuple):
            return self._send(fault[0], fault[1].items(), 0)
        if fault and fault.isdecimal():
            return self._send(int(fault), (), 0)
        dropped = ("Range", "Expect") if fault == "ignore range" else ()
        headers = {name: value for name, value in self.headers.items() if name not in dropped}
        if self.upstream.sock and _has_closed(self.upstream.sock):  # as Azurite does when idle
            self.upstream.close()
        self.upstream.request(self.command, self.path, body, headers)
        answer = self.upstream.getresponse()
        data = answer.read()
        if fault == "missing as 403" and answer.status == 404:
            return self._send(403, (), 0)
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

    def get_request(self):
        request, address = super().get_request()
        if tls := self.proxy.tls:  # the handshake is left to the connection's thread
            request = tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False)
        return request, address

    def process_request(self, request, address):
        self.proxy.connections.add(request)
        super().process_request(request, address)

    def shutdown_request(self, request):
        self.proxy.connections.discard(request)
        request.close()


class FaultProxy:
    """`choose` gives a request's fault: one of FAULTS, a status, a status and its headers,
    "ignore range", "range as 200" or "missing as 403"."""

    def __init__(self, upstream_port, tls=None):
        self.tls = tls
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
                socket.socket.shutdown(connection, socket.SHUT_RDWR)  # beneath any TLS
