"""How much of the cache some data needs."""

from typing import NamedTuple

# Data up to this share of the cache's limit is expected to stay there.
FITTING_SHARE = 0.95


class CacheDemand(NamedTuple):
    """What reading all of a source asks of the cache."""

    size: float = 0
    unit: float = 0
    """The mean size of what can only be made whole, such as an inflated shard. 0 if any range can be had."""
    is_local: bool = True
    passed_over: float = 0
    """The bytes that lie between the records, if only a scattered part is read. Blocks would bring them too."""
    is_here: bool = True
    """Whether there is nothing to wait for, as far as is known."""

    def plus(self, other: "CacheDemand") -> "CacheDemand":
        return CacheDemand(
            size=self.size + other.size,
            unit=max(self.unit, other.unit),
            is_local=self.is_local and other.is_local,
            passed_over=self.passed_over + other.passed_over,
            is_here=self.is_here and other.is_here,
        )

    def part(self, share: float, is_scattered: bool) -> "CacheDemand":
        passed_over = self.passed_over + self.size * (1 - share) if is_scattered else self.passed_over * share
        return self._replace(size=self.size * share, passed_over=passed_over)

    def fits(self, limit: int) -> bool:
        return self.size + self.passed_over <= FITTING_SHARE * limit
