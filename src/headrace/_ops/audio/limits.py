"""What a sound may be. All of it is checked before its samples get any memory."""

from headrace._ops.media import MediaError

MOST_CHANNELS = 64
HIGHEST_RATE = 768_000
MOST_HOURS = 24
MOST_SECONDS = MOST_HOURS * 3600
MOST_VALUES = 2**29
"""Of one decoded sound or spectrogram: 2 GiB of float32."""


def require_within_limits(rate: int, channels: int, length: int) -> None:
    if not 1 <= channels <= MOST_CHANNELS:
        raise MediaError(f"the sound has {channels} channels, and the limit is 1 to {MOST_CHANNELS}")
    if not 1 <= rate <= HIGHEST_RATE:
        raise MediaError(f"the sound's rate is {rate:,} Hz, and the limit is 1 to {HIGHEST_RATE:,}")
    if length <= 0:
        raise MediaError("the file holds no samples")
    if length > MOST_SECONDS * rate:
        raise MediaError(f"the sound lasts {length / rate / 3600:,.1f} hours, and the limit is {MOST_HOURS}")
