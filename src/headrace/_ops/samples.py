"""How the numbers that Pillow gives for an image relate to those in its file."""

from typing import NamedTuple


class Samples(NamedTuple):
    bits: int
    """In the file."""
    factor: int = 1
    """By which Pillow multiplies grey values."""
    is_inverted: bool = False
    """Whether 0 stands for white, and Pillow leaves it so."""
