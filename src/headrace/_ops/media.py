"""Opens bytes with FFmpeg, through PyAV, so that FFmpeg reads those bytes and nothing else.

Playlists, concat lists and QuickTime's references name other files and URLs. Three things each stop that: only the
caller's formats may open the bytes, no protocol is allowed, and FFmpeg's request for any other file is refused.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn

from headrace._core.extras import needing_extra

_BOX_HEADER_BYTES = 8
_LARGE_BOX_HEADER_BYTES = 16
_ESSENTIAL_BOXES = (b"mdat", b"moov", b"moof")


class MediaError(ValueError):
    """The bytes are damaged, cut short, past a limit or of another format. An op makes a `RowError` of it."""


def package_of_extra(package: str, extra: str) -> Any:
    with needing_extra(extra, f"Decoding {extra}"):
        return import_module(package)


@contextmanager
def opened_media(data: bytes | memoryview, formats: Sequence[str], extra: str, **more_options: str) -> Iterator[Any]:
    """Gives PyAV's container. Within the block, each error of FFmpeg's becomes a `MediaError`.

    Args:
        formats: FFmpeg's names of the demuxers that may open the bytes, such as `"mov"`, `"ogg"` and `"matroska"`.
        extra: The extra that the error names if PyAV is not installed.
        more_options: For FFmpeg's container. They cannot loosen the options that keep it from opening other files.
    """
    av = package_of_extra("av", extra)
    known_format = None
    if is_mp4(data):
        _require_whole_boxes(data)
        known_format = "mov"  # Probing for the format takes nearly as long as the rest of opening.
    options = {"format_whitelist": ",".join(formats), "protocol_whitelist": "none", "enable_drefs": "0"}
    options = more_options | options
    try:
        with av.open(
            _Bytes(data),
            "r",
            known_format,
            container_options=options,
            metadata_errors="replace",
            io_open=_refuse_to_open,
        ) as container:
            yield container
    except av.FFmpegError as error:
        # Some are also `OSError`s, which would count as failures of storage and be retried.
        raise MediaError(f"the file is damaged or of another format. FFmpeg says: {error.strerror}") from None


def is_mp4(data: bytes | memoryview) -> bool:
    return data[4:8] == b"ftyp"


class _Bytes:
    """Unlike `io.BytesIO`, it does not copy the whole file."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = data
        self._position = 0

    def read(self, size: int) -> bytes:
        part = bytes(self._data[self._position : self._position + size])
        self._position += len(part)
        return part

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """A damaged file may ask for any place. FFmpeg expects a negative answer then, and no exception."""
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._data)}
        if whence not in origins or not 0 <= origins[whence] + offset < 2**63:
            return -1
        self._position = origins[whence] + offset
        return self._position


def _refuse_to_open(url: str, flags: int, options: dict[str, str]) -> NoReturn:
    raise MediaError("the file refers to another file or a URL, which is never opened")


def _require_whole_boxes(data: bytes | memoryview) -> None:
    """FFmpeg takes an MP4 that is cut after its index for a shorter one."""
    place = 0
    while place + _BOX_HEADER_BYTES <= len(data):
        size = int.from_bytes(data[place : place + 4], "big")
        kind = data[place + 4 : place + _BOX_HEADER_BYTES]
        if size == 1:  # The size follows, in 64 bits.
            size = int.from_bytes(data[place + _BOX_HEADER_BYTES : place + _LARGE_BOX_HEADER_BYTES], "big")
        if size < _BOX_HEADER_BYTES:  # The box reaches to the end, wherever that is.
            return
        place += size
        if place > len(data) and kind in _ESSENTIAL_BOXES:
            raise MediaError(f"the MP4 is cut short: it has {len(data):,} of at least {place:,} bytes")
