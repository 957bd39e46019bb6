"""`DecodeRaw`."""

import math
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.ragged import Ragged, offsets_from
from headrace._core.schema import Feature, as_dtype, as_shape
from headrace._ops.inputs import as_blobs, require_bytes
from headrace._ops.layouts import is_image_shape
from headrace._ops.op import BuiltInOp, Chunk, Pending
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Image, Mask


class DecodeRaw(BuiltInOp):
    """Reads bytes as a row-major array, as `tf.io.decode_raw` and a reshape would.

    Args:
        dtype: The numeric type of the stored values.
        shape: The array's shape. One size may be -1 or None, and then follows from the number of bytes. By default the
            array is flat.
        little_endian: Whether each value is stored with its lowest byte first. A `dtype` such as `">u2"` is big-endian
            in any case.

    Example:
        >>> records = hr.from_arrays({"grid": [bytes([1, 2, 3, 4, 5, 6])]})
        >>> records.transform("grid", T.DecodeRaw("uint8", (-1, 3)))[0]["grid"].tolist()
        [[1, 2, 3], [4, 5, 6]]
    """

    _acts_on = (Image, Mask)

    def __init__(self, dtype: Any = "uint8", shape: Any = None, *, little_endian: bool = True) -> None:
        self._dtype = as_dtype(dtype)
        self._little_endian = little_endian
        self._shape = None if shape is None else as_shape(shape)
        if not isinstance(self._dtype, np.dtype):
            raise TypeError(f"DecodeRaw needs a numeric dtype, not {dtype!r}.")
        if self._shape and (self._shape.count(None) > 1 or 0 in self._shape):
            raise ValueError(f"The shape may have one unknown size, and none of zero; got {shape}.")
        if str(dtype).startswith(">"):
            self._dtype = self._dtype.newbyteorder("=")
            self._little_endian = False
        if self._dtype == np.uint8 and self._shape and None not in self._shape and is_image_shape(self._shape):
            self._fuses_as = "view"

    def output(self, feature: Feature) -> Feature:
        require_bytes(self, feature)
        return Feature(self._dtype, self._shape)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        blobs = as_blobs(column)
        memory = chunk.request.memory
        shape: Any = (None,) if self._shape is None else self._shape
        has_open_size = None in shape
        # The bytes of a value, or of one step along its open size.
        unit = math.prod(size for size in shape if size) * self._dtype.itemsize
        misfits = blobs.lengths % unit != 0 if has_open_size else blobs.lengths != unit
        if misfits.any():
            raise self._misfit(
                blobs, int(misfits.argmax()), f"a multiple of {unit:,}" if has_open_size else f"{unit:,}"
            )
        if self._fuses_as == "view":
            return Pixels.raw(blobs, np.array([shape[:2]]), shape[2:], np.uint8, memory)

        if (blobs.lengths == blobs.lengths[0]).all():
            sizes = (size or int(blobs.lengths[0]) // unit for size in shape)
            if has_open_size:
                memory = memory.for_chance_shape(len(blobs))
            return self._copy(blobs, memory.column((len(blobs), *sizes), self._dtype))
        values = self._copy(blobs, memory.scratch(int(blobs.lengths.sum())).view(self._dtype))
        rows = Ragged(values, offsets_from(blobs.lengths // self._dtype.itemsize))
        return [row.reshape([size or row.nbytes // unit for size in shape]) for row in rows]

    def _misfit(self, blobs: Blobs, row: int, expected: str) -> RowError:
        cause = f"the value has {blobs.lengths[row]:,} bytes, but {self} takes {expected}."
        if _is_image_file(blobs, row):
            cause += " It looks like an image file: use T.DecodeImage()"
        return RowError(row, cause)

    def _copy(self, blobs: Blobs, into: Array) -> Array:
        blobs.copy_to(into)
        return into if self._little_endian else into.byteswap(inplace=True)


def _is_image_file(blobs: Blobs, row: int) -> bool:
    return blobs.view(row)[:4].tobytes().startswith((b"\xff\xd8\xff", b"\x89PNG"))
