"""Windows of token files that say where their documents begin."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.columns import Columns
from headrace._core.documents import IGNORED_LABEL, POSITION_IDS, SEGMENT_IDS
from headrace._core.errors import whole_number
from headrace._core.memory import Array
from headrace._core.ragged import numbered_within, offsets_from
from headrace._order.request import Request
from headrace._sources.shared_indexes import shared
from headrace._sources.tokens.layout import index_path
from headrace._sources.tokens.megatron import megatron_index
from headrace._sources.tokens.source import TokenSource
from headrace._storage.finding import Storage
from headrace._storage.paths import Paths


class TokensWithBoundaries(TokenSource):
    """The windows are those of `TokenSource`, so the two share their fingerprint."""

    def __init__(
        self, paths: Paths, length: int, stride: int | None, dtype: Any, storage: Storage, end_token: int | None
    ) -> None:
        super().__init__(paths, length, stride, dtype, storage)
        self.schema = dict.fromkeys([*self.schema, POSITION_IDS, SEGMENT_IDS], self.schema["input"])
        self._end_token = None if end_token is None else self._checked_end_token(end_token)
        if end_token is None:
            self._first_tokens = offsets_from(self._row_tokens)
            """Of each file, when the tokens of all files are counted through."""
            starts = [self._document_starts_in(number, storage) for number in range(len(self.shards))]
            (self._document_starts,) = shared([np.concatenate(starts)], self.shards)

    def _checked_end_token(self, end_token: int) -> int:
        end_token = whole_number("end_token", end_token)
        for dtype in self._dtypes:
            if end_token > np.iinfo(dtype).max:
                raise ValueError(f"end_token={end_token} cannot occur in {self}, whose tokens are {dtype.name}.")
        return end_token

    def _document_starts_in(self, number: int, storage: Storage) -> Array:
        file = self.shards[number]
        has_header = self._starts[number] > 0
        path = None if has_header else index_path(file)
        index_file = storage.optional(path) if path else None
        index = megatron_index(index_file) if index_file else None
        if index is None:
            raise ValueError(
                f"{file} has no index of Megatron's beside it, so its documents are unknown. Pass end_token=, the id "
                f"that ends each document."
            )
        return index.document_starts(int(self._widths[number])) + self._first_tokens[number]

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        tokens: dict[str, Any] = super().fetch(request, ["input", "target"])
        if self._end_token is None:
            is_last = self._last_by_index(request.positions)
        else:
            is_last = tokens["input"] == self._end_token
        tokens["target"][is_last] = IGNORED_LABEL

        is_first = np.ones_like(is_last)
        is_first[:, 1:] = is_last[:, :-1]
        if SEGMENT_IDS in columns:
            segments = request.memory.column(is_first.shape, np.int64)
            tokens[SEGMENT_IDS] = is_first.cumsum(axis=1, out=segments)
        if POSITION_IDS in columns:
            lengths = np.diff(np.flatnonzero(is_first), append=is_first.size)
            positions = request.memory.column(is_first.shape, np.int64)
            positions[...] = numbered_within(lengths).reshape(is_first.shape)
            tokens[POSITION_IDS] = positions
        return {name: tokens[name] for name in columns}

    def _last_by_index(self, ids: Array) -> Array:
        """For each input token of these windows, whether a document ends with it."""
        files, offsets = self._places(ids)
        first_targets = self._first_tokens[files] + offsets // self._widths[files] + 1
        length = self._window - 1
        first_documents = self._document_starts.searchsorted(first_targets)
        counts = self._document_starts.searchsorted(first_targets + length) - first_documents

        rows = np.arange(len(ids)).repeat(counts)
        starts = self._document_starts[first_documents[rows] + numbered_within(counts)]
        is_last = np.zeros((len(ids), length), bool)
        is_last[rows, starts - first_targets[rows]] = True
        return is_last
