"""How a sound's rate travels. A column's feature states it, unless each file keeps its own: then each row does."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Literal, TypeAlias

import numpy as np

from headrace._core.axes import CHANNEL, FREQUENCY, TIME, Axes
from headrace._core.errors import RowError
from headrace._core.memory import Array

WAVEFORMS: tuple[Axes, Axes] = ((TIME,), (TIME, CHANNEL))
SPECTROGRAMS: tuple[Axes, Axes] = ((TIME, FREQUENCY), (TIME, FREQUENCY, CHANNEL))

OWN_RATE: Final = "own"
"""The `sample_rate` of a feature whose rows each have the rate of their file."""
Rate: TypeAlias = int | Literal["own"]

ASK_FOR_ONE_RATE = "Give all sounds one rate, as in T.DecodeAudio(sample_rate=16000)"


class SoundRow(np.ndarray[Any, Any]):
    """A sound that knows its rate. An array that is made of it keeps that rate if it keeps the length."""

    sample_rate: int | None = None

    def __array_finalize__(self, origin: Any) -> None:
        if isinstance(origin, SoundRow) and self.shape[:1] == origin.shape[:1]:
            self.sample_rate = origin.sample_rate

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        if result.shape[:1] == self.shape[:1]:
            return with_rate(result, self.sample_rate)
        return np.asarray(result)[()]

    def __reduce__(self) -> tuple[Any, ...]:
        return with_rate, (np.asarray(self), self.sample_rate)


def with_rate(samples: Array, rate: int | None) -> Array:
    if rate is None:
        return np.asarray(samples)
    row = samples.view(SoundRow)
    row.sample_rate = rate
    return row


def rate_of(value: Any) -> int | None:
    return value.sample_rate if isinstance(value, SoundRow) else None


def has_own_rates(column: Any) -> bool:
    return isinstance(column, list) and bool(column) and rate_of(column[0]) is not None


def with_rate_kept(result: Any, given: Any) -> Any:
    """For what a user's function made of a sound. `np.array` and most libraries drop the rate, even of a copy."""
    if type(result) is np.ndarray and rate_of(given) and result.shape[:1] == given.shape[:1]:
        return with_rate(result, given.sample_rate)
    return result


def keep_rates_in(results: Sequence[dict[str, Any]], given: Mapping[str, Any]) -> None:
    """`with_rate_kept` for the samples that a function returned. `given` has the columns that it got."""
    for name, sounds in given.items():
        if has_own_rates(sounds):
            for result, sound in zip(results, sounds, strict=True):
                if name in result:
                    result[name] = with_rate_kept(result[name], sound)


def refuse_own_rates(columns: Mapping[str, Any], doer: str) -> None:
    """For what has no place for the rate of each sound."""
    for name, column in columns.items():
        if has_own_rates(column):
            raise ValueError(f"{doer} does not keep the rate of each sound in {name!r}. {ASK_FOR_ONE_RATE}.")


def require_alike_sounds(name: str, rows: Sequence[Array], axes: Axes | None, declared_rate: Rate | None) -> None:
    """For the rows of one batch. Padding would hide another rate, and would add silent channels."""
    first_rate = rate_of(rows[0])
    has_channels = axes in (WAVEFORMS[1], SPECTROGRAMS[1]) or (first_rate is not None and rows[0].ndim == 2)
    for row, sound in enumerate(rows):
        rate = rate_of(sound)
        if rate is None and declared_rate == OWN_RATE:
            raise RowError(
                row, f"an op has lost the sound's rate, so its batch may mix rates. {ASK_FOR_ONE_RATE}", name
            )
        if rate and first_rate and rate != first_rate:
            cause = f"its rate is {rate} Hz, but the batch began with {first_rate} Hz"
            raise RowError(row, f"{cause}. {ASK_FOR_ONE_RATE}", name)
        if has_channels and sound.size and rows[0].size and sound.shape[-1:] != rows[0].shape[-1:]:
            cause = f"it has {sound.shape[-1]} channels, but the batch began with {rows[0].shape[-1]}"
            raise RowError(row, f"{cause}. Pass mono=True to T.DecodeAudio", name)
