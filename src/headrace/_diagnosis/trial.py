"""Times a loader alone, together with a step, and the step alone.

The order matters. The loader runs alone first, which empties its queue, so nothing that was made earlier flatters it
beside the step. The step runs alone last, once the iterator is closed and takes no core from it.
"""

import copy
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from headrace._diagnosis.clock import Clock, Cpu
from headrace._frameworks.devices import was_donated, with_copied_arrays

WINDOWS = 5
_PHASES = 3
_HELD_BATCHES = 8
_FEWEST_STEPS = 3
# A phase whose first window is this much faster or slower than its last ones has not settled yet.
_UNSETTLED = 1.5
_END = object()


class Window(NamedTuple):
    """Steps between two waits for the devices."""

    steps: int
    seconds: float
    asking: float
    """The seconds inside `next`."""
    cpu: Cpu


class Phase(NamedTuple):
    """Times are for one step."""

    seconds: float
    asking: float
    cpu: Cpu
    spread: tuple[float, float]
    """The lowest and highest rate among its windows."""

    @classmethod
    def of(cls, windows: Sequence[Window]) -> "Phase":
        """Totals and not medians, as loaders deliver in bursts."""
        steps, seconds, asking = (sum(column) for column in zip(*(window[:3] for window in windows), strict=True))
        cpu = Cpu(*(sum(column) / steps for column in zip(*(window.cpu for window in windows), strict=True)))
        rates = [window.steps / window.seconds for window in windows]
        return cls(seconds / steps, asking / steps, cpu, (min(rates), max(rates)))


class Trial:
    """With `steps`, a phase that calls the step does so that many times, as ranks that wait for each other need."""

    def __init__(
        self,
        loader: Iterable[Any],
        step: Callable[[Any], Any],
        wait_for_devices: Callable[[Any], None],
        seconds: float,
        steps: int | None,
        clock: Clock,
    ) -> None:
        self._loader, self._step, self._wait_for_devices, self._clock = loader, step, wait_for_devices, clock
        self._window_seconds = seconds / _PHASES / (WINDOWS + 1)
        self._window_steps = steps and -(-steps // WINDOWS)
        self._iterator: Iterator[Any] | None = None
        self.held: deque[Any] = deque(maxlen=_HELD_BATCHES)
        self.steps_run = self._batches_taken = 0
        self.epoch_starts: deque[int] = deque(maxlen=3)
        """The batches taken before each of the latest epochs."""

    def warm_up(self) -> None:
        """Workers start, and compilers meet their first batches."""
        self._window(self._take, self._step, _FEWEST_STEPS, None)

    def loader_alone(self) -> Phase:
        return self._phase(self._take, None)

    def together(self) -> Phase:
        return self._phase(self._take, self._step)

    def step_alone(self) -> Phase:
        if donates := was_donated(self.held[-1]):
            for _ in range(_HELD_BATCHES):
                self._take()
        self.close()
        return self._phase((lambda: with_copied_arrays(self._held())) if donates else self._held, self._step)

    def close(self) -> None:
        """An iterator that was given to us is its owner's to go on with."""
        iterator, self._iterator = self._iterator, None
        if iterator is not self._loader and hasattr(iterator, "close"):
            iterator.close()  # type: ignore[union-attr]

    def _take(self) -> Any:
        if self._iterator is None or (batch := next(self._iterator, _END)) is _END:
            self._iterator = None  # Its workers go before the next one's start.
            self._iterator = iter(self._loader)
            self.epoch_starts.append(self._batches_taken)
            if (batch := next(self._iterator, _END)) is _END:
                raise ValueError(
                    f"The loader ended after {self._batches_taken:,} batches, and gave none when it was iterated "
                    f"again. diagnose needs one that can be iterated again and again, or is endless."
                )
        self._batches_taken += 1
        self.held.append(batch)
        return batch

    def _held(self) -> Any:
        self.held.rotate(-1)
        return self.held[-1]

    def _phase(self, take: Callable[[], Any], step: Callable[[Any], Any] | None) -> Phase:
        if step and self._window_steps:
            return Phase.of([self._window(take, step, self._window_steps, None) for _ in range(WINDOWS + 1)][1:])
        # An asynchronous step returns at once, so a window that ended by the clock alone could queue hours of work.
        # The counts double instead, which also drains what a loader has prefetched.
        window = self._window(take, step, 1, None)
        while window.seconds < self._window_seconds / 2:
            window = self._window(take, step, 2 * window.steps, self._window_seconds)
        windows: deque[Window] = deque(maxlen=WINDOWS)
        for _ in range(3 * WINDOWS):
            count = min(round(window.steps * self._window_seconds / window.seconds), 4 * window.steps)
            windows.append(window := self._window(take, step, max(count, _FEWEST_STEPS), 2 * self._window_seconds))
            if len(windows) == WINDOWS and _has_settled(windows):
                break
        return Phase.of(windows)

    def _window(
        self, take: Callable[[], Any], step: Callable[[Any], Any] | None, count: int, most_seconds: float | None
    ) -> Window:
        """It begins with idle devices, as the window before it has waited for them."""
        now, cpu, steps, asking, result = self._clock.now, self._clock.cpu(), 0, 0.0, None
        start = moment = now()
        while steps < count and (steps < _FEWEST_STEPS or most_seconds is None or moment - start < most_seconds):
            batch = take()
            asking += now() - moment
            result = step(_shallow_copy(batch)) if step else batch
            steps, moment = steps + 1, now()
        self._wait_for_devices(result)
        seconds = now() - start
        if step:
            self.steps_run += steps
        spent = (max(0, after - before) for before, after in zip(cpu, self._clock.cpu(), strict=True))
        # A clock that stands still would make the counts double for ever.
        return Window(steps, max(seconds, steps * 1e-7), asking, Cpu(*spent))


def _has_settled(windows: Sequence[Window]) -> bool:
    first, *others = (window.seconds / window.steps for window in windows)
    return all(1 / _UNSETTLED < first / later < _UNSETTLED for later in (statistics.median(others), others[-1]))


def _shallow_copy(batch: Any) -> Any:
    """Steps often pop their labels, and a batch that is held is used again."""
    return copy.copy(batch) if hasattr(batch, "pop") else batch
