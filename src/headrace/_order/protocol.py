"""What an episode may look like: the arguments of `episodes`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, TypedDict

from headrace._core.errors import optional_whole_number, whole_number


class EpisodeLimits(TypedDict, total=False):
    """The kind of each limit. `EpisodeProtocol` has the defaults, and docs/episodes.md the meanings."""

    min_ways: int
    max_ways_upper_bound: int
    max_num_query: int
    max_support_set_size: int
    max_support_size_contrib_per_class: int
    min_log_weight: float
    max_log_weight: float
    min_examples_in_class: int
    max_spanned_leaves: int
    ignore_hierarchy_probability: float
    episode_description_switch_frequency: int
    num_unique_descriptions: int


_MAY_BE_ZERO = ("min_examples_in_class", "num_unique_descriptions")


@dataclass
class EpisodeProtocol:
    """The limits have the names and defaults of Meta-Dataset's configuration."""

    ways: int | None
    shots: int | tuple[int, int] | None
    queries: int | None
    min_ways: int = 5
    max_ways_upper_bound: int = 50
    max_num_query: int = 10
    max_support_set_size: int = 500
    max_support_size_contrib_per_class: int = 100
    min_log_weight: float = -math.log(2)
    max_log_weight: float = math.log(2)
    min_examples_in_class: int = 0
    max_spanned_leaves: int = 392
    ignore_hierarchy_probability: float = 0.0
    episode_description_switch_frequency: int = 1
    num_unique_descriptions: int = 0

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "EpisodeProtocol":
        """Takes the `locals()` of `episodes`, which spells the limits out for `help` and editors."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    def __post_init__(self) -> None:
        self.ways = optional_whole_number("ways", self.ways, 1)
        self.queries = optional_whole_number("queries", self.queries, 1)
        if isinstance(self.shots, tuple | list) and len(self.shots) == 2:
            least = whole_number("the least of shots", self.shots[0], 1)
            most = whole_number("the most of shots", self.shots[1], least)
            self.shots = least if least == most else (least, most)
        else:
            self.shots = optional_whole_number("shots, unless (least, most),", self.shots, 1)
        for name, kind in EpisodeLimits.__annotations__.items():
            value = getattr(self, name)
            if kind is float and not (isinstance(value, Real) and abs(float(value)) <= 100):
                raise ValueError(f"{name} must be a number from -100 to 100, not {value!r}.")
            setattr(self, name, float(value) if kind is float else whole_number(name, value, name not in _MAY_BE_ZERO))
        if self.ways is None and self.min_ways > self.max_ways_upper_bound:
            raise ValueError(f"min_ways={self.min_ways} is above max_ways_upper_bound={self.max_ways_upper_bound}.")
        if self.min_log_weight > self.max_log_weight:
            raise ValueError(f"min_log_weight={self.min_log_weight} is above max_log_weight={self.max_log_weight}.")
        if not 0 <= self.ignore_hierarchy_probability <= 1:
            raise ValueError(f"ignore_hierarchy_probability must be from 0 to 1: {self.ignore_hierarchy_probability}.")

    @property
    def shot_range(self) -> tuple[int, int] | None:
        return (self.shots, self.shots) if isinstance(self.shots, int) else self.shots

    @property
    def smallest_class(self) -> int:
        """The examples that a class needs to be in any episode."""
        return (self.shot_range[1] if self.shot_range else 1) + (self.queries or 1)

    @property
    def arguments(self) -> list[str]:
        """Those that differ from their defaults. Saved states depend on this text."""
        values = ((field.name, getattr(self, field.name), field.default) for field in fields(self))
        return [f"{name}={value}" for name, value, default in values if value is not None and value != default]
