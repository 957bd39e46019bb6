"""A column of sound files, of which any stretches can be decoded."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs, bytes_of
from headrace._core.columns import Column
from headrace._core.errors import RowError, blaming_rows
from headrace._core.memory import Array, Memory
from headrace._core.ragged import offsets_from
from headrace._core.sounds import with_rate
from headrace._ops.audio import libsndfile, through_ffmpeg
from headrace._ops.audio.limits import MOST_VALUES, require_within_limits
from headrace._ops.audio.resampling import Resampling
from headrace._ops.media import MediaError
from headrace._order.request import Request

FORMAT_NAMES = ("Opus or M4A", "WAV", "FLAC", "MP3", "Ogg Vorbis")
"""In the order of the C++ core's numbers. It leaves the first to FFmpeg."""
_MP3 = FORMAT_NAMES.index("MP3")
_FLOAT_BYTES = 4


@contextmanager
def _blaming(row: int) -> Iterator[None]:
    try:
        yield
    except MediaError as error:
        raise RowError(row, str(error)) from None


class SoundFiles:
    """Reads the headers at once. `rates`, `channels` and `lengths` describe the sounds as they are delivered."""

    def __init__(self, files: Blobs, sample_rate: int | None, mono: bool, request: Request) -> None:
        self._files = files
        self._keeps_own_rates = sample_rate is None
        self._mono = mono
        self._request = request
        self.formats, self._stored_rates, stored_channels, self._stored_lengths = self._headers().T
        self.rates = self._stored_rates if sample_rate is None else np.full(len(files), sample_rate)
        self.channels = np.ones_like(stored_channels) if mono else stored_channels
        self.lengths = self._stored_lengths.copy()
        self._resamplings: dict[int, Resampling] = {}
        for row in np.flatnonzero(self.rates != self._stored_rates).tolist():
            resampling = Resampling(int(self._stored_rates[row]), int(self.rates[row]))
            self._resamplings[row] = resampling
            self.lengths[row] = resampling.new_length(int(self._stored_lengths[row]))

    def _headers(self) -> Array:
        headers = _native.audio_headers(libsndfile.addresses(), self._files.arrays).reshape(-1, 4)
        if (headers[:, 0] == _MP3).any():
            libsndfile.require_mp3()
        row = 0
        try:
            for row, (format, *header) in enumerate(headers.tolist()):
                if format:
                    require_within_limits(*header)
                else:
                    self._request.raise_if_stopped()
                    headers[row, 1:] = through_ffmpeg.header_of(self._files.view(row).tobytes())
        except MediaError as error:
            raise RowError(row, str(error)) from None
        return headers

    def decoded(self, starts: Array, counts: Array) -> Column:
        """Each row has `count` samples from its `start` on. Zeros follow a sound that ends before that."""
        present = np.minimum(counts, self.lengths - starts)
        stored_starts, stored_counts = starts.copy(), present.copy()
        for row, resampling in self._resamplings.items():
            stretch = resampling.stretch_to_decode(int(starts[row]), int(present[row]), int(self._stored_lengths[row]))
            stored_starts[row], stored_counts[row] = stretch
        _require_room(np.maximum(counts, stored_counts) * self.channels)

        column, sounds = self._empty_column(counts)
        for row in np.flatnonzero(present < counts).tolist():
            _samples_in(sounds, row, self.channels[row])[present[row] :] = 0
        outputs = Blobs(sounds.buffer, sounds.starts, present * self.channels * _FLOAT_BYTES)
        is_direct = (self.rates == self._stored_rates) & (self.formats != 0)
        self._decode_natively(np.flatnonzero(is_direct), starts, outputs)
        for row in np.flatnonzero(~is_direct).tolist():
            self._request.raise_if_stopped()
            samples = _samples_in(outputs, row, self.channels[row])
            if row in self._resamplings:
                stretch_samples = np.empty((stored_counts[row], self.channels[row]), np.float32)
                self._decode_row(row, int(stored_starts[row]), stretch_samples)
                self._resamplings[row].resample_into(
                    samples, int(starts[row]), stretch_samples, int(stored_starts[row])
                )
            else:
                self._decode_row(row, int(starts[row]), samples)
        return column

    def _empty_column(self, counts: Array) -> tuple[Column, Blobs]:
        """The column, and the bytes of its rows."""
        memory: Memory = self._request.memory
        rows = len(counts)
        have_one_shape = (counts == counts[0]).all() and (self.channels == self.channels[0]).all()
        if have_one_shape and not self._keeps_own_rates:
            shape = (rows, int(counts[0]), int(self.channels[0]))
            batch = memory.for_chance_shape(rows).column(shape, np.float32)
            return batch, Blobs.rows_of(batch)
        sizes = counts * self.channels * _FLOAT_BYTES
        offsets = offsets_from(sizes)
        sounds = Blobs(np.empty(offsets[-1], np.uint8), offsets[:-1], sizes)
        column = [_samples_in(sounds, row, channels) for row, channels in enumerate(self.channels.tolist())]
        if self._keeps_own_rates:
            column = [with_rate(samples, rate) for samples, rate in zip(column, self.rates.tolist(), strict=True)]
        return column, sounds

    def _decode_natively(self, rows: Array, starts: Array, outputs: Blobs) -> None:
        with blaming_rows(rows):
            files = self._files[rows]
            _native.decode_sounds(libsndfile.addresses(), files.arrays, starts[rows], self._mono, outputs[rows].arrays)

    def _decode_row(self, row: int, start: int, samples: Array) -> None:
        if not self.formats[row]:
            with _blaming(row):
                through_ffmpeg.decode_into(samples, self._files.view(row).tobytes(), start, self._mono)
            return
        file = self._files[row : row + 1]
        output = Blobs.end_to_end(bytes_of(samples), np.array([samples.nbytes]))
        with blaming_rows([row]):
            _native.decode_sounds(libsndfile.addresses(), file.arrays, np.array([start]), self._mono, output.arrays)


def _samples_in(sounds: Blobs, row: int, channels: int) -> Array:
    return sounds.view(row).view(np.float32).reshape(-1, channels)


def _require_room(values: Array) -> None:
    if values.max() > MOST_VALUES:
        row = np.argmax(values > MOST_VALUES)
        cause = f"decoding gives {values[row]:,} values, and the limit is {MOST_VALUES:,}"
        raise RowError(row, f"{cause}. Put T.RandomClip or T.CenterClip right after T.DecodeAudio, with a shorter time")
