"""The core's walks over WAV, FLAC, MP3 and Ogg, and the excerpts that it gives to libsndfile.

An input is a byte of options and a file. The checksums of Ogg's pages and FLAC's frames are repaired here.
"""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

import headrace as hr
import headrace.transforms as T
from fuzz.checks import clear_errors

_RATE = 8000
_FORMATS = (("WAV", "PCM_U8"), ("WAV", "IMA_ADPCM"), ("RF64", "ULAW"), ("FLAC", "PCM_16"), ("MP3", None), ("OGG", None))
_ID3 = b"ID3\4\0\0\0\0\0\5hello"
_APE = b"APETAGEX" + (2000).to_bytes(4, "little") + (32).to_bytes(4, "little") + bytes(16)
_TAGS = _APE + b"LYRICSBEGIN000011LYRICS200" + b"TAG" + bytes(125)
_OGG_HEADER_BYTES = 27
_FLAC_SYNC = b"\xff\xf8"


def _written(format: str, subtype: str | None) -> bytes:
    length = 9000 if format == "FLAC" else 1500  # That is three frames of FLAC.
    file = io.BytesIO()
    soundfile.write(file, np.arange(length) % 2000 / 8192, _RATE, subtype, format=format)
    return file.getvalue()


def seeds() -> Iterator[bytes]:
    for options, (format, subtype) in enumerate(_FORMATS):
        file = _written(format, subtype)
        yield bytes([options]) + file
        if format in ("FLAC", "MP3"):
            yield bytes([4]) + _ID3 + file + _TAGS


def _table(polynomial: int) -> list[int]:
    table = []
    for byte in range(256):
        value = byte << 24
        for _ in range(8):
            value = (value << 1 ^ (polynomial if value >> 31 else 0)) & 0xFFFFFFFF
        table.append(value)
    return table


_OGG_TABLE = _table(0x04C11DB7)
_FLAC_TABLE = _table(0x8005 << 16)  # Its 16 bits are the upper ones.


def _checksum(data: bytes | bytearray, table: list[int]) -> int:
    value = 0
    for byte in data:
        value = (value << 8 & 0xFFFFFFFF) ^ table[value >> 24 ^ byte]
    return value


def _repaired_ogg(file: bytes) -> bytes:
    pages = bytearray(file)
    start = 0
    while start + _OGG_HEADER_BYTES <= len(pages):
        sizes = start + _OGG_HEADER_BYTES
        body = sizes + pages[sizes - 1]
        end = body + sum(pages[sizes:body])
        pages[start + 22 : start + 26] = bytes(4)
        pages[start + 22 : start + 26] = _checksum(pages[start:end], _OGG_TABLE).to_bytes(4, "little")
        start = end
    return bytes(pages)


def _repaired_flac(file: bytes) -> bytes:
    """A frame is taken to reach from one sync code to the next."""
    header, *frames = file.split(_FLAC_SYNC)
    parts = [header]
    for frame in frames:
        content = _FLAC_SYNC + frame[:-2]
        parts.append(content + (_checksum(content, _FLAC_TABLE) >> 16).to_bytes(2, "big"))
    return b"".join(parts)


def run(data: bytes, folder: Path) -> None:
    options, file = int.from_bytes(data[:1]), data[1:]
    if file.startswith(b"OggS"):
        file = _repaired_ogg(file)
    elif file.startswith(b"fLaC"):
        file = _repaired_flac(file)
    decode = T.DecodeAudio(_RATE if options & 1 else None, mono=bool(options & 2))
    sounds = hr.from_arrays({"x": [file] * 3}).transform("x", decode, T.RandomClip(0.02, pad_if_needed=True))
    with clear_errors(folder):
        assert len(sounds.batch(3)[0]["x"]) == 3
