"""The harness of `headrace bench`, racing in whole epochs, with Markdown tables."""

import statistics
from collections.abc import Mapping

from headrace._bench.epochs import Contender, Output, race
from headrace._bench.figures import describe_machine, median_ratio
from headrace._bench.processes import in_new_process, workspace

__all__ = [
    "Contender",
    "Output",
    "describe_machine",
    "in_new_process",
    "median_ratio",
    "print_rates",
    "race",
    "workspace",
]


def print_rates(title: str, rates: Mapping[str, list[float]]) -> None:
    """The first contender is compared with each of the others, round by round."""
    ours = next(iter(rates.values()))
    print(f"\n{title}\n\n| Loader | Samples a second | Range | Headrace is |\n|---|--:|--:|--:|")
    for name, values in rates.items():
        median = statistics.median(values)
        ratio = "" if values is ours else f"{median_ratio(ours, values):.2f}x"
        print(f"| {name} | {median:,.0f} | {min(values):,.0f} to {max(values):,.0f} | {ratio} |", flush=True)
