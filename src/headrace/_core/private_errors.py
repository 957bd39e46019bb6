"""Headrace tells some failures apart by classes of its own. Users get the built-in class that each of them extends."""

# These show a private module in a worker process, which need not load the public names.
_PUBLIC = ("RecordError", "ReadError")


def without_private_class(error: BaseException) -> BaseException:
    """The error itself, or else a `ValueError` or an `OSError` with its text and cause.

    The new one has no traceback, whose frames would keep a chunk's buffers alive for as long as it is kept.
    """
    kind = type(error)
    is_private = kind.__module__.startswith("headrace._") and kind.__name__ not in _PUBLIC
    if not is_private or not isinstance(error, ValueError | OSError):
        return error
    built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    # The arguments of an OSError hold its errno.
    plain: BaseException = built_in(*error.args) if isinstance(error, OSError) else built_in(str(error))
    plain.__cause__ = error.__cause__
    for note in getattr(error, "__notes__", ()):
        plain.add_note(note)
    return plain


class hiding_private_classes:
    """Goes around what users call."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and (plain := without_private_class(error)) is not error:
            raise plain.with_traceback(error.__traceback__) from plain.__cause__
