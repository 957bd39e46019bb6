"""What the status and the headers of an HTTP response mean."""

import errno
import re
import time
from email.utils import mktime_tz, parsedate_tz
from http.client import responses as status_names

from headrace._storage.stores import store
from headrace._storage.stores.client import Response
from headrace._storage.stores.store import Failure

_CONTENT_RANGE = re.compile(r"bytes[ =](?:(\d+)-\d+|\*)/(\d+|\*)")
# Only the code is taken from an error's body. The rest may repeat the request, with its credentials.
_ERROR_CODE = re.compile(rb"<Code>([A-Za-z.]{1,50})</Code>")
# As in `RateLimit: "api";r=0;t=55`, which the Hugging Face Hub sends instead of `Retry-After`.
_SECONDS_TO_RESET = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)")
_PASSING_STATUSES = (408, 429)
_LASTING_STATUSES = (501, 505)
_PASSING_CODES = ("RequestTimeout", "SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded")


def version_of(response: Response) -> str | None:
    if tag := store.version_from_tag(response.headers.get("etag")):
        return tag
    return store.version_from_time(_timestamp(response.headers.get("last-modified")) or 0)


def size_of(response: Response) -> int | None:
    """The size of the whole object, if the response states it."""
    if response.status in (206, 416):
        stated = _CONTENT_RANGE.match(response.headers.get("content-range", ""))
        size = stated[2] if stated else ""
    else:
        size = response.headers.get("content-length", "")
    return int(size) if size.isdecimal() else None


def first_byte_of(response: Response) -> int | None:
    """Where in the object the body begins."""
    if response.status != 206:
        return 0
    stated = _CONTENT_RANGE.match(response.headers.get("content-range", ""))
    return int(stated[1]) if stated and stated[1] else None


def error_code_of(response: Response) -> str:
    """Such as `ExpiredToken`. This uses up the body."""
    found = _ERROR_CODE.search(response.beginning())
    return found[1].decode() if found else ""


def failure_of(response: Response, code: str, advice_if_refused: str) -> Failure:
    status = response.status
    answer = f"{status} {code or status_names.get(status, '')}".strip()
    if status in _PASSING_STATUSES or code in _PASSING_CODES or (status >= 500 and status not in _LASTING_STATUSES):
        return Failure(errno.EIO, f"{{url}}: the server answered {answer}", retry_after=_retry_after(response))
    if status in (404, 410):
        return store.missing()
    if status in (401, 403):
        return Failure(errno.EACCES, f"access to {{url}} was refused ({answer}). {advice_if_refused}")
    if status == 416:
        return store.changed()
    return Failure(errno.EINVAL, f"{{url}}: the server answered {answer}")


def _retry_after(response: Response) -> float:
    stated = response.headers.get("retry-after", "").strip()
    if stated.isdecimal():
        return float(stated)
    if then := _timestamp(stated):
        now = _timestamp(response.headers.get("date")) or time.time()  # The server's clock may differ from ours.
        return max(0, then - now)
    reset = _SECONDS_TO_RESET.search(response.headers.get("ratelimit", ""))
    return float(reset[1]) if reset else 0


def _timestamp(date: str | None) -> int | None:
    parsed = parsedate_tz(date) if date else None
    return mktime_tz(parsed) if parsed else None
