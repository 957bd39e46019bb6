"""A few frames of a video file that the chain has not decoded."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from headrace._ops.media import MediaError
from headrace._ops.video.clip import Clip
from headrace._ops.video.recipe import upright_frames
from headrace._sources.sampling import spread


def frames_of_video(data: bytes, most: int) -> list[Any]:
    """Spread over its length. A damaged file stands for itself, and its panel says so. Without PyAV there are none."""
    if not find_spec("av"):
        return []
    try:
        clip = Clip(np.frombuffer(data, np.uint8), lambda timeline: spread(len(timeline.starts), most))
        return list(upright_frames(clip))
    except MediaError:
        return [data]
