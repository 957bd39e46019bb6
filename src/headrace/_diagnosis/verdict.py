"""What three phases say about a loader and a step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from headrace._diagnosis.advice import Advice
from headrace._diagnosis.trial import Phase
from headrace._diagnosis.words import figure, wrapped

Interference = Literal["cores", "gil", "no overlap", "other"]

# Together they are never quite as fast as the slower is alone. From here on it has a cause.
_SLOWER = 1.15
_SATURATED = 0.8
_CAUSES = {
    None: "They do not slow each other.",
    "cores": "They slow each other, as both need the {cores} cores.",
    "gil": "They slow each other, as both run Python and take turns with the GIL.",
    "no overlap": "They take turns: the loader works only while it is waited for. Give it workers, or prefetching.",
    "other": "They slow each other, though not for cores or the GIL: perhaps for memory, or for copies to the device.",
}


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Says whether the loader or the training step is the limit. `hr.diagnose` returns it, and it prints as text.

    Each rate is in batches a second, and is measured in several windows of time.

    Example:
        >>> loader = hr.from_arrays({"x": np.ones((1000, 8))}).batch(10).to_numpy("x")
        >>> diagnosis = hr.diagnose(loader, lambda batch: batch.sum(), seconds=0.05)
        >>> print(f"The {diagnosis.bottleneck} is the limit, at {diagnosis.combined_rate:.0f} steps a second.")
        The ... is the limit, at ... steps a second.
    """

    loader_rate: float
    """The rate of the loader alone, with the starts of its epochs."""
    step_rate: float
    """The rate of the step alone, on batches that it already holds."""
    combined_rate: float
    """The rate of the two together, as in training."""
    loader_spread: tuple[float, float]
    """The lowest and the highest rate of the loader alone among the windows."""
    step_spread: tuple[float, float]
    """The lowest and the highest rate of the step alone."""
    combined_spread: tuple[float, float]
    """The lowest and the highest rate of the two together."""
    interference: Interference | None
    """Why the two together are slower than either is alone: `"cores"` if both need all cores, `"gil"` if both run
    Python, `"no overlap"` if the loader works only while it is waited for, or `"other"`. It is None if they are not."""
    cores: int
    """The number of CPUs that the loader and the step share."""
    steps_run: int
    """How often the step was called."""
    advice: tuple[Advice, ...]
    """Up to three changes, the best first, as in a `Report`. It is empty unless the loader is Headrace's."""
    notes: tuple[str, ...]
    """Caveats about the measurement, in sentences."""

    @property
    def bottleneck(self) -> Literal["loader", "step"]:
        """`"loader"` or `"step"`, whichever is the slower when it runs alone."""
        return "loader" if self.loader_rate < self.step_rate else "step"

    @property
    def max_gain(self) -> float:
        """How many times as fast training would be with a loader that cost nothing."""
        return max(1.0, self.step_rate / self.combined_rate)

    def __str__(self) -> str:
        rows = [
            ("Loader alone", self.loader_rate, self.loader_spread),
            ("Step alone", self.step_rate, self.step_spread),
            ("Together", self.combined_rate, self.combined_spread),
        ]
        table = [
            f"  {name:14}{figure(rate):>10} batches a second  ({figure(low)} to {figure(high)})"
            for name, rate, (low, high) in rows
        ]
        is_close = max(self.loader_spread[0], self.step_spread[0]) <= min(self.loader_spread[1], self.step_spread[1])
        limit = f"The {self.bottleneck} is the limit"
        if is_close:
            limit += ", though the two are within noise of each other"
        gain = f"make training at most {self.max_gain:.1f}x as fast" if self.max_gain >= 1.05 else "gain nothing"
        verdict = f"{limit}. A perfect loader would {gain}. {_CAUSES[self.interference].format(cores=self.cores)}"
        ran = f"This ran {self.steps_run:,} real steps. If they update a model, it has trained on them."
        parts = (
            [wrapped(verdict)],
            table,
            [wrapped(str(advice), "- ") for advice in self.advice],
            [wrapped(" ".join([*self.notes, ran]))],
        )
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    __repr__ = __str__


def diagnosis_of(
    loader: Phase, step: Phase, together: Phase, cores: int, steps: int, advice: Sequence[Advice], notes: Sequence[str]
) -> Diagnosis:
    rates = 1 / loader.seconds, 1 / step.seconds, 1 / together.seconds
    spreads, interference = (loader.spread, step.spread, together.spread), _interference(loader, step, together, cores)
    return Diagnosis(*rates, *spreads, interference, cores, steps, tuple(advice), tuple(notes))


def _interference(loader: Phase, step: Phase, together: Phase, cores: int) -> Interference | None:
    slower = max(loader, step, key=lambda phase: phase.seconds)
    if together.seconds <= _SLOWER * slower.seconds or together.spread[1] >= slower.spread[0]:
        return None
    if together.asking >= _SATURATED * loader.seconds and together.seconds - together.asking <= _SLOWER * step.seconds:
        return "no overlap"
    needed = loader.cpu.process + loader.cpu.workers + step.cpu.process
    if max(needed, together.cpu.process + together.cpu.workers) >= _SATURATED * cores * together.seconds:
        return "cores"
    # Under the GIL a process gets little more than one core, however many of its threads have work.
    in_background, in_use = together.cpu.process - together.cpu.thread, together.cpu.process / together.seconds
    return "gil" if in_background >= 0.1 * together.seconds and 0.6 < in_use < 1.35 else "other"
