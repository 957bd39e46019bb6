"""Finds the columns of sound and video files, and decodes such files to their end."""

from contextlib import suppress
from typing import Any

import numpy as np

import headrace as hr
from headrace._cli.commands.images import few_samples
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._ops.audio.sound_files import SoundFiles
from headrace._ops.media import MediaError, is_mp4, opened_media, package_of_extra
from headrace._ops.video.containers import is_video
from headrace._ops.video.track import Track
from headrace._order.request import request_for
from headrace._preview.sounds import is_sound_file
from headrace._sources.file_kinds import VIDEO_SUFFIXES

_DECODED_SOUND_SUFFIXES = (".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav")
_ASF = bytes.fromhex("3026b2758e66cf11")
_LOOKED_AT = 8
# A long sound is decoded in stretches, so that it takes 256 MB at most.
_SAMPLES_AT_ONCE = 2**26


def is_named_as_media(name: str) -> bool:
    """Takes a path, or a tar's column."""
    return f".{name}".lower().endswith((*_DECODED_SOUND_SUFFIXES, *VIDEO_SUFFIXES))


def media_columns(dataset: hr.Dataset) -> list[str]:
    """Those of sound or video files: by a tar's extension, or by what a few samples hold."""
    names = [name for name, feature in dataset.schema.items() if feature.dtype == "bytes" and feature.shape == ()]
    if not (names and len(dataset)):
        return []
    samples = list(few_samples(dataset, names, _LOOKED_AT))
    found = []
    for name in names:
        count = sum(is_sound_file(sample.get(name)) or may_be_video(sample.get(name)) for sample in samples)
        if 4 * count > len(samples) or is_named_as_media(name):
            found.append(name)
    return found


def may_be_video(file: object) -> bool:
    """Beyond the usual containers, it knows WMV and Ogg with Theora."""
    return is_video(file) or (isinstance(file, bytes) and file.startswith((_ASF, b"OggS")) and not is_sound_file(file))


def holds_only_sound(file: object) -> bool:
    """An MP4's first bytes need not tell: most programs write the same ones for sound as for video."""
    if is_sound_file(file):
        return True
    if isinstance(file, bytes) and is_mp4(file) and is_video(file):
        with suppress(MediaError, ImportError), opened_media(file, ["mov"], "audio", codec_whitelist="none") as mp4:
            return bool(mp4.streams.audio) and all(map(_is_cover, mp4.streams.video))
    return False


def _is_cover(stream: Any) -> bool:
    return bool(stream.disposition & package_of_extra("av", "audio").stream.Disposition.attached_pic)


def decode_whole(file: bytes, name: str) -> None:
    """Raises MediaError if it is damaged. The file's name decides only if its first bytes do not."""
    is_meant_as_video = may_be_video(file) or f".{name}".lower().endswith(VIDEO_SUFFIXES)
    if is_meant_as_video and not holds_only_sound(file):
        _decode_video(file)
    else:
        try:
            _decode_sound(file)
        except RowError as error:
            raise MediaError(error.cause) from None


def _decode_video(file: bytes) -> None:
    track = Track(np.frombuffer(file, np.uint8))
    stamps = [frame.pts for frame in track.frames_in_order()]
    track.timeline(stamps, None)  # It refuses a video without frames, or past the limits.


def _decode_sound(file: bytes) -> None:
    sound = SoundFiles(Blobs.of([file]), None, True, request_for(np.arange(1)))
    for start in range(0, int(sound.lengths[0]), _SAMPLES_AT_ONCE):
        sound.decoded(np.array([start]), np.minimum(sound.lengths - start, _SAMPLES_AT_ONCE))
