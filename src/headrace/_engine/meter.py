"""Where a loader's time goes. It reads clocks once for each stage of a task, and never for each sample."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import add
from typing import Literal, NamedTuple

from headrace import _native
from headrace._core.machine import newly_queued_seconds

_KEPT_TASKS = 2048
_KEPT_STEPS = 16
_SECONDS_BETWEEN_CPU_CLOCKS = 0.004
# Asking the scheduler takes tens of microseconds.
_WORTH_ASKING_SECONDS = 0.02
# Less time than this cannot hide any work that is worth hiding.
_SECONDS_WORTH_USING = 0.005


# A source of the user's may both wait for storage and hold the GIL.
READS, RUNS_PYTHON = ("read", "own source"), ("python", "own source")


class TimedStage(NamedTuple):
    """A part of a plan that is timed as one."""

    name: str
    kind: Literal["read", "own source", "iterable", "gathering", "python", "native", "cache"]
    key: str
    """The same for the same work on the same data, as in an episode's support and query."""
    inputs: tuple["TimedStage", ...] = ()
    cacheable: int = 0
    """The records that a `cache()` after it would keep, or 0 if none can go there."""
    cacheable_ops: tuple[str, ...] = ()
    """Within a fused pass: the decoder, and then the resize, if a `cache()` could follow them."""
    takes_turns: bool = False


class Spent(NamedTuple):
    """Times are in seconds."""

    rows: float = 0
    wall: float = 0
    cpu: float = 0
    made_bytes: float = 0
    # The C++ core counts the rest.
    bytes_read: float = 0
    decoding: float = 0
    resizing: float = 0
    decoded_bytes: float = 0
    resized_bytes: float = 0
    helped: float = 0
    """The part of `wall` that other threads gave, by helping with its native loops."""
    queued: float = 0
    """Ready to run, but without a core. The last lap of a task has this for all of it."""

    def plus(self, other: tuple[float, ...]) -> "Spent":
        return Spent._make(map(add, self, other))


class Effort(NamedTuple):
    """The seconds that a job took, summed over all threads that worked on it."""

    cpu: float = 0
    wall: float = 0
    # The part of each that went into native loops which any idle thread may join.
    shared_cpu: float = 0
    shared_wall: float = 0

    def plus(self, other: "Effort") -> "Effort":
        return Effort._make(map(add, self, other))


BATCHING = TimedStage("batching and hand-over", "native", "batching")
SHIPPING = TimedStage("copying from the workers", "gathering", "shipping")


Laps = list[tuple[TimedStage, tuple[float, ...]]]


class Stopwatch:
    """Of one task in one thread. Each lap takes all the time since the lap before."""

    __slots__ = ("_cpu", "_helped", "_shared_cpu", "_shared_wall", "_wall", "laps", "start", "weight")

    def __init__(self, weight: int = 1) -> None:
        self.weight = weight
        _native.take_counters()
        self.laps: Laps = []
        self.start = self._wall = time.perf_counter()
        self._cpu = time.thread_time()
        self._helped = self._shared_cpu = self._shared_wall = 0.0

    def lap(self, station: TimedStage, rows: int, made_bytes: int = 0) -> None:
        wall, cpu = time.perf_counter(), time.thread_time()
        helpers_cpu, helpers_wall, shared_cpu, shared_wall, *counted = _native.take_counters()
        all_wall = wall - self._wall + helpers_wall
        all_cpu = cpu - self._cpu + helpers_cpu
        self.laps.append((station, (rows, all_wall, all_cpu, made_bytes, *counted, helpers_wall, 0)))
        self._wall, self._cpu = wall, cpu
        self._helped += helpers_wall
        self._shared_cpu += shared_cpu
        self._shared_wall += shared_wall

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While the task waits for its turn, which is no stage's work."""
        paused_at = time.perf_counter()
        yield
        seconds = time.perf_counter() - paused_at
        self._wall += seconds
        self.start += seconds

    def finish(self, station: TimedStage, rows: int) -> None:
        self.lap(station, rows)
        if self._wall - self.start > _WORTH_ASKING_SECONDS:
            self.laps[-1] = station, (*self.laps[-1][1][:-1], min(newly_queued_seconds(), self._wall - self.start))

    def absorb(self, laps: Laps) -> None:
        """Of a worker that this thread has been waiting for."""
        self.laps += laps
        self._wall = min(self._wall + sum(lap[1] for _, lap in laps), time.perf_counter())

    def effort(self) -> Effort:
        """Over all laps."""
        cpu = sum(lap[2] for _, lap in self.laps)
        return Effort(cpu, self._wall - self.start + self._helped, self._shared_cpu, self._shared_wall)


@dataclass
class Pace:
    """What the consumer did. An iteration's first wait and last steps are apart, as they would skew the rest."""

    starting: float = 0
    batches: int = 0
    waited: float = 0
    stepped: float = 0
    step_cpu: float = 0
    """Of its own thread."""
    process_cpu: float = 0
    finishing: float = 0

    @property
    def elapsed(self) -> float:
        return self.waited + self.stepped


class GpuUse(NamedTuple):
    """Of the images that end in the GPU's kernels."""

    images: int = 0
    rendered: int = 0
    """Those that the kernels also decoded, resized or augmented."""
    seconds: float = 0
    """On the device."""

    def plus(self, other: "GpuUse") -> "GpuUse":
        return GpuUse._make(map(add, self, other))


@dataclass
class Figures:
    """Of one iteration."""

    pace: Pace = field(default_factory=Pace)
    stations: dict[str, TimedStage] = field(default_factory=dict)
    spent: dict[str, Spent] = field(default_factory=dict)
    steps: int = 0
    """Those that were computed, delivered or not."""
    gpu: GpuUse = field(default_factory=GpuUse)

    def add(self, station: TimedStage, lap: tuple[float, ...]) -> None:
        self.stations[station.key] = station
        self.spent[station.key] = self.spent.get(station.key, _NOTHING).plus(lap)

    def merged(self, other: "Figures") -> "Figures":
        pace = Pace(*map(add, vars(self.pace).values(), vars(other.pace).values()))
        merged = Figures(
            pace, dict(self.stations), dict(self.spent), self.steps + other.steps, self.gpu.plus(other.gpu)
        )
        for key, spent in other.spent.items():
            merged.add(other.stations[key], spent)
        return merged


_NOTHING = Spent()


Record = Callable[[Stopwatch, int], None]
"""Takes a finished task, and the steps that it completed."""


class Span(NamedTuple):
    """For a timeline: what one thread did from `start` on, one thing after another."""

    thread: int
    start: float
    laps: Laps


class Turn(NamedTuple):
    """The consumer was given `batches` at `given`, asked for more at `asked`, and had them at `answered`."""

    given: float
    asked: float
    answered: float
    batches: int


class Snapshot(NamedTuple):
    total: Figures
    recent: Figures
    """The latest iteration that is long enough to judge by."""
    spans: list[Span]
    turns: list[Turn]


class Meter:
    def __init__(self) -> None:
        self._earlier, self._previous, self._current = Figures(), Figures(), Figures()
        self._spans: deque[Span] = deque(maxlen=_KEPT_TASKS)
        self._turns: deque[tuple[float, float, float, int]] = deque(maxlen=_KEPT_TASKS)
        self._step_seconds: deque[float] = deque(maxlen=_KEPT_STEPS)
        self._pause = 0.0
        """The seconds from the previous iteration's last batches to the start of this one."""
        self._lock, self._process = threading.Lock(), os.getpid()

    def begin(self) -> "Pacer":
        """Starts an iteration."""
        if self._process != os.getpid():  # A fork may have inherited the lock while it was held.
            self._lock, self._process = threading.Lock(), os.getpid()
        with self._lock:
            finished, self._current = self._current, Figures()
            self._earlier, self._previous = self._earlier.merged(finished), self._more_telling(finished)
        if self._turns:
            self._pause = time.perf_counter() - Turn._make(self._turns[-1]).answered
        return Pacer(self)

    def has_time_to_spare(self) -> bool:
        """Whether the consumer spends longer on its steps, and between its epochs, than it waits for batches."""
        pace = self._current.pace
        return self._pause + pace.stepped + pace.finishing > max(pace.waited, _SECONDS_WORTH_USING)

    def _more_telling(self, latest: Figures) -> Figures:
        is_long = latest.pace.batches >= self._previous.pace.batches / 2 or latest.pace.elapsed >= 1
        return latest if is_long else self._previous

    def judge_from_here(self) -> None:
        """Advice then rests on nothing that came before."""
        with self._lock:
            self._earlier, self._previous, self._current = Figures(), Figures(), Figures()

    def record(self, stopwatch: Stopwatch, steps: int = 0) -> None:
        with self._lock:
            self._spans.append(Span(threading.get_ident(), stopwatch.start, stopwatch.laps))
            self._current.steps += steps * (weight := stopwatch.weight)
            for station, lap in stopwatch.laps:
                self._current.add(station, lap if weight == 1 else tuple([weight * value for value in lap]))

    def record_gpu(self, images: int, rendered: int, seconds: float) -> None:
        with self._lock:
            self._current.gpu = self._current.gpu.plus(GpuUse(images, rendered, seconds))

    def step_seconds(self) -> float | None:
        """Of the consumer's latest steps, without the longest, which may have been a checkpoint or a validation."""
        steps = sorted(self._step_seconds.copy())[:-1]
        return sum(steps) / len(steps) if steps else None

    def note(self, given: float, asked: float, answered: float, batches: int) -> None:
        pace = self._current.pace
        self._turns.append((given, asked, answered, batches))
        if not batches:
            pace.starting += answered - asked
            return
        self._step_seconds.append((asked - given) / batches)
        pace.batches += batches
        pace.waited += answered - asked
        pace.stepped += asked - given

    def note_cpu(self, of_thread: float, of_process: float) -> None:
        self._current.pace.step_cpu += of_thread
        self._current.pace.process_cpu += of_process

    def note_last(self, turn: Turn) -> None:
        self._turns.append(turn)
        self._current.pace.finishing += turn.asked - turn.given

    def snapshot(self) -> Snapshot:
        with self._lock:
            current = Figures().merged(self._current)
            spans, turns = list(self._spans), list(map(Turn._make, self._turns.copy()))
        return Snapshot(self._earlier.merged(current), self._more_telling(current), spans, turns)


class Pacer:
    """Follows the consumer through one iteration."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._batches = meter, 0
        self._given = self._asked = self._thread_cpu = self._process_cpu = self._cpu_is_due = 0.0

    def asks(self) -> None:
        self._asked = time.perf_counter()

    def gets(self, batches: int) -> None:
        now = time.perf_counter()
        self._meter.note(self._given if self._batches else self._asked, self._asked, now, self._batches)
        if now >= self._cpu_is_due:  # Those clocks are system calls.
            thread_cpu, process_cpu = time.thread_time(), time.process_time()
            if self._batches:
                self._meter.note_cpu(thread_cpu - self._thread_cpu, process_cpu - self._process_cpu)
            self._thread_cpu, self._process_cpu = thread_cpu, process_cpu
            self._cpu_is_due = now + _SECONDS_BETWEEN_CPU_CLOCKS
        self._batches, self._given = batches, now

    def ends(self) -> None:
        if self._batches:
            self._meter.note_last(Turn(self._given, now := time.perf_counter(), now, self._batches))
