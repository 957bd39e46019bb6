"""One line as a dict."""

import json
import re
from codecs import BOM_UTF8
from collections import Counter
from typing import Any

from headrace._sources.jsonl.long_lines import LONG_LINE_BYTES, depth_of

# Python's own limit depends on the caller's stack, so a line could pass in one thread and fail in another.
MAX_DEPTH = 100
_TOO_DEEP = f"the line nests deeper than the limit of {MAX_DEPTH} levels"
_CONTAINERS = {dict, list}
MAX_SPACE_AROUND_RETURN = 64
# Elsewhere a carriage return is only space. Between these two braces it cannot be, as no JSON value holds that.
RETURN_BETWEEN_OBJECTS = re.compile(
    rb"\}[ \t]{0,%d}\r[ \t\r]{0,%d}(?:%b)?\{" % (MAX_SPACE_AROUND_RETURN, MAX_SPACE_AROUND_RETURN, BOM_UTF8)
)
_OUTDATED_INDEX = (
    "the line holds several that end in a carriage return, so its index is from an earlier Headrace. Run "
    "`headrace cache --clear`, and `headrace index` if the folder has a headrace.index"
)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"an object has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return found


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode


def object_of(line: bytes) -> dict[str, Any]:
    """Takes it without the space around it. Raises ValueError."""
    if len(line) > LONG_LINE_BYTES:
        _require_shallow_object(line)
    try:
        found, end = _decode(text := line.decode())
    except UnicodeDecodeError as error:
        raise ValueError(f"the line is not UTF-8: its byte {error.start + 1} is {line[error.start]:#04x}") from None
    except json.JSONDecodeError as error:
        raise _not_json(error.msg.removesuffix(" at"), text, error.pos) from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if end < len(text):
        if RETURN_BETWEEN_OBJECTS.search(line):
            raise ValueError(_OUTDATED_INDEX)
        raise _not_json("Extra data", text, end)
    if type(found) is not dict:
        raise ValueError(f"the line holds {text:.40}, which is no JSON object")
    if end > 2 * MAX_DEPTH and _is_too_deep(found):
        raise ValueError(_TOO_DEEP)
    return found


def _require_shallow_object(line: bytes) -> None:
    if not (line.startswith(b"{") and line.endswith(b"}")):
        raise ValueError(f"the line of {len(line):,} bytes is not between braces, so it is no JSON object")
    if depth_of(line) > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)


def _not_json(reason: str, text: str, at: int) -> ValueError:
    return ValueError(f"the line is not JSON. {reason} at character {at + 1}, near {text[max(at - 20, 0) : at + 20]!r}")


def _is_too_deep(found: dict[str, Any]) -> bool:
    """Walking the values is far quicker than counting the brackets outside strings."""
    level: list[Any] = [found.values()]
    for _ in range(MAX_DEPTH):
        level = [v.values() if type(v) is dict else v for held in level for v in held if type(v) in _CONTAINERS]
        if not level:
            return False
    return True
