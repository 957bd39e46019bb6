"""The names of a value's axes. They tell a clip or a sound from an image, which a shape alone cannot."""

from collections.abc import Sequence
from typing import TypeAlias

from headrace._core.errors import require_choice

Axes: TypeAlias = tuple[str, ...]

TIME, HEIGHT, WIDTH, CHANNEL = "time", "height", "width", "channel"
FREQUENCY = "frequency"

PLANES: Axes = (CHANNEL, HEIGHT, WIDTH)
"""What `channels_first=True` stands for."""
STILLS: tuple[Axes, ...] = ((HEIGHT, WIDTH), (HEIGHT, WIDTH, CHANNEL))
CLIPS: tuple[Axes, ...] = ((TIME, HEIGHT, WIDTH), (TIME, HEIGHT, WIDTH, CHANNEL))
CLIP_OF_PLANES: Axes = (TIME, *PLANES)


def as_axes(given: str | Sequence[str]) -> Axes:
    """Takes a list of names, or one string with spaces or commas between them."""
    names = given.replace(",", " ").split() if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not names:
        raise TypeError(f"axes must be names in order, as in 'time height width channel'; got {given!r}.")
    for name in names:
        require_choice("the name of an axis", name, (TIME, HEIGHT, WIDTH, CHANNEL, FREQUENCY))
    if len(set(names)) < len(names):
        raise ValueError(f"Each axis needs a name of its own; got {given!r}.")
    return tuple(map(str, names))


def axes_text(axes: Axes) -> str:
    return " x ".join(axes)


def misfit_of(axes: Axes, shape: tuple[int | None, ...]) -> str | None:
    """Why these cannot be the axes of this shape, if they cannot."""
    if len(axes) == len(shape):
        return None
    return f"the shape {shape} does not fit the axes {axes_text(axes)}"
