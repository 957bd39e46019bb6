"""Serves a folder on loopback as a distant store would: with ranges, latency and, for tests, faults.

It speaks plain HTTP, and enough of S3 to read and list, with the folder's subfolders as buckets.
"""

import os
import random
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

Fault = int | str | None
"""A status to answer with, `"stall"`, `"cut"` (half of the body), `"drop"` (no answer), or None."""


class Served(NamedTuple):
    method: str
    path: str
    start: int
    size: int
    """Of the body that was sent."""


class SlowServer(ThreadingHTTPServer):
    daemon_threads, request_queue_size = True, 256

    def __init__(self, folder: Path, latency: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.latency, self.url = folder, latency, f"http://127.0.0.1:{self.server_port}"
        self.fault: Callable[[str, str], Fault] = lambda method, path: None
        self.ignores_ranges = False
        self.served: list[Served] = []
        self.in_flight = self.most_in_flight = 0
        self.closing, self.lock = threading.Event(), threading.Lock()

    @property
    def s3_options(self) -> dict[str, str]:
        return {"endpoint": self.url, "access_key_id": "dummy", "secret_access_key": "dummy-secret", "region": "x"}

    @property
    def bytes_sent(self) -> int:
        return sum(request.size for request in self.served if request.start >= 0)

    def fail_at_random(self, share: float, faults: list[Fault]) -> None:
        rng = random.Random(0)
        self.fault = lambda method, path: rng.choice(faults) if rng.random() < share else None

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients hang up whenever they like."""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: SlowServer

    def log_message(self, *arguments: Any) -> None:
        pass

    def do_GET(self) -> None:
        server, url = self.server, urlsplit(self.path)
        with server.lock:
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(server.latency)
        with server.lock:
            server.in_flight -= 1
        name, query = unquote(url.path).strip("/"), parse_qs(url.query)
        fault, path = server.fault(self.command, name), server.folder / name
        if fault in ("stall", "drop"):
            server.served.append(Served(self.command, name, 0, 0))
            server.closing.wait(60 if fault == "stall" else 0)
            self._hang_up()
        elif isinstance(fault, int):
            self._answer(fault, name, f"<Error>{escape(self.path)} {self.headers['Authorization']}</Error>".encode())
        elif "list-type" in query:
            self._answer(200, name, _listing(path, query.get("prefix", [""])[0], "delimiter" in query))
        elif path.is_file():
            self._send(name, path, is_cut=fault == "cut")
        else:
            self._answer(404, name, b"<Error><Code>NoSuchKey</Code></Error>")

    do_HEAD = do_GET

    def _hang_up(self) -> None:
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def _answer(self, status: int, name: str, body: bytes) -> None:
        self.server.served.append(Served(self.command, name, -1, len(body)))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def _send(self, name: str, path: Path, is_cut: bool) -> None:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            asked = (
                None if self.server.ignores_ranges else re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
            )
            start, end = (
                (int(asked[1]), min(int(asked[2] or status.st_size) + 1, status.st_size))
                if asked
                else (0, status.st_size)
            )
            if asked and start >= end:
                return self._answer(416, name, b"")
            size = 0 if self.command == "HEAD" else (end - start) // (1 + is_cut)
            self.server.served.append(Served(self.command, name, start, size))
            self.send_response(206 if asked else 200)
            if asked:
                self.send_header("Content-Range", f"bytes {start}-{end - 1}/{status.st_size}")
            self.send_header("Content-Length", str(end - start))
            self.send_header("ETag", _tag(status))
            self.send_header("Last-Modified", formatdate(status.st_mtime, usegmt=True))
            self.end_headers()
            if size:
                self.connection.sendfile(file, start, size)
        if is_cut:
            self._hang_up()


def _tag(status: os.stat_result) -> str:
    return f'"{status.st_mtime_ns:x}-{status.st_size:x}"'


def _listing(bucket: Path, prefix: str, is_shallow: bool) -> bytes:
    entries = []
    for path in sorted((bucket / prefix.rpartition("/")[0]).glob("*" if is_shallow else "**/*")):
        if (key := path.relative_to(bucket).as_posix()).startswith(prefix) and path.is_file():
            status = path.stat()
            modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(status.st_mtime))
            fields = {"Key": key, "LastModified": modified, "ETag": _tag(status), "Size": str(status.st_size)}
            entries.append(
                f"<Contents>{''.join(f'<{tag}>{escape(text)}</{tag}>' for tag, text in fields.items())}</Contents>"
            )
    return f"<ListBucketResult><IsTruncated>false</IsTruncated>{''.join(entries)}</ListBucketResult>".encode()
