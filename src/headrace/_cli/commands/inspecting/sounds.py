"""Says what a column of sound files holds, and which decoding gives batches of it."""

from collections import Counter
from contextlib import suppress

import numpy as np

import headrace.transforms as T
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._ops.audio.sound_files import FORMAT_NAMES, SoundFiles
from headrace._order.request import request_for


def described_sounds(values: list[object]) -> tuple[str, T.DecodeAudio | None]:
    """A summary, and the op that decodes them."""
    sounds = []
    for value in values:
        if isinstance(value, bytes):
            try:
                with suppress(RowError):
                    sounds.append(SoundFiles(Blobs.of([value]), None, False, request_for(np.arange(1))))
            except ImportError:
                return "sound files; the extra 'audio' would tell more", None
    if not sounds:
        return "sound files that cannot be read", None

    formats = Counter(FORMAT_NAMES[sound.formats[0]] for sound in sounds)
    rates = Counter(int(sound.rates[0]) for sound in sounds)
    channels = Counter(int(sound.channels[0]) for sound in sounds)
    seconds = sorted(sound.lengths[0] / sound.rates[0] for sound in sounds)
    duration = " to ".join(dict.fromkeys(f"{end:,.2f}" for end in (seconds[0], seconds[-1])))
    layouts = "/".join({1: "mono", 2: "stereo"}.get(count, f"{count} channels") for count in sorted(channels))
    summary = f"{'/'.join(formats)}, {'/'.join(map(str, sorted(rates)))} Hz, {layouts}, {duration} s"
    if unreadable := len(values) - len(sounds):
        summary += f"; {unreadable} cannot be read"

    ((commonest_rate, _),) = rates.most_common(1)
    if len(channels) > 1 or 1 in channels:
        return summary, T.DecodeAudio(commonest_rate, mono=True)
    return summary, T.DecodeAudio(commonest_rate)
