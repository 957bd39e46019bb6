"""The one way in which a missing optional package is reported."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing_extra(extra: str, purpose: str, note: str = "") -> Iterator[None]:
    """Goes around the imports of the extra's packages.

    Args:
        purpose: What needs them, as the start of a sentence.
        note: A further sentence.
    """
    try:
        yield
    except ImportError as error:
        # Python's own words name the package, and tell a broken one from an absent one.
        message = f"{purpose} needs the extra {extra!r} ({error}). Install it with `pip install 'headrace[{extra}]'`."
        raise ImportError(f"{message} {note}".rstrip(), name=error.name) from error
