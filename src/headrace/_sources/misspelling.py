"""Finds a declared feature whose name is a slip for a key of the records. Nothing else would show that it is absent."""

import re
from collections.abc import Collection

from headrace._core.schema import Schema, is_fixed

_SEPARATORS = re.compile(r"[\W_]+")
# Shorter names, such as `id` and `uid`, differ by one letter on purpose.
_SHORTEST_NAME = 5


def may_be_absent(declared: Schema) -> list[str]:
    """The features that get a default or an empty list, and no error, where a record lacks them."""
    return [name for name, feature in declared.items() if feature.default is not None or not is_fixed(feature)]


def complaint_about_spelling(declared: Schema, keys: Collection[str]) -> str | None:
    """`keys` are those of all the records that were looked at."""
    for name in may_be_absent(declared):
        if name in keys:
            continue
        if meant := [key for key in keys if key not in declared and _is_slip(name, key)]:
            return (
                f"features names {name!r}, which none of the records that were looked at has. Did you mean "
                f"{min(meant)!r}? If {name!r} is right, declare {min(meant)!r} too, and drop it with select_columns."
            )
    return None


def _is_slip(name: str, key: str) -> bool:
    """Another case or separator, two letters swapped, or one letter added, dropped or replaced.

    A likeness ratio would also take `weight` for `height`, `box/xmin` for `box/ymin`, and `label1` for `label2`.
    """
    first, second = (_SEPARATORS.sub(" ", text.casefold()) for text in (name, key))
    if first.replace(" ", "") == second.replace(" ", ""):
        return True
    start = _common_start(first, second)
    first, second = first.removeprefix(start), second.removeprefix(start)
    end = _common_start(first[::-1], second[::-1])[::-1]
    first, second = first.removesuffix(end), second.removesuffix(end)
    if not (first + second).isalpha():
        return False
    if len(first) == 2 and first == second[::-1]:
        return len(name) > 2
    starts_a_word = not start[-1:].isalpha()
    return max(len(first), len(second)) == 1 and not starts_a_word and max(len(name), len(key)) >= _SHORTEST_NAME


def _common_start(first: str, second: str) -> str:
    length = 0
    while length < min(len(first), len(second)) and first[length] == second[length]:
        length += 1
    return first[:length]
