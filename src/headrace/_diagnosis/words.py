"""Figures as a reader wants them."""

import textwrap

_WIDTH = 100


def figure(value: float) -> str:
    """Three digits or more, and no exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 4}f}"


def milliseconds(seconds: float) -> str:
    return f"{figure(seconds * 1000)} ms"


def wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False
    )
