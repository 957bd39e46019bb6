"""A spectrogram and the ops after it, in the form in which a device does them.

Only the waveforms cross the bus. The masks are drawn on the host, and their bounds are appended to each waveform as if
they were samples. They thus stay with their row, however rows are replaced, joined or cut into batches.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from headrace._core.columns import column_from
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._core.sounds import WAVEFORMS
from headrace._ops.audio.masking import Masking, Masks
from headrace._ops.audio.spectrograms import AmplitudeToDB, Decibels, Mel, MelSpectrogram
from headrace._ops.op import BuiltInOp, Chunk, Op, Pending, rendered
from headrace._ops.step import Step
from headrace._ops.values import Normalize, ToDtype

_LARGEST_EXACT_FLOAT32 = 2**24


class Normalization(NamedTuple):
    mean: Array
    gain: Array


class Cast(NamedTuple):
    dtype: str


LaterOp: TypeAlias = Decibels | Masks | Normalization | Cast


class SoundEnding(NamedTuple):
    length: int
    """Of a waveform, without the bounds after it."""
    mel: Mel
    later_ops: tuple[LaterOp, ...]

    @property
    def spectrogram_shape(self) -> tuple[int, int]:
        return self.mel.frame_count(self.length), self.mel.filters.shape[1]

    @property
    def growth(self) -> int:
        """How many times larger a row becomes on the device."""
        return math.ceil(math.prod(self.spectrogram_shape) / self.length)

    def shape_after(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Of a batch."""
        return shape[0], *self.spectrogram_shape, *shape[2:]


def ending_of(steps: Sequence[Step], index: int) -> SoundEnding | None:
    """What a device would do to one column in place of these steps. None if it cannot."""
    first, waveform = steps[0].op, steps[0].inputs[index]
    if type(first) is not MelSpectrogram or steps[0].roles.are_declared or waveform.dtype != np.float32:
        return None
    if not _length_of(waveform):
        return None
    later_ops = []
    for step in steps[1:]:
        op = _on_device(step.op, step.inputs[index])
        if op is None or step.roles.are_declared:
            return None
        later_ops.append(op)
    ending = SoundEnding(_length_of(waveform), first._mel, tuple(later_ops))
    return ending if max(ending.spectrogram_shape) <= _LARGEST_EXACT_FLOAT32 else None


def _length_of(feature: Feature) -> int:
    """0 unless all waveforms have one known length."""
    return (feature.shape[0] or 0) if feature.shape else 0


def _on_device(op: Op, feature: Feature) -> LaterOp | None:
    if feature.dtype != np.float32 or not type(op).__module__.startswith("headrace."):
        return None
    if isinstance(op, AmplitudeToDB):
        return op._decibels
    if isinstance(op, Masking):
        return op._masks
    # Only the CPU checks that several means fit an unknown number of channels.
    if isinstance(op, Normalize) and (len(op._mean) == 1 or (feature.shape or ())[2:] == op._mean.shape):
        return Normalization(op._mean.astype(np.float32), op._gain.astype(np.float32))
    if isinstance(op, ToDtype) and op._dtype.name in ("float16", "bfloat16", "float32"):
        return Cast(op._dtype.name)
    return None


class CheckWaveforms(BuiltInOp):
    """Stands in for a `MelSpectrogram` on the host, so that a record gets the same error as without a device."""

    def __init__(self, op: MelSpectrogram) -> None:
        self._op = op

    def __repr__(self) -> str:
        return "check the waveforms for the device"

    def output(self, feature: Feature) -> Feature:
        return Feature(feature.dtype, feature.shape, axes=WAVEFORMS[len(feature.shape or ()) - 1])

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        sounds = rendered(column)
        for row, sound in enumerate(sounds[:1] if isinstance(sounds, np.ndarray) else sounds):
            self._op._require_suitable(row, sound)
        return sounds if isinstance(sounds, np.ndarray) else [np.asarray(sound) for sound in sounds]


class AppendBounds(BuiltInOp):
    """Stands in for a masking op on the host, and takes its keys."""

    _is_random = True

    def __init__(self, op: Masking, shapes: dict[str, tuple[int, int]]) -> None:
        self._masks = op._masks
        self._shapes = shapes

    def __repr__(self) -> str:
        return "draw masks for the device"

    def output(self, feature: Feature) -> Feature:
        channels = (feature.shape or ())[1:]
        return replace(feature, shape=(_length_of(feature) + 2 * len(self._masks.axes), *channels))

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        results: list[Pending] = []
        for name, column in zip(chunk.names, columns, strict=True):
            shape, sounds = self._shapes[name], rendered(column)
            if isinstance(sounds, np.ndarray):
                bounds = self._bounds(sounds, chunk.keys, shape)
                joined_shape = (len(sounds), sounds.shape[1] + bounds.shape[1], *sounds.shape[2:])
                joined = chunk.request.memory.for_chance_shape(len(sounds)).column(joined_shape, np.float32)
                results.append(np.concatenate([sounds, bounds], axis=1, out=joined))
            else:
                rows = []
                for row, sound in enumerate(sounds):
                    (bounds,) = self._bounds(np.expand_dims(sound, 0), chunk.keys[row : row + 1], shape)
                    rows.append(np.concatenate([sound, bounds]))
                results.append(column_from(rows, chunk.request.memory))
        return results

    def _bounds(self, sounds: Array, keys: Array, shape: tuple[int, int]) -> Array:
        channels = sounds.shape[2:]
        bounds = self._masks.bounds(keys, shape, math.prod(channels))
        return bounds.astype(np.float32).reshape(len(sounds), 2 * len(self._masks.axes), *channels)
