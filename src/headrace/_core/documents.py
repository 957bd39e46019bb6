"""The columns that say where the documents in a row of tokens begin."""

from collections.abc import Mapping
from typing import Any

import numpy as np

POSITION_IDS = "position_ids"
SEGMENT_IDS = "segment_ids"
IGNORED_LABEL = -100
"""PyTorch's cross entropy leaves it out."""

_MOST_TOKENS = 2**31 - 1


def add_cu_seqlens(batch: Mapping[str, Any]) -> dict[str, Any]:
    """Adds `cu_seqlens` and `max_seqlen`, which attention kernels for varying lengths take. Pass it to `map_batches`.

    They speak of the batch with its rows laid end to end. The padding of each row counts as one more sequence, so
    `cu_seqlens` (int32) ends at the number of all tokens. `max_seqlen` is a Python int, and stays on the host.

    Args:
        batch: A NumPy batch from `pack`, or from `read_tokens(boundaries=True)`. It needs its `segment_ids`.

    Example:
        >>> documents = hr.from_arrays({"tokens": [[7, 8], [9]]})
        >>> batch = documents.pack(8).batch(1).map_batches(hr.add_cu_seqlens, concurrent=True)[0]
        >>> batch["cu_seqlens"].tolist(), batch["max_seqlen"]
        ([0, 2, 3, 8], 5)
    """
    if SEGMENT_IDS not in batch:
        raise ValueError(
            f"add_cu_seqlens needs the column {SEGMENT_IDS!r}, which pack and read_tokens(boundaries=True) add. "
            f"The columns are {list(batch)}."
        )
    segments = np.asarray(batch[SEGMENT_IDS])
    if segments.size > _MOST_TOKENS:
        raise ValueError(f"cu_seqlens is int32, so a batch is limited to {_MOST_TOKENS:,} tokens.")
    is_start = np.ones(segments.shape, bool)
    is_start[..., 1:] = segments[..., 1:] != segments[..., :-1]
    boundaries = np.append(np.flatnonzero(is_start), segments.size).astype(np.int32)
    return {**batch, "cu_seqlens": boundaries, "max_seqlen": int(np.diff(boundaries).max(initial=0))}
