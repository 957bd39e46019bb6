"""What a few video files of a column have in common."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from headrace._ops.media import MediaError
from headrace._ops.video.clip import Clip

# In some containers only decoding all of a video counts its frames.
_MOST_OPENED = 24


class Video(NamedTuple):
    codec: str
    height: int
    width: int
    frames: int
    seconds: float


def opened_videos(files: Sequence[bytes]) -> tuple[list[Video], int]:
    """Those of the first few that can be read, and how many were tried. Without PyAV, none is."""
    tried = files[:_MOST_OPENED] if find_spec("av") else []
    videos = []
    for file in tried:
        with suppress(MediaError):
            clip = Clip(np.frombuffer(file, np.uint8), lambda timeline: np.array([0]))
            videos.append(Video(clip.codec, *clip.size, len(clip.timeline.starts), clip.timeline.end))
    return videos, len(tried)
