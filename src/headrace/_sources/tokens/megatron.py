"""The `.idx` of Megatron and fairseq.

After its header come the tokens of each sequence (int32), and then each one's offset in bytes (int64). Megatron adds
the number of each document's first sequence (int64), followed by the number of all sequences.
"""

import struct
from typing import NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._storage.file import File
from headrace._storage.files import Files

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQ")
_DOCUMENT_COUNT_BYTES = 8
_LENGTH, _OFFSET = np.dtype("<u4"), np.dtype("<i8")
_BYTES_PER_SEQUENCE = _LENGTH.itemsize + _OFFSET.itemsize


class MegatronIndex(NamedTuple):
    file: File
    stored: Files
    version: int
    code: int
    """Of the tokens' type."""
    sequences: int
    lengths_at: int

    @property
    def _offsets_at(self) -> int:
        return self.lengths_at + _LENGTH.itemsize * self.sequences

    def _numbers(self, at: int, dtype: np.dtype, count: int) -> Array:
        if at + count * dtype.itemsize > self.file.size:
            raise ValueError(f"{self.file} is truncated.")
        return self.stored.read_bytes(0, at, count * dtype.itemsize).view(dtype)

    def count_tokens(self, token_bytes: int) -> int:
        if not self.sequences:
            return 0
        last = self.sequences - 1
        (last_length,) = self._numbers(self.lengths_at + last * _LENGTH.itemsize, _LENGTH, 1).tolist()
        (last_offset,) = self._numbers(self._offsets_at + last * _OFFSET.itemsize, _OFFSET, 1).tolist()
        return int(last_offset // token_bytes + last_length)

    def document_starts(self, token_bytes: int) -> Array:
        """The number of each document's first token. In fairseq's index, each sequence is a document."""
        lengths = self._numbers(self.lengths_at, _LENGTH, self.sequences)
        offsets = self._numbers(self._offsets_at, _OFFSET, self.sequences)
        starts = lengths.cumsum(dtype=np.int64) - lengths
        if not np.array_equal(starts * token_bytes, offsets):
            raise ValueError(f"{self.file} is damaged: the lengths of its sequences disagree with their offsets.")
        if self.lengths_at == _HEADER.size:
            return starts

        (documents,) = self._numbers(_HEADER.size, np.dtype("<u8"), 1).tolist()
        first_sequences = self._numbers(self._offsets_at + offsets.nbytes, _OFFSET, documents)
        if (np.diff(first_sequences, prepend=0, append=self.sequences) < 0).any():
            raise ValueError(f"{self.file} is damaged: its documents are out of order, or past its last sequence.")
        return starts[first_sequences[first_sequences < self.sequences]]


def megatron_index(file: File) -> MegatronIndex | None:
    """None if the file is something else."""
    stored = Files([file], 0, exact=True)
    head = stored.read_bytes(0, 0, min(file.size, _HEADER.size)).tobytes()
    if not head.startswith(_MAGIC):
        return None
    _, version, code, sequences = _HEADER.unpack(head.ljust(_HEADER.size, b"\0"))
    is_fairseqs = file.size == _HEADER.size + _BYTES_PER_SEQUENCE * sequences
    lengths_at = _HEADER.size if is_fairseqs else _HEADER.size + _DOCUMENT_COUNT_BYTES
    if file.size < lengths_at + _BYTES_PER_SEQUENCE * sequences:
        raise ValueError(f"{file} is truncated.")
    return MegatronIndex(file, stored, version, code, sequences, lengths_at)
