"""What a loader has done so far, as text, as HTML and as numbers."""

import html
import json
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from headrace._core.machine import available_cpus, memory_state
from headrace._diagnosis.advice import Advice, advise
from headrace._diagnosis.model import Setting
from headrace._diagnosis.timeline import trace
from headrace._diagnosis.words import figure, wrapped
from headrace._engine.meter import BATCHING, Figures, Snapshot
from headrace._engine.options import Options
from headrace._engine.tally import Tally
from headrace._plan.cache_node import Cache
from headrace._plan.nodes import Node
from headrace._storage.bounded import size_text
from headrace._storage.paths import PathLike

if TYPE_CHECKING:
    from headrace._engine.backends.backend import WorkerBackend

_NAME_WIDTH = 64
_SHOWN_STAGES = 12


@dataclass(frozen=True)
class StageTime:
    """The work of one stage of a loader, summed over the threads. `Report.stages` holds one for each stage.

    Ops that run fused are one stage. Most light tasks are not timed, so the figures of a long run are close estimates.

    Example:
        >>> loader = hr.from_arrays({"x": np.arange(6)}).batch(2).to_numpy()
        >>> batches = list(loader)
        >>> stage = loader.report().stages[0]
        >>> stage.name, stage.samples
        ('from_arrays(...)', 6)
    """

    name: str
    """The source, ops or function of the stage."""
    samples: int
    """The number of samples that it has worked on."""
    busy_seconds: float
    """The time that threads spent in it. Waiting for a turn is not counted."""
    cpu_seconds: float
    """The part of that time on a CPU. The rest was spent waiting for storage, the GIL or a core."""


@dataclass(frozen=True, repr=False)
class Report:
    """The totals of one loader on one rank, over the loader's life. `Loader.report` returns it.

    It prints as a table of the stages with advice below it, and a notebook shows it in the same way.

    Example:
        >>> loader = hr.from_arrays({"x": np.arange(6)}).batch(2).to_numpy()
        >>> batches = list(loader)
        >>> report = loader.report()
        >>> report.batches, report.errors
        (3, ())
    """

    batches: int
    """The number of batches that were delivered."""
    waited_seconds: float
    """How long the loop waited for batches."""
    threads: int
    """The number of threads that the latest iteration started."""
    replaced: int
    """The number of samples that `on_error="replace"` has replaced."""
    masked: int
    """The number of samples that `on_error="mask"` has marked as not valid."""
    errors: tuple[str, ...]
    """One message for each damaged record."""
    elapsed_seconds: float
    """All of the loop's time within iterations, whether it waited or not."""
    bytes_read: int
    """The bytes that built-in indexed sources and `T.ReadFile` read from files and from the download cache."""
    cache_hits: int
    """The number of samples that `cache()` had."""
    cache_misses: int
    """The number of samples that `cache()` had to compute."""
    gpu_share: float
    """The share of the images that the GPU decoded, resized or augmented. The CPU did that for the rest."""
    gpu_seconds: float
    """How long the loader's kernels and their copies took on the device."""
    stages: tuple[StageTime, ...]
    """A `StageTime` for each stage of the loader."""
    advice: tuple[Advice, ...]
    """Up to three changes, the best first, from the latest iteration. It is empty until a few batches have come."""
    _snapshot: Snapshot = field(compare=False)
    _setting: Setting = field(compare=False)

    def as_dict(self) -> dict[str, float]:
        """Returns the figures as a flat dict of numbers, as loggers such as TensorBoard take them.

        Beside the attributes that are numbers, it has `waited_share`, `damaged_records`, the `expected_gain` of the
        best advice, and `busy_seconds/<name>` for each stage.

        Example:
            >>> loader = hr.from_arrays({"x": np.arange(6)}).batch(2).to_numpy()
            >>> batches = list(loader)
            >>> metrics = loader.report().as_dict()
            >>> metrics["batches"], metrics["damaged_records"]
            (3, 0)
        """
        numbers = {name: value for name, value in vars(self).items() if isinstance(value, int | float)}
        numbers |= {"waited_share": self._waited_share, "damaged_records": len(self.errors)}
        numbers["expected_gain"] = max((advice.gain for advice in self.advice), default=1.0)
        return numbers | {f"busy_seconds/{stage.name}": stage.busy_seconds for stage in self.stages}

    def write_timeline(self, path: PathLike) -> None:
        """Writes the latest tasks of each thread, and the loop's steps and waits, as a trace that Perfetto opens.

        Args:
            path: The JSON file to write.

        Example:
            >>> loader = hr.from_arrays({"x": np.arange(6)}).batch(2).to_numpy()
            >>> batches = list(loader)
            >>> loader.report().write_timeline("loader.json")
        """
        Path(path).write_text(json.dumps(trace(self._snapshot.spans, self._snapshot.turns)))

    def _advice_for(self, step_seconds: float) -> tuple[Advice, ...]:
        return advise(self._snapshot.recent, self._setting, step_seconds)

    @property
    def _waited_share(self) -> float:
        return self.waited_seconds / self.elapsed_seconds if self.elapsed_seconds else 0.0

    def _summary(self) -> list[str]:
        waited = f"waited {self.waited_seconds:.2f} s for them, {self._waited_share:.0%} of the loop's time"
        facts = [f"Read {size_text(self.bytes_read)} from files."] if self.bytes_read else []
        if asked := self.cache_hits + self.cache_misses:
            facts.append(f"cache() had {self.cache_hits / asked:.0%} of {asked:,} samples.")
        lines = [f"{self.batches:,} batches on {self.threads} threads; {waited}."]
        if facts:
            lines.append(" ".join(facts))
        return lines + gpu_summary(self._snapshot.total)

    def _rows(self) -> list[tuple[str, str, str, str]]:
        busy = sum(stage.busy_seconds for stage in self.stages) or 1
        shown = sorted(self.stages, key=lambda stage: -stage.busy_seconds)[:_SHOWN_STAGES]
        rows = [("Stage", "Busy, s", "Share", "On a CPU")]
        for stage in (stage for stage in self.stages if stage in shown):
            on_cpu = min(1, stage.cpu_seconds / stage.busy_seconds) if stage.busy_seconds else 1
            rows.append((stage.name, figure(stage.busy_seconds), f"{stage.busy_seconds / busy:.0%}", f"{on_cpu:.0%}"))
        return rows if self.stages else []

    def _damage(self) -> list[str]:
        outcome = f"{self.replaced:,} samples replaced" if self.replaced else f"{self.masked:,} samples masked"
        return [f"{len(self.errors):,} damaged records, {outcome}:", *self.errors] if self.errors else []

    def __str__(self) -> str:
        rows, table = self._rows(), []
        width = min(_NAME_WIDTH, max((len(row[0]) for row in rows), default=0))
        for name, *numbers in rows:
            first, *others = textwrap.wrap(name, width, subsequent_indent="  ", break_on_hyphens=False)
            table += [f"{first:{width}}{''.join(f'{number:>10}' for number in numbers)}", *others]
        advice = [wrapped(str(advice), "- ") for advice in self.advice]
        parts = [self._summary(), table, advice]
        if self.errors:
            parts.append(["\n  ".join(self._damage())])
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: object, style: str = "") -> str:
            return "".join(f"<{tag}{style}>{html.escape(str(text))}</{tag}>" for text in texts)  # type: ignore[attr-defined]

        rows = (
            tagged(cell := "td" if number else "th", row[:1], ' style="text-align:left"') + tagged(cell, row[1:])
            for number, row in enumerate(self._rows())
        )
        table, damage = "".join(f"<tr>{row}</tr>" for row in rows), self._damage()
        advice, errors = tagged("li", self.advice), f"{tagged('p', damage[:1])}<ul>{tagged('li', damage[1:])}</ul>"
        return f"<div>{tagged('p', self._summary())}<table>{table}</table><ul>{advice}</ul>{errors}</div>"


def gpu_summary(figures: Figures) -> list[str]:
    """No line unless the loader has used the GPU's kernels."""
    images, rendered, seconds = figures.gpu
    if not images:
        return []
    return [
        f"The GPU rendered {rendered / images:.0%} of {images:,} images, and worked {seconds:.2f} s for the loader."
    ]


def advice_given_step(report: Report, step_seconds: float) -> tuple[Advice, ...]:
    """For `diagnose`, which has timed the step alone."""
    return report._advice_for(step_seconds)


def report_of(
    tally: Tally, snapshot: Snapshot, root: Node, options: Options, threads: int, backend: "WorkerBackend | None"
) -> Report:
    are_full = any(node.store.is_full for node in root.walk() if isinstance(node, Cache))
    threads, cores = (backend.capacity(), backend.cores()) if backend else (threads, available_cpus())
    setting = Setting(threads, options.prefetch, cores, memory_state()[0], are_full, backend is not None)
    total, pace = snapshot.total, snapshot.total.pace
    caches = [station for station in total.stations.values() if station.kind == "cache"]
    asked = sum(total.spent[cache.key].rows for cache in caches)
    computed = {below.key for cache in caches for below in cache.inputs}
    misses = min(asked, sum(total.spent[key].rows for key in computed & total.spent.keys()))
    return Report(
        batches=tally.batches,
        waited_seconds=pace.starting + pace.waited,
        threads=tally.threads,
        replaced=tally.replaced,
        masked=tally.masked,
        errors=tally.errors,
        elapsed_seconds=pace.starting + pace.elapsed + pace.finishing,
        bytes_read=int(sum(spent.bytes_read for spent in total.spent.values())),
        cache_hits=int(asked - misses),
        cache_misses=int(misses),
        gpu_share=total.gpu.rendered / max(total.gpu.images, 1),
        gpu_seconds=total.gpu.seconds,
        stages=_stage_times(total),
        advice=advise(snapshot.recent, setting),
        _snapshot=snapshot,
        _setting=setting,
    )


def _stage_times(figures: Figures) -> tuple[StageTime, ...]:
    """Stages of one name, as in the branches of a mix, are one."""
    sums: dict[str, tuple[float, ...]] = {}
    for key in sorted(figures.spent, key=lambda key: key == BATCHING.key):
        name, spent = figures.stations[key].name, figures.spent[key]
        spent = spent._replace(wall=spent.cpu) if figures.stations[key].kind == "gathering" else spent
        sums[name] = tuple(map(sum, zip(sums.get(name, (0, 0, 0)), spent[:3], strict=True)))
    return tuple(StageTime(name, int(rows), wall, cpu) for name, (rows, wall, cpu) in sums.items())
