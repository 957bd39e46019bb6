"""`RandomClip` and `CenterClip`."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from headrace._core.columns import Column, column_from
from headrace._core.errors import RowError, blaming_column
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._core.sounds import OWN_RATE, rate_of, with_rate
from headrace._ops.audio.inputs import checked_rate, require_waveform, require_waveform_in
from headrace._ops.audio.limits import MOST_SECONDS, MOST_VALUES
from headrace._ops.op import BuiltInOp, Chunk, Pending, all_rendered
from headrace._ops.roles import Roles
from headrace._order.keys import integers_below, uniform


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


class Clip(BuiltInOp):
    """Cuts sounds that are decoded already. Right after `DecodeAudio`, the plan lets `DecodeClip` do both."""

    def __init__(self, seconds: float, pad_if_needed: bool = False, *, sample_rate: int | None = None) -> None:
        if not _is_number(seconds):
            raise TypeError(f"seconds must be a number, not {seconds!r}.")
        self._seconds = float(seconds)
        if not 0 < self._seconds <= MOST_SECONDS:
            raise ValueError(f"seconds must be above 0 and at most {MOST_SECONDS:,}; got {seconds!r}.")
        self._pads = bool(pad_if_needed)
        self._rate = checked_rate(sample_rate)

    def _starts(self, spare: Array, keys: Array) -> Array:
        """`spare` is how many samples each sound has beyond the clip's."""
        raise NotImplementedError

    def _require_roles(self, roles: Roles) -> None:
        if roles.are_declared:
            raise TypeError(f"{self} takes sounds, which have no roles. Name the columns in a list.")

    def output(self, feature: Feature) -> Feature:
        require_waveform(self, feature, self._rate)
        rate = self._rate or feature.sample_rate
        if feature.shape is None:
            return replace(feature, default=None, sample_rate=rate)
        if isinstance(rate, int):
            shape = (int(self._counts(np.array(rate))), *feature.shape[1:])
            return replace(feature, shape=shape, default=None, sample_rate=rate)
        if rate is None:
            raise TypeError(f"{self} does not know the column's rate. Pass it, as in sample_rate=16000.")
        # With a known number of channels, a batch would be a `Ragged`, though its clips have one length.
        return replace(feature, shape=(None,) * len(feature.shape), default=None)

    def _counts(self, rates: Array) -> Array:
        return np.maximum(1, np.rint(self._seconds * rates).astype(np.int64))

    def _stretches(self, lengths: Array, rates: Array, keys: Array) -> tuple[Array, Array]:
        """The start and the number of samples of each clip."""
        if self._rate is not None and (rates != self._rate).any():
            row = np.argmax(rates != self._rate)
            raise RowError(row, f"its rate is {rates[row]} Hz, but {self} is for {self._rate} Hz")
        counts = self._counts(rates)
        spare = lengths - counts
        if spare.min() < 0 and not self._pads:
            row = np.argmax(spare < 0)
            cause = f"the sound lasts {lengths[row] / rates[row]:.6g} s, which is too short for {self}"
            raise RowError(row, f"{cause}. Pass pad_if_needed=True to append silence")
        return self._starts(np.maximum(spare, 0), keys), counts

    def _require_one_duration(self, names: Sequence[str], lengths: Sequence[Array], rates: Sequence[Array]) -> None:
        """The columns of one transform share their draw, which is the same moment only in sounds that are alike."""
        if not self._is_random:
            return
        for index in range(1, len(names)):
            differs = (lengths[index] != lengths[0]) | (rates[index] != rates[0])
            if differs.any():
                row = np.argmax(differs)
                own, first = (f"{lengths[n][row]:,} samples at {rates[n][row]} Hz" for n in (index, 0))
                error = RowError(row, f"it has {own}, but {names[0]!r} has {first}, so no clip fits both", names[index])
                error.involves_partners = True
                raise error

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        sounds: list[list[Any]] = [list(column) for column in all_rendered(columns, chunk).values()]
        rates = []
        for name, rows, feature in zip(chunk.names, sounds, chunk.features, strict=True):
            with blaming_column(name):
                rates.append(self._rates_of(rows, feature))
        lengths = [np.array([len(sound) for sound in rows]) for rows in sounds]
        self._require_one_duration(chunk.names, lengths, rates)
        results: list[Pending] = []
        for index, name in enumerate(chunk.names):
            with blaming_column(name):
                starts, counts = self._stretches(lengths[index], rates[index], chunk.keys)
                results.append(self._cut(sounds[index], starts, counts, chunk))
        return results

    def _rates_of(self, sounds: list[Any], feature: Feature) -> Array:
        column_rate = self._rate if feature.sample_rate in (None, OWN_RATE) else feature.sample_rate
        rates = []
        for row, sound in enumerate(sounds):
            require_waveform_in(row, sound)
            rate = rate_of(sound) or column_rate
            if rate is None:
                raise RowError(row, f"{self} does not know the sound's rate. Pass it, as in sample_rate=16000")
            rates.append(rate)
        return np.array(rates)

    def _cut(self, sounds: list[Array], starts: Array, counts: Array, chunk: Chunk) -> Column:
        clips = []
        for row, (sound, start, count) in enumerate(zip(sounds, starts.tolist(), counts.tolist(), strict=True)):
            shape = (count, *sound.shape[1:])
            if np.prod(shape) > MOST_VALUES:
                raise RowError(row, f"a clip of the shape {shape} is over the limit of {MOST_VALUES:,} values")
            clip = np.zeros(shape, sound.dtype)
            present = sound[start : start + count]
            clip[: len(present)] = present
            clips.append(clip if self._rate else with_rate(clip, rate_of(sound)))
        return column_from(clips, chunk.request.memory)


class RandomClip(Clip):
    """Cuts a stretch out of a sound, at a random time.

    The sound is time x channel, or time alone. Right after `DecodeAudio`, the clip is cut in the decoder, which skips
    as much of the rest as the format allows. The columns of one `transform` get the same stretch, and must have the
    same length.

    Args:
        seconds: How long the clip lasts, up to 24 hours. It is rounded to whole samples.
        pad_if_needed: Whether silence is appended to a shorter sound, which is otherwise an error.
        sample_rate: The sound's rate in hertz. It is needed only where the rate is unknown, as for arrays or after a
            function of yours.

    Example:
        >>> sounds = hr.from_arrays({"audio": np.zeros((4, 24000, 1), np.float32)})
        >>> sounds.transform("audio", T.RandomClip(0.5, sample_rate=8000))[0]["audio"].shape
        (4000, 1)
    """

    _is_random = True

    def _starts(self, spare: Array, keys: Array) -> Array:
        return integers_below(uniform(keys, 1)[:, 0], spare + 1)


class CenterClip(Clip):
    """Cuts out the middle of a sound.

    The sound is time x channel, or time alone. Right after `DecodeAudio`, the clip is cut in the decoder, which skips
    as much of the rest as the format allows.

    Args:
        seconds: How long the clip lasts, up to 24 hours. It is rounded to whole samples.
        pad_if_needed: Whether silence is appended to a shorter sound, which is otherwise an error.
        sample_rate: The sound's rate in hertz. It is needed only where the rate is unknown, as for arrays or after a
            function of yours.

    Example:
        >>> sounds = hr.from_arrays({"audio": np.arange(8, dtype=np.float32)[None]})
        >>> sounds.transform("audio", T.CenterClip(1, sample_rate=4))[0]["audio"].tolist()
        [2.0, 3.0, 4.0, 5.0]
    """

    def _starts(self, spare: Array, keys: Array) -> Array:
        return spare // 2
