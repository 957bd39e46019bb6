"""What `headrace bench` found: as the dict that `--json` prints, and as text."""

import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from headrace._api.formats.found import Found
from headrace._cli.bench.figures import median_ratio
from headrace._cli.bench.turns import Result, Timing
from headrace._cli.bench.work import CHECKED_SAMPLES, Work
from headrace._cli.wording import counted
from headrace._storage import urls

Report = dict[str, Any]
_LONGEST_REASON = 300


def report_of(
    found: Found,
    work: Work,
    part: str,
    opening_seconds: float,
    timing: Timing,
    machine: str,
    results: Sequence[Result],
    left_out: Mapping[str, str],
) -> Report:
    reasons = {result.entry.name: result.failure for result in results if result.failure} | dict(left_out)
    return {
        "version": 1,
        "machine": machine,
        "data": {
            "paths": [urls.shown(path) for path in found.paths],
            "format": found.format.name,
            "samples": work.samples,
            "part": part or None,
            "opening_seconds": opening_seconds,
        },
        "work": {
            "columns": list(work.columns),
            "images": list(work.images),
            "image_size": work.image_size if work.images else None,
            "batch_size": work.batch_size,
            "rounds": timing.rounds,
            "seconds": timing.seconds,
        },
        "loaders": [_loader(result, results[0]) for result in results if not result.failure],
        "left_out": [{"name": name, "reason": reason} for name, reason in reasons.items()],
    }


def _loader(result: Result, ours: Result) -> dict[str, Any]:
    return {
        "name": result.entry.name,
        "samples_per_second": statistics.median(result.rates),
        "rates": result.rates,
        "headrace_ratio": median_ratio(ours.rates, result.rates),
        "first_batch_seconds": result.first_batch_seconds,
        "settings": result.entry.settings,
        "differences": list(result.entry.differences),
    }


def describe_data(report: Report) -> str:
    data = report["data"]
    paths, *more_paths = data["paths"]
    if more_paths:
        paths += f" and {len(more_paths):,} more"
    samples = "streamed" if data["samples"] is None else f"{data['samples']:,} samples"
    text = f"{paths}: {data['format']}, {samples}"
    return f"{text} ({data['part']})" if data["part"] else text


def describe_work(report: Report) -> str:
    work = report["work"]
    steps = f"decode, random resized crop to {work['image_size']}, flip" if work["images"] else "parse"
    return f"shuffle, {steps}, batch {work['batch_size']}"


def rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def print_report(report: Report) -> None:
    # Piped lines are not wrapped, so that each can be found with grep.
    console = Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)
    work, loaders = report["work"], report["loaders"]

    def section(title: str, lines: Sequence[str]) -> None:
        if lines:
            console.print(Text(f"\n{title}", "bold"))
        for line in lines:
            console.print(Padding(line, (0, 0, 0, 2), expand=False))

    heading = Table.grid(padding=(0, 2))
    heading.add_column(style="bold")
    heading.add_column(overflow="fold")
    heading.add_row("Data", describe_data(report))
    heading.add_row("Work", f"{describe_work(report)}; columns: {', '.join(work['columns'])}")
    heading.add_row("Machine", report["machine"])
    with console.capture() as captured:
        console.print(heading)
    print(*map(str.rstrip, captured.get().splitlines()), "", sep="\n")
    console.print(_table(loaders))
    rounds = f"{counted(work['rounds'], 'turn')} of {work['seconds']:g} s"
    checked = min(report["data"]["samples"] or CHECKED_SAMPLES, CHECKED_SAMPLES)
    agreement = f" All agree on the first {checked} samples." if len(loaders) > 1 else ""
    console.print(f"\nMedians of {rounds}.{agreement}")
    console.print(
        f"First batch leaves out imports, and {_time(report['data']['opening_seconds'])} "
        "in which Headrace first opened and indexed the data."
    )
    section("Settings", _grouped((loader["name"], loader["settings"]) for loader in loaders))
    section("Where the work differs", _grouped((one["name"], "; ".join(one["differences"])) for one in loaders))
    section("Left out", _grouped((one["name"], _shortened(one["reason"])) for one in report["left_out"]))


def _grouped(remarks: Iterable[tuple[str, str]]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, remark in remarks:
        names.setdefault(remark, []).append(name)
    return [f"{' / '.join(group)}: {remark}" for remark, group in names.items() if remark]


def _table(loaders: Sequence[Mapping[str, Any]]) -> Table:
    table = Table("Loader", box=box.SIMPLE_HEAD if sys.stdout.isatty() else None, show_edge=False, pad_edge=False)
    for title in ("Samples/s", "Range", "Headrace is", "First batch"):
        table.add_column(title, justify="right")
    for loader in loaders:
        table.add_row(
            loader["name"],
            rate(loader["samples_per_second"]),
            f"{rate(min(loader['rates']))} to {rate(max(loader['rates']))}",
            "" if loader is loaders[0] else f"{loader['headrace_ratio']:,.2f}x",
            _time(loader["first_batch_seconds"]),
        )
    return table


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _shortened(reason: str) -> str:
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:_LONGEST_REASON]}..."
