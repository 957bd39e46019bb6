"""What a source offers if the core can take its records all the way to finished columns."""

from collections.abc import Mapping
from typing import Protocol

from headrace._core.memory import Array
from headrace._ops.decode_raw import DecodeRaw
from headrace._ops.pixels import Pixels


class OneCallReader(Protocol):
    """For some columns of a source. Each holds a fixed count of numbers, or one bytes value."""

    stored_as_bytes: Mapping[str, DecodeRaw | None]
    """The columns of the second kind, with the op by which the source itself decodes them, if it does."""

    @property
    def is_ready(self) -> bool:
        """Whether nothing is still to be downloaded or inflated."""

    def read(self, ids: Array, into: Mapping[str, Array], recipes: Mapping[str, Pixels]) -> bool:
        """Each column of bytes goes through its recipe. False if any record is not just as expected."""
