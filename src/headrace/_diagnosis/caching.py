"""The places where a `cache()` could go, and what each would save."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from headrace._diagnosis.costs import Cost
from headrace._engine.meter import RUNS_PYTHON, Figures, Spent, TimedStage

# Cached samples come from memory, and no longer from the CPU's own cache, where a decoder had just left them.
_BYTES_A_SECOND = 1e10
_SHARE_IN_A_CROP = 0.4


class CachePoint(NamedTuple):
    after: str
    costs: dict[str, Cost]
    """Of the stages that it changes, once it is filled."""
    size: float
    follows_python: bool
    exists: bool = False


def cache_points(figures: Figures, costs: Mapping[str, Cost]) -> list[CachePoint]:
    """The same place in several branches, as of a mix, counts as one."""
    caches = [station for station in figures.stations.values() if station.kind == "cache"]
    cached = {key for cache in caches for key in _before(cache)}
    merged: dict[str, CachePoint] = {}
    for key, station in figures.stations.items():
        if key not in cached and figures.spent[key].rows:
            for point in _points_of(station, figures.spent[key], costs, figures.steps):
                if same := merged.get(point.after):
                    point = point._replace(costs=same.costs | point.costs, size=same.size + point.size)
                merged[point.after] = point
    return list(merged.values())


def _points_of(station: TimedStage, spent: Spent, costs: Mapping[str, Cost], steps: int) -> Iterator[CachePoint]:
    saved, cpu = dict.fromkeys(_before(station) & costs.keys(), Cost()), costs[station.key].cpu
    is_python = _follows_python(station)
    if station.cacheable and (saved or station.kind != "cache"):
        reading, size = spent.made_bytes / steps / _BYTES_A_SECOND, spent.made_bytes / spent.rows * station.cacheable
        yield CachePoint(
            station.name, saved | {station.key: Cost(min(reading, cpu))}, size, is_python, station.kind == "cache"
        )
    records = sum(below.cacheable for below in set(station.inputs))
    parts = (spent.decoding, spent.decoded_bytes), (spent.decoding + spent.resizing, spent.resized_bytes)
    for op, (seconds, size) in zip(station.cacheable_ops, parts, strict=False):
        if size and records:
            left = cpu * max(0, 1 - seconds / spent.wall) + _SHARE_IN_A_CROP * size / steps / _BYTES_A_SECOND
            yield CachePoint(
                f"T.{op}", saved | {station.key: Cost(min(left, cpu))}, size / spent.rows * records, is_python
            )


def _before(station: TimedStage) -> set[str]:
    return {key for below in station.inputs for key in (below.key, *_before(below))}


def _follows_python(station: TimedStage) -> bool:
    return station.kind in RUNS_PYTHON or any(map(_follows_python, station.inputs))
