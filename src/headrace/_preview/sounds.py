"""Recognises sounds, and draws them as images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.axes import Axes
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.sounds import SPECTROGRAMS, WAVEFORMS, rate_of
from headrace._ops import op_traits
from headrace._ops.audio.decode import DecodeAudio
from headrace._order.request import request_for
from headrace._preview.lineage import Lineage, Traits
from headrace._preview.samples import Sample

_HEIGHT, _WIDTH = 128, 256
_MOST_LANES = 4
_OGG_HEADER_BYTES = 512
_PAPER, _INK, _CLIPPED = (245, 245, 245), (30, 80, 160), (220, 40, 40)


def is_sound_file(data: object) -> bool:
    if not isinstance(data, bytes):
        return False
    if data.startswith(b"OggS") and b"\x80theora" in data[:_OGG_HEADER_BYTES]:  # That is a video.
        return False
    is_wav = data.startswith((b"RIFF", b"RF64")) and data[8:12] == b"WAVE"
    is_bare_mp3 = len(data) > 2 and data[0] == 0xFF and data[1] & 0xE6 == 0xE2
    has_signature = data.startswith((b"fLaC", b"OggS", b"ID3\2", b"ID3\3", b"ID3\4"))
    return is_wav or is_bare_mp3 or has_signature or data[4:11] in (b"ftypM4A", b"ftypM4B")


def with_sounds_drawn(samples: Sequence[Sample], lineage: Lineage) -> tuple[list[Sample], Lineage, list[str]]:
    """Puts an image in the place of each sound. Also gives what is then known of the columns, and remarks."""
    drawn = [dict(sample) for sample in samples]
    known = dict(lineage)
    remarks = []
    for name in dict.fromkeys(name for sample in samples for name in sample):
        holders = [sample for sample in drawn if name in sample]
        values = [sample[name] for sample in holders]
        axes = lineage.get(name, Traits()).axes
        if axes in SPECTROGRAMS:
            draw = _spectrogram_image
            remarks.append(
                f"{name}: the first channel's spectrogram, with time to the right and low frequencies below."
            )
        elif _are_waveforms(values, axes):
            draw = _waveform_image
            remarks.append(f"{name}: waveforms from -1 to 1, each stretched to one width; red is beyond that range.")
        else:
            continue
        for sample in holders:
            sample[name] = draw(sample[name])
        known[name] = Traits()
    return drawn, known, remarks


def _are_waveforms(values: list[Any], axes: Axes | None) -> bool:
    if axes in WAVEFORMS or rate_of(values[0]):
        return True
    return 2 * sum(map(is_sound_file, values)) > len(values)


def _waveform_image(sound: Any) -> Array:
    image = np.full((_HEIGHT, _WIDTH, 3), _PAPER, np.uint8)
    if isinstance(sound, bytes):
        try:
            (sound,) = op_traits.applied_to(DecodeAudio(), [sound], request_for(np.arange(1)))
        except RowError:
            image[...] = _CLIPPED  # A damaged file among sound ones still gets a panel.
            return image
    if not np.size(sound):
        return image
    channels = np.asarray(sound, np.float32).reshape(len(sound), -1).T[:_MOST_LANES]
    firsts = np.arange(_WIDTH) * len(sound) // _WIDTH
    for lane, samples in zip(np.array_split(image, len(channels)), channels, strict=True):
        lowest, highest = np.minimum.reduceat(samples, firsts), np.maximum.reduceat(samples, firsts)
        levels = np.linspace(1, -1, len(lane))[:, None]
        half_a_pixel = 1.01 / len(lane)
        is_inked = (levels >= lowest - half_a_pixel) & (levels <= highest + half_a_pixel)
        is_in_range = (lowest >= -1) & (highest <= 1)
        lane[is_inked & is_in_range] = _INK
        lane[:, ~is_in_range] = _CLIPPED
    return image


def _spectrogram_image(sound: Any) -> Array:
    values = np.nan_to_num(np.atleast_3d(sound)[..., 0].astype(np.float64))
    if not values.size:
        return np.zeros((_HEIGHT, _WIDTH, 3), np.uint8)
    if values.min() >= 0 and values.max() > 0:  # Powers span too many orders of magnitude for a linear scale.
        values = np.log10(np.maximum(values, values.max() * 1e-8))
    shares = (values - values.min()) / (np.ptp(values) or 1)
    times = np.arange(_WIDTH) * len(values) // _WIDTH
    frequencies = np.arange(_HEIGHT)[::-1] * values.shape[1] // _HEIGHT
    grey = (255 * shares[times][:, frequencies].T).astype(np.uint8)
    return grey[..., None].repeat(3, axis=2)
