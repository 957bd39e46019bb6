"""Looks up the call stack, for what neither a user nor a trainer passes to a loader."""

import inspect
import os
import warnings
from collections.abc import Iterator
from itertools import dropwhile, islice, takewhile
from types import FrameType

# These iterate a user's dataset for purposes of their own: the commands, `diagnose`, and `from_iterable(dataset)`.
_WITH_OWN_LOADERS = ("headrace._cli", "headrace._diagnosis", "headrace._sources")
# Enough to see past a helper function, and too few to reach the launcher, which may differ between ranks.
_FRAMES_OF_A_SITE = 4


def frames() -> Iterator[FrameType]:
    """From the innermost outwards."""
    frame = inspect.currentframe()
    frame = frame.f_back if frame else None
    while frame:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_ours(frame: FrameType) -> bool:
    return module_of(frame).startswith("headrace.")


def is_for_own_use() -> bool:
    """Whether Headrace itself wants the loader that is being made, so that it is not for training."""
    return any(module_of(frame).startswith(_WITH_OWN_LOADERS) for frame in takewhile(_is_ours, frames()))


def call_site() -> str:
    """The lines of the user's program that led here. Folders are left out, as they may differ between machines.

    So are generators, as often only one rank has a progress bar around its loader.
    """
    outside = dropwhile(_is_ours, frames())
    functions = (frame for frame in outside if not frame.f_code.co_flags & inspect.CO_GENERATOR)
    callers = islice(functions, _FRAMES_OF_A_SITE)
    return " ".join(f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" for frame in callers)


def warn_caller(message: str) -> None:
    """Python shows a warning once for each line that it is blamed on, so that should be the user's."""
    own_frames = sum(1 for _ in takewhile(_is_ours, frames()))
    warnings.warn(message, stacklevel=own_frames)
