"""What counts as a clear error, and reading a dataset as a user would."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import headrace as hr
from headrace._core.errors import RowError
from headrace._ops import decode_tensor as _decode_tensor

_REFUSAL = re.compile(r"The column .* of read_\w+\(")
_ROWS = 8


def lower_limits() -> None:
    """A few bytes may rightly stand for a tensor of 2 GiB, which the fuzzer's memory cap would take for a fault."""
    _decode_tensor._MAX_TENSOR_BYTES = 2**16


@contextmanager
def clear_errors(folder: Path) -> Iterator[None]:
    """An error must name the file, the row or the column. That tells it from a ValueError that escaped from NumPy."""
    try:
        yield
    except RowError as error:
        if not isinstance(error.cause, str | UnicodeDecodeError):
            raise
    except (ValueError, OSError) as error:
        is_named = isinstance(error, hr.RecordError) or str(folder) in str(error) or _REFUSAL.match(str(error))
        if not is_named or not isinstance(error.__cause__, OSError | UnicodeDecodeError | None):
            raise


def read_some(dataset: hr.Dataset, folder: Path, indexed: bool = True) -> None:
    """A batch from each end, so that a bad first row does not hide the others."""
    parts = [dataset.take(_ROWS)]
    if indexed and len(dataset) > 1:
        parts.append(dataset.skip(max(len(dataset) - _ROWS, 1)))
    for part in parts:
        with clear_errors(folder), part.batch(_ROWS).to_numpy(threads=0) as loader:
            loader._safeguards.allows_no_samples = True  # An empty file is no fault.
            list(loader)
            loader.state_dict()


def written(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
