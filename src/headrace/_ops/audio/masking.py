"""SpecAugment's masks, drawn as torchaudio draws them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from headrace._core.columns import column_from
from headrace._core.errors import whole_number
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._ops.arguments import probability
from headrace._ops.audio.inputs import require_spectrogram, require_spectrogram_in
from headrace._ops.op import BuiltInOp, Chunk, Pending, rendered
from headrace._order.keys import uniform

TIME_AXIS, FREQUENCY_AXIS = 0, 1
_MOST_MASKS = 1000


class Masks(NamedTuple):
    """All that decides the masks of an op."""

    axes: tuple[int, ...]
    """One for each mask."""
    widest: tuple[int, int]
    """Along time and along frequency. A mask is narrower than this."""
    largest_share: float
    differ_by_channel: bool
    value: float | None
    """None stands for the spectrogram's mean."""

    def bounds(self, keys: Array, shape: tuple[int, ...], channels: int) -> Array:
        """For spectrograms of one shape, gives rows x masks x (start, end) x channels."""
        drawn_channels = channels if self.differ_by_channel else 1
        draws = uniform(keys, drawn_channels * len(self.axes) * 2).reshape(len(keys), drawn_channels, len(self.axes), 2)
        sizes = np.array([shape[axis] for axis in self.axes], np.int64)
        widest = np.array([self.widest[axis] for axis in self.axes], np.int64)
        if self.largest_share < 1:
            widest = np.minimum(widest, (sizes * self.largest_share).astype(np.int64))
        widths = draws[..., 0] * widest
        starts = (draws[..., 1] * (sizes - widths)).astype(np.int64)
        ends = starts + widths.astype(np.int64)
        bounds = np.stack([starts, ends], axis=-1).clip(0, sizes[:, None])
        return np.broadcast_to(bounds.transpose(0, 2, 3, 1), (len(keys), len(self.axes), 2, channels))


class Masking(BuiltInOp):
    _is_random = True
    _masks: Masks

    def output(self, feature: Feature) -> Feature:
        require_spectrogram(self, feature)
        return replace(feature, default=None)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        results = []
        for row, spectrogram in enumerate(rendered(column)):
            require_spectrogram_in(row, spectrogram, feature)
            masked = np.array(spectrogram)
            if masked.size:
                self._mask(np.atleast_3d(masked), chunk.keys[row : row + 1])
            results.append(masked)
        return column_from(results, chunk.request.memory)

    def _mask(self, spectrogram: Array, key: Array) -> None:
        masks = self._masks
        value = spectrogram.mean(dtype=np.float64) if masks.value is None else masks.value
        (bounds,) = masks.bounds(key, spectrogram.shape, spectrogram.shape[2])
        for axis, (starts, ends) in zip(masks.axes, bounds.tolist(), strict=True):
            along_axis = spectrogram.swapaxes(0, axis)
            for channel, (start, end) in enumerate(zip(starts, ends, strict=True)):
                along_axis[start:end, :, channel] = value


class TimeMasking(Masking):
    """Covers a random stretch of time in a spectrogram of time x frequency x channel.

    Args:
        time_mask_param: The mask's width is drawn evenly from 0 up to, but not including, this many frames.
        iid_masks: Whether each channel is masked independently. Each sample is masked independently in any case.
        p: The largest share of the frames that the mask may cover.
        mask_value: The value with which the mask is filled.

    Example:
        >>> ones = hr.from_arrays({"x": np.ones((4, 100, 80), np.float32)}).with_axes(x="time frequency")
        >>> masked = ones.transform("x", T.TimeMasking(30))[0]["x"]
        >>> bool((masked == 0).all(axis=1).sum() < 30)
        True
    """

    def __init__(
        self, time_mask_param: int, iid_masks: bool = False, p: float = 1.0, *, mask_value: float = 0.0
    ) -> None:
        widest = (whole_number("time_mask_param", time_mask_param), 0)
        self._masks = Masks((TIME_AXIS,), widest, probability(p), bool(iid_masks), float(mask_value))


class FrequencyMasking(Masking):
    """Covers a random band of frequencies in a spectrogram of time x frequency x channel.

    Args:
        freq_mask_param: The mask's width is drawn evenly from 0 up to, but not including, this many bins.
        iid_masks: Whether each channel is masked independently. Each sample is masked independently in any case.
        mask_value: The value with which the mask is filled.

    Example:
        >>> ones = hr.from_arrays({"x": np.ones((4, 100, 80), np.float32)}).with_axes(x="time frequency")
        >>> masked = ones.transform("x", T.FrequencyMasking(27))[0]["x"]
        >>> bool((masked == 0).all(axis=0).sum() < 27)
        True
    """

    def __init__(self, freq_mask_param: int, iid_masks: bool = False, *, mask_value: float = 0.0) -> None:
        widest = (0, whole_number("freq_mask_param", freq_mask_param))
        self._masks = Masks((FREQUENCY_AXIS,), widest, 1.0, bool(iid_masks), float(mask_value))


class SpecAugment(Masking):
    """Covers several stretches of time and bands of frequencies in a spectrogram of time x frequency x channel.

    Args:
        n_time_masks: The number of masks along time.
        time_mask_param: Each mask along time is narrower than this many frames.
        n_freq_masks: The number of masks along frequency. There may be 1,000 masks in all.
        freq_mask_param: Each mask along frequency is narrower than this many bins.
        iid_masks: Whether each channel is masked independently. Each sample is masked independently in any case.
        p: The largest share of its axis that one mask may cover.
        zero_masking: Whether the masks are filled with 0. By default they are filled with the sample's mean.

    Example:
        >>> ones = hr.from_arrays({"x": np.ones((4, 100, 80), np.float32)}).with_axes(x="time frequency")
        >>> masked = ones.transform("x", T.SpecAugment(2, 30, 2, 27, zero_masking=True))[0]["x"]
        >>> np.unique(masked).tolist()
        [0.0, 1.0]
    """

    def __init__(
        self,
        n_time_masks: int,
        time_mask_param: int,
        n_freq_masks: int,
        freq_mask_param: int,
        iid_masks: bool = True,
        p: float = 1.0,
        zero_masking: bool = False,
    ) -> None:
        time_masks = whole_number("n_time_masks", n_time_masks)
        frequency_masks = whole_number("n_freq_masks", n_freq_masks)
        if time_masks + frequency_masks > _MOST_MASKS:
            raise ValueError(f"There may be at most {_MOST_MASKS:,} masks; got {self}.")
        axes = (TIME_AXIS,) * time_masks + (FREQUENCY_AXIS,) * frequency_masks
        widest = (whole_number("time_mask_param", time_mask_param), whole_number("freq_mask_param", freq_mask_param))
        self._masks = Masks(axes, widest, probability(p), bool(iid_masks), 0.0 if zero_masking else None)
