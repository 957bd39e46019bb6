"""What a loader has delivered, and the damage that it met."""

from headrace._core.errors import RecordError, origins_of


class Tally:
    def __init__(self, on_error: str, max_errors: int | None) -> None:
        self._on_error, self._max_errors = on_error, max_errors
        self.batches = self.threads = self._stand_ins = 0
        self._errors: dict[object, str] = {}

    def count_damage(self, errors: list[RecordError]) -> None:
        """A record counts once, so a few bad files do not end a long run by coming back each epoch."""
        import logging  # Slow to import, and rarely needed.

        for error in errors:
            if origins_of(error) not in self._errors:
                if self._max_errors is not None and len(self._errors) >= self._max_errors:
                    error.args = (f"{error}\nThis is one more damaged record than max_errors={self._max_errors}.",)
                    raise error
                self._errors[origins_of(error)] = str(error)
                logging.getLogger("headrace").warning("on_error=%r: %s", self._on_error, error)
            self._stand_ins += 1

    @property
    def masked(self) -> int:
        return self._stand_ins if self._on_error == "mask" else 0

    @property
    def replaced(self) -> int:
        return self._stand_ins - self.masked

    @property
    def errors(self) -> tuple[str, ...]:
        return tuple(self._errors.values())
