"""What a loader has done so far."""

from dataclasses import dataclass

from headrace._errors import RecordError


@dataclass(frozen=True)
class Report:
    """Totals for one loader on one rank."""

    batches: int
    waited_seconds: float
    """How long the consumer waited for batches."""
    threads: int
    """Of the latest iteration."""
    replaced: int
    """Samples that `on_error="replace"` stood in for."""
    masked: int
    """Samples that `on_error="mask"` marked as not valid."""
    errors: tuple[str, ...]
    """One message for each damaged record."""

    def __str__(self) -> str:
        lines = [f"{self.batches:,} batches on {self.threads} threads; waited {self.waited_seconds:.2f} s for them."]
        if self.errors:
            outcome = f"{self.replaced:,} samples replaced" if self.replaced else f"{self.masked:,} samples masked"
            lines += [f"{len(self.errors):,} damaged records, {outcome}:", *(f"  {e}" for e in self.errors)]
        return "\n".join(lines)


class Tally:
    def __init__(self, on_error: str, max_errors: int | None) -> None:
        self._on_error, self._max_errors = on_error, max_errors
        self.batches = self.threads = self._stand_ins = 0
        self.waited_seconds = 0.0
        self._errors: dict[object, str] = {}

    def count_damage(self, errors: list[RecordError]) -> None:
        """A record counts once, so a few bad files do not end a long run by coming back each epoch."""
        import logging  # Slow to import, and rarely needed.

        for error in errors:
            if error._origins not in self._errors:
                if self._max_errors is not None and len(self._errors) >= self._max_errors:
                    error.args = (f"{error}\nThis is one more damaged record than max_errors={self._max_errors}.",)
                    raise error
                self._errors[error._origins] = str(error)
                logging.getLogger("headrace").warning("on_error=%r: %s", self._on_error, error)
            self._stand_ins += 1

    def report(self) -> Report:
        masked = self._stand_ins if self._on_error == "mask" else 0
        errors = tuple(self._errors.values())
        return Report(self.batches, self.waited_seconds, self.threads, self._stand_ins - masked, masked, errors)
