"""A web server and S3 bucket on loopback, whose answers a test can script."""

import io
import re
import tarfile
import threading
import zlib
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape


def tar_of(*texts):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for number, text in enumerate(texts):
            info = tarfile.TarInfo(f"{number}.txt")
            info.size = len(text)
            tar.addfile(info, io.BytesIO(text.encode()))
    return file.getvalue()


def texts(dataset):
    return [sample["txt"] for sample in dataset]


class Seen(NamedTuple):
    method: str
    target: str
    headers: Message


class ScriptedStore(ThreadingHTTPServer):
    """It serves `objects` below `/bucket/`. `hook(request)` may answer instead, with (status, headers, body)."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.s3 = {"endpoint": self.url, "access_key_id": "dummy", "secret_access_key": "dummy"}
        self.objects = {}
        self.seen = []
        self.page_size = 1000
        self.hook = lambda request: None

    def handle_error(self, request, client_address):
        """Clients hang up whenever they like."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.query = dict(parse_qsl(urlsplit(self.path).query))
        self.server.seen.append(Seen(self.command, self.path, self.headers))
        status, headers, body = self.server.hook(self) or self.usual()
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_PUT = do_GET

    def usual(self):
        if "list-type" in self.query:
            return self._listing()
        key = unquote(urlsplit(self.path).path).removeprefix("/bucket/")
        return self.answer_with(self.server.objects[key]) if key in self.server.objects else (404, {}, b"")

    def answer_with(self, data):
        headers = {"ETag": f'"{zlib.crc32(data)}"'}
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not asked:
            return 200, headers, data
        first, last = int(asked[1]), min(int(asked[2]), len(data) - 1)
        if first > last:
            return 416, {}, b""
        return 206, {**headers, "Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]

    def _listing(self):
        objects, prefix = dict(self.server.objects), self.query.get("prefix", "")
        after = self.query.get("continuation-token", "")
        keys = [key for key in sorted(objects) if key.startswith(prefix) and key > after]
        deeper = {key for key in keys if "delimiter" in self.query and "/" in key[len(prefix) :]}
        subfolders = {prefix + key[len(prefix) :].partition("/")[0] + "/" for key in deeper}
        keys = [key for key in keys if key not in deeper]
        page = keys[: self.server.page_size]
        text = "".join(
            f"<Contents><Key>{_escaped(key)}</Key><Size>{len(objects[key])}</Size>"
            f'<ETag>"{zlib.crc32(objects[key])}"</ETag><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>'
            for key in page
        )
        if page != keys:
            text += f"<NextContinuationToken>{_escaped(page[-1])}</NextContinuationToken>"
        else:
            text += "".join(f"<CommonPrefixes><Prefix>{_escaped(key)}</Prefix></CommonPrefixes>" for key in subfolders)
        return 200, {}, f"<ListBucketResult>{text}</ListBucketResult>".encode()


def _escaped(key):
    return escape(key, {"\r": "&#13;"})
