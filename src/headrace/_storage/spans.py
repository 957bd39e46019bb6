"""Turns the ranges of one file that will be read into the spans to have in the cache."""

import numpy as np

from headrace._core.memory import Array
from headrace._storage.file import File

# Fetching a gap this small is cheaper than another request.
_GAP_BYTES = 32 * 1024


def needed_spans(
    file: File, rows: Array, starts: Array, ends: Array, block: int, whole_blocks: bool
) -> list[list[int]]:
    """Takes ranges in the order of their starts. Returns the first row, the start and the end of each span.

    Neighbours are joined if they start in the same block. Ranks then ask for the same spans, and share them.
    """
    if file.packed or (whole_blocks and file.size <= block):
        return [[int(rows.min()), 0, file.size]]
    blocks, reach = starts // block, np.maximum.accumulate(ends)
    is_apart = (blocks[1:] != blocks[:-1]) | ((starts[1:] > reach[:-1] + _GAP_BYTES) & (not whole_blocks))
    firsts = np.flatnonzero(np.append(True, is_apart))
    spans = np.column_stack([np.minimum.reduceat(rows, firsts), starts[firsts], np.maximum.reduceat(ends, firsts)])
    if not whole_blocks:
        return spans.tolist()
    first_rows: dict[int, int] = {}
    for row, start, end in spans.tolist():
        for index in range(start // block, (end - 1) // block + 1):
            first_rows[index] = min(row, first_rows.get(index, row))
    return [[row, index * block, min((index + 1) * block, file.size)] for index, row in first_rows.items()]
