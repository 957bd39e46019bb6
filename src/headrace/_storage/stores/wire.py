"""HTTP/1.1 messages on an open socket.

`http.client` reads headers with the parser for e-mail, which costs more than all the rest of a small request.
"""

import re
import socket
from collections.abc import Iterator, Mapping

_PIECE_BYTES = 2**18
_LONGEST_LINE = 2**16
_MOST_HEADERS = 200
_TARGET = re.compile(r"[!-~]+")
_LINE_BREAK = re.compile(r"[\r\n\0]")
_STATUS_LINE = re.compile(r"HTTP/1\.([01]) +(\d{3})\b", re.ASCII)
_CHUNK_SIZE = re.compile(r"[0-9a-fA-F]{1,15}\b")


class Wire:
    """One connection, for one request at a time. What breaks the protocol is a ConnectionError."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._input = connected.makefile("rb", _LONGEST_LINE)
        self.can_be_reused = False
        """Whether the last response has been read to its end, and the server will take another request."""

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def become_tunnel(self, host: str, headers: Mapping[str, str]) -> None:
        """Asks a proxy to pass all further bytes to `host`. The socket stays open, and this wire is used up."""
        with self._input:
            self.send("CONNECT", host, {"host": host, **headers}, None)
            status, _, _ = self.receive("CONNECT")
        if status != 200:
            raise ConnectionError(f"the proxy answered {status}")

    def send(self, method: str, target: str, headers: Mapping[str, str], content: bytes | None) -> None:
        lines = [f"{name}: {value}" for name, value in headers.items()]
        if not _TARGET.fullmatch(target) or _LINE_BREAK.search("".join(lines)):
            raise ValueError("A request may not hold line breaks.")
        if content is not None:
            lines.append(f"content-length: {len(content)}")
        self.can_be_reused = False
        self._socket.sendall("\r\n".join([f"{method} {target} HTTP/1.1", *lines, "", ""]).encode("latin-1"))
        # In pieces, since the timeout applies to each call as a whole.
        for start in range(0, len(content or b""), _PIECE_BYTES):
            self._socket.sendall(memoryview(content or b"")[start : start + _PIECE_BYTES])

    def receive(self, method: str) -> tuple[int, dict[str, str], Iterator[bytes]]:
        """The status, the headers by their names in lower case, and the pieces of the body."""
        status = 100
        while status < 200:  # Interim responses, such as early hints, are passed over.
            status_line = _STATUS_LINE.match(self._line())
            if not status_line:
                raise ConnectionError("the answer is not HTTP")
            status = int(status_line[2])
            headers = self._headers()
        stays_open = status_line is not None and status_line[1] == "1"
        stays_open = stays_open and "close" not in headers.get("connection", "").lower()
        has_body = method != "HEAD" and status not in (204, 304)
        return status, headers, self._body(headers, has_body, stays_open)

    def _line(self) -> str:
        line = self._input.readline(_LONGEST_LINE)
        if not line.endswith(b"\n"):
            raise ConnectionError("the response ended early")
        return line.decode("latin-1").strip(" \t\r\n")

    def _headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        for _count in range(_MOST_HEADERS):
            line = self._line()
            if not line:
                return headers
            name, _, value = line.partition(":")
            headers[name.lower()] = value.lstrip(" \t")
        raise ConnectionError(f"the answer has more than {_MOST_HEADERS} headers")

    def _body(self, headers: Mapping[str, str], has_body: bool, stays_open: bool) -> Iterator[bytes]:
        length = headers.get("content-length", "")
        if not has_body:
            pass
        elif "chunked" in headers.get("transfer-encoding", "").lower():
            yield from self._chunks()
        elif length.isdecimal():
            yield from self._exactly(int(length))
        else:  # The body ends with the connection.
            stays_open = False
            while piece := self._input.read(_PIECE_BYTES):
                yield piece
        self.can_be_reused = stays_open

    def _exactly(self, count: int) -> Iterator[bytes]:
        while count:
            piece = self._input.read(min(count, _PIECE_BYTES))
            if not piece:
                raise ConnectionError("the response ended early")
            count -= len(piece)
            yield piece

    def _chunks(self) -> Iterator[bytes]:
        while True:
            stated = _CHUNK_SIZE.match(self._line())
            if not stated:
                raise ConnectionError("the answer is not HTTP")
            size = int(stated[0], 16)
            if not size:
                self._headers()  # The trailer.
                return
            yield from self._exactly(size)
            if self._line():
                raise ConnectionError("the answer is not HTTP")
