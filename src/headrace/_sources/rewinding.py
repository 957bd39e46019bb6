"""Iterators whose `__iter__` rewinds them and returns the object itself, as many loaders that people write do."""

import dis
import weakref
from collections.abc import Iterator
from typing import Any

_END = object()
_ONLY_RETURNS_SELF = {"RESUME", "NOP", "LOAD_FAST", "LOAD_FAST_BORROW", "RETURN_VALUE"}


def may_rewind(iterable: Any) -> bool:
    """Whether it is an iterator with an `__iter__` in Python that does more than `return self`."""
    if not isinstance(iterable, Iterator):
        return False
    code = getattr(type(iterable).__iter__, "__code__", None)
    return code is not None and any(step.opname not in _ONLY_RETURNS_SELF for step in dis.get_instructions(code))


_latest_passes: "weakref.WeakValueDictionary[int, Pass]" = weakref.WeakValueDictionary()


class Pass:
    """Over an iterator that has just been rewound. `itertools` would rewind the iterator itself again."""

    def __init__(self, iterator: Iterator[Any], must_have_items: bool) -> None:
        self._iterator, self._lacks_items = iterator, must_have_items
        _latest_passes[id(iterator)] = self

    def __iter__(self) -> "Pass":
        return self

    def __next__(self) -> Any:
        name = type(self._iterator).__name__
        if _latest_passes.get(id(self._iterator)) is not self:
            raise RuntimeError(
                f"This {name} has one position, and another loader has rewound it meanwhile. Give from_iterable a "
                f"function that makes a new {name}."
            )
        item = next(self._iterator, _END)
        if item is _END and self._lacks_items:
            raise RuntimeError(
                f"This {name} gave nothing when it was read again, so its __iter__ does not rewind it. Give "
                f"from_iterable a function that makes a new one."
            )
        if item is _END:
            raise StopIteration
        self._lacks_items = False
        return item
