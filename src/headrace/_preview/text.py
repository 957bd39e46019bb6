"""Users' text, made safe to show and drawn in a font that has its letters."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from PIL import ImageDraw, ImageFont

LINE_HEIGHT = 16
_SIZE = 12
_LONGEST_LINE = 400
_NO_SUCH_LETTER = "\U0010fffd"
# Pillow's own font has little beyond ASCII. It looks for these where Linux, macOS and Windows keep fonts.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "arial.ttf", "msyh.ttc")


def printable(text: str) -> str:
    """With escapes for control characters, which could move a terminal's cursor or reorder a line."""
    return "".join(letter if letter.isprintable() else _escaped(letter) for letter in text)


def _escaped(letter: str) -> str:
    return ascii(letter)[1:-1]


@cache
def _own_font() -> Any:
    return ImageFont.load_default(_SIZE)


@cache
def _system_fonts() -> list[Any]:
    fonts = []
    for name in _SYSTEM_FONTS:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, _SIZE))
    return fonts


@lru_cache(4096)
def _has(font: Any, letter: str) -> bool:
    return letter.isascii() or bytes(font.getmask(letter)) != bytes(font.getmask(_NO_SUCH_LETTER))


def _legible(text: str) -> tuple[str, Any]:
    """Letters that the best font lacks become escapes, as empty boxes would make all names look alike."""
    text = printable(text[:_LONGEST_LINE])
    fonts = [_own_font(), *(() if text.isascii() else _system_fonts())]
    font = max(fonts, key=lambda font: sum(_has(font, letter) for letter in text))
    return "".join(letter if _has(font, letter) else _escaped(letter) for letter in text), font


def width_of(text: str) -> int:
    text, font = _legible(text)
    return int(font.getlength(text)) + 1


def write(draw: ImageDraw.ImageDraw, place: tuple[float, float], text: str, room: float, colour: Any) -> None:
    """One line, cut to `room` pixels."""
    text, font = _legible(text)
    kept, shown = len(text), text
    while kept and (width := font.getlength(shown)) > room:
        kept = min(kept - 1, int(kept * max(room, 0) / width) + 1)
        shown = text[:kept] + "..."
    draw.text((place[0], place[1] + _SIZE), shown, colour, font, anchor="ls")


def wrapped(text: str, room: int) -> Iterator[str]:
    line = ""
    for word in text.split(" "):
        if line and width_of(f"{line} {word}") > room:
            yield line
            line = ""
        line = f"{line} {word}" if line else word
    yield line
