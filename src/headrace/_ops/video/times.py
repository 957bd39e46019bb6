"""Tells whether the times at which frames are shown fit the times at which they are decoded."""

from typing import Any

import numpy as np

from headrace._core.memory import Array

# No codec shows a frame after more than 16 that are stored later. Each field may have a packet.
MOST_OVERTAKEN = 32
# A cut may take up to 16 B-frames, which refer to each other in up to five levels.
_LONGEST_HOLE_IN_FRAMES, _HOLES_OF_A_CUT = 17, 5


def are_times_odd(stamps: Array, decoding_times: Array, is_key: Array) -> bool:
    """Whether a frame seems to have moved in time. That proves no damage, but only decoding can tell the order."""
    order = stamps.argsort(kind="stable")
    overtaken = np.abs(order - np.arange(len(order))).max(initial=0)
    if not overtaken:
        return False
    follows_later_frame = stamps < np.maximum.accumulate(stamps)
    if overtaken > MOST_OVERTAKEN or follows_later_frame[is_key].any():
        return True
    in_order = stamps[order]
    steps, decoding_steps = in_order[1:] - in_order[:-1], decoding_times[1:] - decoding_times[:-1]
    shortest, longest = decoding_steps.min(), decoding_steps.max()
    if shortest < 0 or 2 * steps.min() <= shortest:  # The frame splits the step between two others.
        return True
    if steps.max() <= 1.5 * longest:
        return False
    # It has left a hole, or lies far from all others. A cut leaves holes too, but only small ones at the end.
    has_early_hole = steps[:-_HOLES_OF_A_CUT].max(initial=0) > 1.5 * longest
    is_last_stored_early = steps[-1] > 1.5 * longest and order[-1] <= len(steps) - _LONGEST_HOLE_IN_FRAMES
    is_far_off = steps.max() > _LONGEST_HOLE_IN_FRAMES * decoding_steps.mean()
    # One hole alone is a pause before the last frames, as screen recordings have. A moved frame leaves a second one.
    is_pause = np.count_nonzero(steps[-_LONGEST_HOLE_IN_FRAMES:] > 1.5 * np.median(steps)) == 1
    return bool(has_early_hole or is_last_stored_early or (is_far_off and not is_pause))


def have_odd_times(packets: list[Any]) -> bool:
    """For a container that stores both times of each packet."""
    timed = [each for each in packets if each.pts is not None and each.dts is not None and not each.is_discard]
    stamps = np.array([each.pts for each in timed])
    decoding_times = np.array([each.dts for each in timed])
    return are_times_odd(stamps, decoding_times, np.array([each.is_keyframe for each in timed], bool))
