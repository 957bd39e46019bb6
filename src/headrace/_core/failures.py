"""How the commands put a failure: in one line, unless a traceback is asked for."""

import os

from headrace._core.redacting import redacted

TRACEBACK_VARIABLE = "HEADRACE_TRACEBACK"
_EXPECTED = (OSError, ValueError, TypeError, ImportError)


def wants_traceback() -> bool:
    return os.environ.get(TRACEBACK_VARIABLE, "") not in ("", "0")


def is_expected(error: BaseException) -> bool:
    """Whether its message is meant for users."""
    return isinstance(error, _EXPECTED) and bool(str(error))


def one_line(error: BaseException) -> str:
    # An error from a worker of DataLoader quotes that worker's traceback, which ends with the cause.
    before, traceback, after = redacted(str(error)).strip().partition("Traceback (most recent call last):")
    if traceback and after:
        return after.splitlines()[-1].strip()
    text = " ".join(line.strip() for line in before.splitlines() if line.strip())
    return text if is_expected(error) else f"{type(error).__name__}: {text}".removesuffix(": ")
