"""`ReadFile`."""

import os
import re
from typing import Any

import numpy as np

from headrace._core.errors import RowError
from headrace._core.redacting import redacted
from headrace._core.schema import Feature, is_numeric
from headrace._ops.op import BuiltInOp, Chunk, Pending, rendered
from headrace._ops.roles import Image, Mask
from headrace._storage.named_files import named_files
from headrace._storage.paths import PathLike, absolute

_PLACEHOLDER = re.compile(r"\{\w*(?::([^{}]*))?\}")


class ReadFile(BuiltInOp):
    """Replaces each path or name in a column by the bytes of its local file.

    Args:
        pattern: The folder that relative paths start from, which by default is the working folder. It may also be a
            path in which `{}` stands for the column's value, as in `"JPEGImages/{}.jpg"` or `"train2017/{:012d}.jpg"`.
            A zip archive counts as a folder, as in `"photos.zip/train"`.

    Example:
        >>> import pathlib
        >>> _ = pathlib.Path("007.txt").write_text("hello")
        >>> hr.from_arrays({"note": [7]}).transform("note", T.ReadFile("{:03d}.txt"))[0]
        {'note': b'hello'}
    """

    _acts_on = (Image, Mask)

    def __init__(self, pattern: PathLike = ".") -> None:
        path = absolute(pattern)
        placeholder_count = len(_PLACEHOLDER.findall(os.fsdecode(pattern)))
        self._is_folder = os.path.isdir(path) or not placeholder_count
        if self._is_folder:
            pattern_start = len(path)
        else:
            # Braces in the working directory are no placeholders, so the user's are counted from the end.
            first_placeholder = list(_PLACEHOLDER.finditer(path))[-placeholder_count]
            pattern_start = first_placeholder.start()
        self._start = path[:pattern_start]
        self._pattern = path[pattern_start:]
        self._files = named_files(self._start)

    def output(self, feature: Feature) -> Feature:
        is_number = is_numeric(feature) and (self._is_folder or feature.dtype.kind not in "iu")
        if is_number or feature.shape not in ((), None):
            raise TypeError(f"{self} needs one path or name for each sample, but the column is {feature}.")
        return Feature(bytes)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        return self._files.read(self._paths(column), chunk.request)

    def _paths(self, column: Pending) -> list[str]:
        paths = []
        for row, value in enumerate(rendered(column)):
            try:
                paths.append(self._path(value))
            except (TypeError, ValueError) as error:
                raise RowError(row, f"{redacted(repr(value)):.100} names no file: {error}") from None
        return paths

    def _path(self, value: Any) -> str:
        # What is left of a list's line ends and byte order mark is no part of a name.
        name = int(value) if isinstance(value, np.integer) else os.fsdecode(value).strip("\ufeff\r\n")
        if isinstance(name, str) and ("\0" in name or "://" in name):
            raise ValueError("it is not a local path")
        if self._is_folder:
            return os.path.join(self._start, name)  # type: ignore[arg-type]
        return self._start + _PLACEHOLDER.sub(lambda match: format(name, match[1] or ""), self._pattern)
