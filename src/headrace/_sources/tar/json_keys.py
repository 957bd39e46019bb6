"""A key of a JSON member as a column of its own."""

from typing import Any

import numpy as np

from headrace._core.columns import MISSING
from headrace._core.schema import UNKNOWN, Feature, as_dtype, conformed


class JsonKey:
    """Parses what follows the colon in `json:caption`, `json:size/width` or `json:duration as float32`."""

    def __init__(self, text: str) -> None:
        self.text = text
        path, has_type, type_name = text.rpartition(" as ")
        self._path = (path if has_type else text).strip()
        self.feature = Feature(as_dtype(type_name.strip()), None) if has_type else UNKNOWN
        if not self._path or self.feature.dtype == "bytes":
            raise ValueError(f"A key of a JSON member is given as 'json:key' or 'json:key as float32'; got {text!r}.")

    def value_in(self, document: Any) -> Any:
        """`MISSING` if the key is absent or null, as for a member that a sample lacks. Raises ValueError."""
        value = self._found_in(document)
        dtype = self.feature.dtype
        if dtype == "object":
            return value
        if value is None:
            return MISSING
        if dtype is None or (dtype == "str" and isinstance(value, str)):
            return value
        if dtype == "str" or np.asarray(value).dtype.kind not in "biuf":
            raise ValueError(f"the key {self._path!r} holds {value!r:.100}, which is not {dtype}")
        return conformed(self._path, value, self.feature)[()]

    def _found_in(self, document: Any) -> Any:
        if not isinstance(document, dict):
            raise ValueError(f"the JSON is no object, so it has no key {self._path!r}")
        if self._path in document:  # A key may have a slash itself.
            return document[self._path]
        value: Any = document
        for name in self._path.split("/"):
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def require_in_one_of(self, documents: list[Any], source: object) -> None:
        """A key that is misspelt would otherwise give batches that just lack the column."""
        if self.feature.dtype == "object":
            return
        objects = [document for document in documents if isinstance(document, dict)]
        if objects and all(self._found_in(each) is None for each in objects):
            keys = sorted({key for each in objects for key in each})
            raise ValueError(
                f"The first JSON members of {source} have no value for {self._path!r}. Their keys are {keys!s:.500}. "
                f"If later ones have it, ask for '{self._path} as object', which gives None where it is absent."
            )
