"""A batch's spectrograms and the ops after them, in torch. Their values are the CPU's, up to rounding."""

from typing import Any

import torch

from headrace._frameworks.torch import to_tensor
from headrace._ops.audio.masking import TIME_AXIS, Masks
from headrace._ops.audio.on_device import Cast, Normalization, SoundEnding
from headrace._ops.audio.spectrograms import LEAST_AMPLITUDE, Decibels

_AXES_OF_A_SAMPLE = (1, 2, 3)


class TorchSoundEnding:
    def __init__(self, ending: SoundEnding, device: Any) -> None:
        self._ending = ending
        self._window = to_tensor(ending.mel.window).to(device)
        # A script may let float32 products use TF32, which keeps three digits. It does not touch float64.
        self._filters = to_tensor(ending.mel.filters).double().to(device)
        self._places = [torch.arange(size).to(device) for size in ending.spectrogram_shape]
        self._constants = {
            index: (to_tensor(op.mean).to(device), to_tensor(op.gain).to(device))
            for index, op in enumerate(ending.later_ops)
            if isinstance(op, Normalization)
        }

    def __call__(self, rows: Any) -> Any:
        """Takes waveforms with the bounds of their masks after them. The result may be a strided view."""
        has_channels = rows.ndim == 3
        if not has_channels:
            rows = rows[..., None]
        length = self._ending.length
        bounds = rows[:, length:]
        values = self._spectrograms(rows[:, :length])
        for index, op in enumerate(self._ending.later_ops):
            if isinstance(op, Decibels):
                values = _in_decibels(values, op)
            elif isinstance(op, Masks):
                values = self._masked(values, op, bounds)
                bounds = bounds[:, 2 * len(op.axes) :]
            elif isinstance(op, Cast):
                values = values.to(getattr(torch, op.dtype))
            else:
                mean, gain = self._constants[index]
                values = (values - mean) * gain
        return values if has_channels else values[..., 0]

    def _spectrograms(self, waveforms: Any) -> Any:
        mel = self._ending.mel
        sounds = waveforms.transpose(1, 2)  # Batch x channel x time.
        if mel.zeros:
            sounds = torch.nn.functional.pad(sounds, (mel.zeros, mel.zeros))
        if mel.margin:
            sounds = torch.nn.functional.pad(sounds, (mel.margin, mel.margin), mel.margin_mode)
        spectra = torch.fft.rfft(sounds.unfold(2, len(mel.window), mel.hop) * self._window)
        powers = spectra.real.square() + spectra.imag.square()
        if mel.power != 2:
            powers = powers.pow(mel.power / 2)
        return (powers.double() @ self._filters).float().permute(0, 2, 3, 1)

    def _masked(self, values: Any, masks: Masks, bounds: Any) -> Any:
        fill = values.mean(_AXES_OF_A_SAMPLE, keepdim=True) if masks.value is None else masks.value
        for index, axis in enumerate(masks.axes):
            starts, ends = bounds[:, 2 * index, None], bounds[:, 2 * index + 1, None]
            places = self._places[axis][:, None]
            is_covered = (starts <= places) & (places < ends)  # Batch x place x channel.
            values = torch.where(is_covered.unsqueeze(2 if axis == TIME_AXIS else 1), fill, values)
        return values


def _in_decibels(values: Any, op: Decibels) -> Any:
    decibels = op.multiplier * values.clamp(min=LEAST_AMPLITUDE).log10()
    if op.top_db is None:
        return decibels
    return torch.maximum(decibels, decibels.amax(_AXES_OF_A_SAMPLE, keepdim=True) - op.top_db)
