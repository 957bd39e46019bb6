"""The text of one CSV file, as UTF-8."""

import codecs

from headrace._core.machine import memory_state
from headrace._sources.other_formats import other_format
from headrace._storage.compression import DamagedStream, inflate, looks_compressed
from headrace._storage.file import File
from headrace._storage.names import uncompressed
from headrace._storage.sequential import head_of, opened, pieces_of

# Parsing needs room for the text, for its cells with their offsets, and for the columns.
_SHARE_OF_MEMORY = 1 / 8


def room_for_text() -> int:
    """For all files of one dataset."""
    _, total_bytes = memory_state()
    return int(_SHARE_OF_MEMORY * total_bytes)


def utf8_content(file: File, encoding: str, room: int) -> bytes:
    """Inflated, and without a byte-order mark."""
    head = head_of(file)
    # A text may start with two letters that pass for the header of zlib, as `x^` and `HK` do.
    is_compressed = looks_compressed(head) and (uncompressed(file.name) != file.name or not _is_text(head))
    if not is_compressed and file.size > room:
        raise _too_large(file)
    pieces = []
    with opened(file) as content:
        try:
            for piece in inflate(content) if is_compressed else pieces_of(content):
                room -= len(piece)
                if room < 0:
                    raise _too_large(file)
                pieces.append(piece)
        except DamagedStream as error:
            raise ValueError(f"{file}: {error}.") from None
    stored = b"".join(pieces)
    try:
        is_utf8_already = encoding == "utf-8" and stored.isascii()
        text = stored if is_utf8_already else stored.decode(encoding).encode()
    except UnicodeError as error:
        line = stored.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise _not_text(file, head, f"{encoding} text, from line {line:,} on") from None
    if b"\0" in text:
        raise _not_text(file, head, f"{encoding} text, as it holds zero bytes")
    return text.removeprefix(codecs.BOM_UTF8)


def _is_text(head: bytes) -> bool:
    return all(byte >= 32 or byte in b"\t\r\n" for byte in head)


def _too_large(file: File) -> ValueError:
    return ValueError(
        f"With {file}, the tables pass the limit of {room_for_text():,} bytes, which is an eighth of the memory. "
        "Convert them to Parquet, which is read by row group."
    )


def _not_text(file: File, head: bytes, what: str) -> ValueError:
    advice = other_format(file, head)
    if head.startswith(b"PK\3\4"):
        advice = "It is a zip archive or a workbook. Unpack it, or save the sheet as CSV"
    elif advice is None or "read_csv" in advice:
        advice = "Pass its encoding, such as encoding='cp1252' for Excel's CSV or 'utf-16' for its Unicode text"
    return ValueError(f"{file} is not {what}. {advice}.")
