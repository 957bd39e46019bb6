"""A loader's latest tasks in the Trace Event Format, which Perfetto and Chrome open."""

from collections.abc import Iterator, Sequence
from typing import Any

from headrace._engine.meter import Span, Spent, Turn

_LOOP = 0


def trace(spans: Sequence[Span], turns: Sequence[Turn]) -> dict[str, Any]:
    origin = min([*(span.start for span in spans), *(turn.given for turn in turns)], default=0)
    tracks = {thread: number for number, thread in enumerate(dict.fromkeys(span.thread for span in spans), 1)}
    names = {_LOOP: "training loop", **{number: f"loader thread {number}" for number in tracks.values()}}
    events = [_event("M", "process_name", _LOOP, name="headrace")]
    events += [_event("M", "thread_name", track, name=name) for track, name in names.items()]
    for name, track, start, end, facts in _slices(spans, turns, tracks):
        # Whole microseconds, so that rounding cannot make neighbours overlap.
        first, last = (round((moment - origin) * 1e6) for moment in (start, end))
        events.append({**_event("X", name, track, **facts), "ts": first, "dur": last - first})
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _slices(spans: Sequence[Span], turns: Sequence[Turn], tracks: dict[int, int]) -> Iterator[tuple[Any, ...]]:
    for given, asked, answered, batches in turns:
        if batches:
            yield "step", _LOOP, given, asked, {"batches": batches}
        yield "waiting for the loader", _LOOP, asked, answered, {}
    for thread, start, laps in spans:
        for station, lap in laps:
            spent = Spent._make(lap)
            end = start + spent.wall - spent.helped
            yield station.name, tracks[thread], start, end, {"rows": spent.rows, "cpu_ms": round(spent.cpu * 1000, 3)}
            start = end


def _event(phase: str, name: str, track: int, /, **facts: Any) -> dict[str, Any]:
    return {"ph": phase, "name": name, "pid": 1, "tid": track, "args": facts}
