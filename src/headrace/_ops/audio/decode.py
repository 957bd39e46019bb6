"""`DecodeAudio`, alone and with the clip that follows it."""

import numpy as np

from headrace._core.errors import blaming_column
from headrace._core.schema import Feature
from headrace._core.sounds import OWN_RATE, WAVEFORMS
from headrace._ops.audio.clips import Clip
from headrace._ops.audio.inputs import checked_rate
from headrace._ops.audio.sound_files import SoundFiles
from headrace._ops.inputs import as_blobs, require_bytes
from headrace._ops.op import BuiltInOp, Chunk, Pending


class DecodeAudio(BuiltInOp):
    """Decodes WAV, FLAC, MP3, Ogg Vorbis, Opus and M4A files to float32 arrays of time x channel.

    The bytes choose the decoder, and not the file's name. Full scale is -1 to 1. A file may have up to 64 channels, 768
    kHz and 24 hours, and a decoded sound may take 2 GiB. The op needs the extra `audio`.

    Args:
        sample_rate: The rate in hertz to which each sound is resampled. By default each keeps its own, which it has as
            the attribute `sample_rate`, and sounds of different rates in one batch are an error.
        mono: Whether the result has one channel, which is the mean of the file's channels.

    Example:
        >>> import io, soundfile
        >>> file = io.BytesIO()
        >>> soundfile.write(file, np.zeros((8000, 2)), 8000, format="FLAC")
        >>> sounds = hr.from_arrays({"audio": [file.getvalue()]})
        >>> sounds.transform("audio", T.DecodeAudio(16000, mono=True))[0]["audio"].shape
        (16000, 1)
    """

    def __init__(self, sample_rate: int | None = None, mono: bool = False) -> None:
        self._rate = checked_rate(sample_rate)
        self._mono = bool(mono)

    def output(self, feature: Feature) -> Feature:
        require_bytes(self, feature)
        shape = (None, 1 if self._mono else None)
        return Feature("float32", shape, axes=WAVEFORMS[1], sample_rate=self._rate or OWN_RATE)

    def _opened(self, column: Pending, chunk: Chunk) -> SoundFiles:
        return SoundFiles(as_blobs(column), self._rate, self._mono, chunk.request)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        files = self._opened(column, chunk)
        return files.decoded(np.zeros_like(files.lengths), files.lengths)


class DecodeClip(BuiltInOp):
    """What a lowered plan runs in place of a `DecodeAudio` and the clip after it. It takes the clip's keys."""

    def __init__(self, decode: DecodeAudio, clip: Clip) -> None:
        self._decode = decode
        self._clip = clip

    def __repr__(self) -> str:
        return f"{self._decode} + {self._clip}, decoding only the clip"

    @property
    def _is_random(self) -> bool:
        return self._clip._is_random

    def output(self, feature: Feature) -> Feature:
        return self._clip.output(self._decode.output(feature))

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        opened = []
        for name, column in zip(chunk.names, columns, strict=True):
            with blaming_column(name):
                opened.append(self._decode._opened(column, chunk))
        lengths = [files.lengths for files in opened]
        self._clip._require_one_duration(chunk.names, lengths, [files.rates for files in opened])
        results: list[Pending] = []
        for name, files in zip(chunk.names, opened, strict=True):
            with blaming_column(name):
                starts, counts = self._clip._stretches(files.lengths, files.rates, chunk.keys)
                results.append(files.decoded(starts, counts))
        return results
