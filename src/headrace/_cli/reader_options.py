"""Keywords of a reader, as they are typed on the command line."""

import ast
import inspect
from typing import Any

from headrace._api.formats.format import Format, Keywords

# The commands have flags of their own for these.
_NOT_FOR_USERS = ("split", "storage_options")


def reader_options(typed: list[str], format: Format) -> Keywords:
    _paths, *parameters = inspect.signature(format.reader).parameters
    known = [name for name in parameters if name not in _NOT_FOR_USERS]
    options = {}
    for option in typed:
        name, sign, value = option.partition("=")
        if not sign or name not in known:
            raise ValueError(f"--reader-option takes NAME=VALUE, and read_{format.name} has the names {known}.")
        options[name] = _value_of(value)
    return options


def _value_of(text: str) -> Any:
    """A literal of Python, or else the text itself."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
