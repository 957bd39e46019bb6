"""What a column holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from headrace._core.axes import PLANES, Axes, as_axes, axes_text, misfit_of
from headrace._core.errors import whole_number
from headrace._core.ragged import Ragged
from headrace._core.sounds import OWN_RATE, Rate

_LISTED_DTYPES = {bytes: "bytes", np.bytes_: "bytes", str: "str", np.str_: "str", object: "object", "string": "bytes"}

Shape: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True, init=False, repr=False)
class Feature:
    """Describes what a column holds in one sample.

    `Dataset.schema` has a feature for each column, and `features=` declares columns to a reader or a `map`. Each
    argument is also a read-only attribute.

    Args:
        dtype: A NumPy dtype or its name, or one of `"bytes"`, `"str"` and `"object"`. None means that the type is
            unknown.
        shape: The shape without the batch's axis. It is `()` for a scalar, and has None for each size that varies. None
            in place of the whole shape means that it is unknown.
        default: The value that a reader gives for a record that lacks the feature. In JSON Lines it also stands in for
            null.
        channels_first: Whether the value is an image of channel x height x width. It is short for those `axes`.
        axes: A name for each axis, as in `"time height width channel"`. The names are `time`, `height`, `width`,
            `channel` and `frequency`. By default the axes have no names.
        sample_rate: A sound's rate in hertz, or `"own"` if each sound has that of its file. None means that the rate is
            unknown.

    Example:
        >>> hr.from_arrays({"x": np.zeros((4, 8), np.float32)}).schema["x"] == hr.Feature("float32", (8,))
        True
        >>> hr.Feature("int64", (None,)).shape
        (None,)
    """

    dtype: Any
    shape: Shape | None
    default: Any
    axes: Axes | None
    sample_rate: Rate | None

    def __init__(
        self,
        dtype: Any,
        shape: Shape | None = (),
        default: Any = None,
        *,
        channels_first: bool = False,
        axes: str | Sequence[str] | None = None,
        sample_rate: Rate | None = None,
    ) -> None:
        dtype = None if dtype is None else as_dtype(dtype)
        shape = None if shape is None else as_shape(shape)
        if isinstance(default, np.ndarray | np.generic):
            default = default.tolist()
        if axes is not None:
            axes = _checked_axes(as_axes(axes), shape, channels_first)
        elif channels_first:
            axes = PLANES
        if sample_rate is not None and sample_rate != OWN_RATE:
            sample_rate = whole_number("sample_rate", sample_rate, 1)
        vars(self).update(dtype=dtype, shape=shape, default=default, axes=axes, sample_rate=sample_rate)

    @cached_property
    def channels_first(self) -> bool:
        """Whether an image, or each frame of a clip, is channel x height x width."""
        return self.axes is not None and self.axes[-3:] == PLANES

    def __repr__(self) -> str:
        arguments = [repr(None if self.dtype is None else str(self.dtype))]
        if self.shape != ():
            arguments.append(repr(self.shape))
        if self.default is not None:
            arguments.append(f"default={self.default!r}")
        if self.axes == PLANES:
            arguments.append("channels_first=True")
        elif self.axes is not None:
            arguments.append(f"axes={' '.join(self.axes)!r}")
        if self.sample_rate is not None:
            arguments.append(f"sample_rate={self.sample_rate!r}")
        return f"hr.Feature({', '.join(arguments)})"


def _checked_axes(axes: Axes, shape: Shape | None, channels_first: bool) -> Axes:
    if channels_first and axes[-3:] != PLANES:
        raise ValueError(f"channels_first=True contradicts the axes {axes_text(axes)}. Pass only axes.")
    # A group of channels-first images, such as an episode's, has more axes than these three.
    if axes != PLANES and shape is not None and (misfit := misfit_of(axes, shape)):
        raise ValueError(f"In hr.Feature, {misfit}. Give each axis a size or None, or pass shape=None.")
    return axes


Schema: TypeAlias = Mapping[str, Feature]


def as_dtype(dtype: Any) -> Any:
    """A NumPy dtype for numbers, and a name for what arrives as a list. Takes any framework's dtypes."""
    if isinstance(dtype, type) and dtype in _LISTED_DTYPES:
        return _LISTED_DTYPES[dtype]
    name = dtype if isinstance(dtype, type) else getattr(dtype, "name", str(dtype).removeprefix("torch."))
    if name in _LISTED_DTYPES.values() or name in _LISTED_DTYPES:
        return _LISTED_DTYPES.get(name, name)
    if isinstance(name, str) and name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    try:
        return np.dtype(name)
    except TypeError:
        raise TypeError(f"{dtype!r} is not a NumPy dtype, 'bytes' or 'str'.") from None


def kind_of(dtype: np.dtype[Any]) -> str:
    """NumPy's letter for the kind, with bfloat16 among the floats."""
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind


def as_shape(shape: Any) -> Shape:
    sizes = (shape,) if isinstance(shape, int | np.integer) else shape
    return tuple(None if size is None or size == -1 else whole_number("a size", size) for size in sizes)


UNKNOWN = Feature(None, None)


def is_numeric(feature: Feature) -> bool:
    return isinstance(feature.dtype, np.dtype)


def is_fixed(feature: Feature) -> bool:
    return feature.shape is not None and None not in feature.shape


def is_ragged(feature: Feature) -> bool:
    """Whether only the first size varies, so that a batch is a `Ragged`."""
    return bool(feature.shape and feature.shape[0] is None and None not in feature.shape[1:])


def common_feature(first: Feature, second: Feature) -> Feature | None:
    """A feature that describes both, or None if they cannot share a column."""
    dtype = None if first.dtype is None or second.dtype is None else first.dtype
    if dtype is not None and str(dtype) != str(second.dtype):
        return None
    if first.sample_rate and second.sample_rate and first.sample_rate != second.sample_rate:
        return None
    rate = first.sample_rate if first.sample_rate == second.sample_rate else None
    if first.axes != second.axes:
        # Nothing is known of a function's result, so it contradicts no names.
        one_is_unknown = any(feature.shape is None and feature.axes is None for feature in (first, second))
        is_same_layout = first.channels_first == second.channels_first
        return Feature(dtype, None) if one_is_unknown and is_same_layout else None
    if first.shape is None or second.shape is None:
        return Feature(dtype, None, axes=first.axes, sample_rate=rate)
    if len(first.shape) != len(second.shape):
        return None
    shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True))
    return Feature(dtype, shape, axes=first.axes, sample_rate=rate)


def fits(shape: tuple[int, ...], pattern: Shape | None) -> bool:
    if pattern is None:
        return True
    return len(shape) == len(pattern) and all(b in (a, None) for a, b in zip(shape, pattern, strict=True))


def no_rows(feature: Feature) -> Any:
    """What an empty list stands for, as it has no dtype or width of its own."""
    if is_numeric(feature) and feature.shape:
        return np.empty((0, *(size or 0 for size in feature.shape[1:])), feature.dtype)
    return np.empty(0) if feature.dtype is None else []


def conformed(name: str, value: Any, feature: Feature) -> Any:
    """One sample's numbers in their declared dtype. Raises if that would change them, or the shape differs."""
    if not is_numeric(feature) or isinstance(value, Ragged):
        return value
    is_empty_list = isinstance(value, list | tuple) and not value
    given = no_rows(feature) if is_empty_list and feature.shape else np.asarray(value)
    numbers = given.astype(feature.dtype, copy=False)
    if not fits(given.shape, feature.shape) or (numbers.dtype.kind in "biu" and not np.array_equal(numbers, given)):
        raise ValueError(f"{name!r} is {given.dtype} of shape {given.shape}, which does not fit {feature}")
    return numbers


def feature_of(value: Any) -> Feature:
    """Describes one sample's value."""
    if isinstance(value, bytes | str):
        return Feature(bytes if isinstance(value, bytes) else str)
    if isinstance(value, np.ndarray | np.generic):
        return Feature({"S": bytes, "U": str}.get(value.dtype.kind, value.dtype), value.shape)
    if isinstance(value, list) and value and isinstance(value[0], bytes | str):
        return Feature(feature_of(value[0]).dtype, (len(value),))
    return Feature(object, None)


def feature_of_ragged(rows: Ragged) -> Feature:
    """Describes one of its rows."""
    if isinstance(rows.values, Ragged):
        return Feature(None, (None, None))
    return Feature(rows.values.dtype, (None, *rows.values.shape[1:]))


def as_schema(features: Any, argument: str) -> dict[str, Feature]:
    if not isinstance(features, Mapping) or not all(isinstance(f, Feature) for f in features.values()):
        raise TypeError(f"{argument} must map column names to hr.Feature(dtype, shape); got {features!r}.")
    return dict(features)
