"""Checks that a column holds waveforms or spectrograms: when the chain is built, if known, and again when it runs."""

from typing import Any

from headrace._core.axes import axes_text, misfit_of
from headrace._core.columns import is_numbers, type_name
from headrace._core.errors import RowError, optional_whole_number
from headrace._core.schema import Feature, is_numeric, kind_of
from headrace._core.sounds import SPECTROGRAMS, WAVEFORMS
from headrace._ops.audio.limits import HIGHEST_RATE, MOST_CHANNELS
from headrace._ops.op import Op


def checked_rate(sample_rate: Any) -> int | None:
    rate = optional_whole_number("sample_rate", sample_rate, 1)
    if rate is not None and rate > HIGHEST_RATE:
        raise ValueError(f"sample_rate must be at most {HIGHEST_RATE:,}, not {rate:,}.")
    return rate


def require_waveform(op: Op, feature: Feature, rate: int | None) -> None:
    """`rate` is the one that the op was given."""
    if feature.dtype is not None and not is_numeric(feature):
        raise TypeError(f"{op} needs a waveform, but the column is {feature}. Decode it first, with T.DecodeAudio().")
    if feature.axes is not None and feature.axes not in WAVEFORMS:
        raise TypeError(f"{op} takes time x channel, but the column is {axes_text(feature.axes)}.")
    if feature.shape is not None and (fault := _waveform_fault(feature.shape)):
        raise TypeError(f"{op}: {fault}.")
    if rate is not None and isinstance(feature.sample_rate, int) and feature.sample_rate != rate:
        raise ValueError(
            f"{op} is for {rate} Hz, but the column's rate is {feature.sample_rate} Hz. Pass the same sample_rate to "
            f"it and to T.DecodeAudio."
        )


def require_waveform_in(row: int, value: Any) -> None:
    if not is_numbers(value):
        raise RowError(row, f"the value is {type_name(value)}, not numbers. Decode it first, with T.DecodeAudio()")
    if fault := _waveform_fault(value.shape):
        raise RowError(row, fault)


def _waveform_fault(shape: tuple[int | None, ...]) -> str | None:
    if len(shape) not in (1, 2):
        return f"a waveform is time x channel, or only time, but the shape is {shape}"
    if len(shape) == 2 and (shape[1] or 0) > MOST_CHANNELS:
        return f"the shape {shape} looks like channel x time; move the channels last"
    return None


def require_spectrogram(op: Op, feature: Feature) -> None:
    """A shape alone does not tell time from frequency."""
    if feature.axes not in SPECTROGRAMS:
        raise TypeError(
            f"{op} takes time x frequency x channel, but the column is {feature}. Put T.MelSpectrogram before it, or "
            f"name the axes of your own spectrograms: with_axes({{column: 'time frequency'}})."
        )
    require_floats(op, feature)


def require_spectrogram_in(row: int, value: Any, feature: Feature) -> None:
    require_floats_in(row, value)
    if misfit := misfit_of(feature.axes or (), value.shape):
        raise RowError(row, misfit)


def require_floats(op: Op, feature: Feature) -> None:
    if feature.dtype is not None and not (is_numeric(feature) and kind_of(feature.dtype) == "f"):
        raise TypeError(f"{op} needs floats, but the column is {feature}. Put T.ToDtype('float32', True) before it.")


def require_floats_in(row: int, value: Any) -> None:
    if not (is_numbers(value) and kind_of(value.dtype) == "f"):
        found = getattr(value, "dtype", type_name(value))
        raise RowError(row, f"the value is {found}, not floats. Put T.ToDtype('float32', True) before this op")
