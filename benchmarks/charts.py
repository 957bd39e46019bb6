"""The pictures in docs/."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

_OURS, _THEIRS, _FAINT = "#1668b8", "#a9aeb5", "#555"


def draw_bars(panel: Any, rates: Mapping[str, float]) -> None:
    """From the top down, each with its figure."""
    names, values = [name.replace("`", "") for name in reversed(rates)], list(rates.values())[::-1]
    bars = panel.barh(names, values, 0.72, color=[_OURS if name.startswith("Headrace") else _THEIRS for name in names])
    panel.bar_label(bars, [f"{value:,.0f}" for value in values], padding=3)
    panel.spines[["top", "right"]].set_visible(False)


def draw_comparison(workloads: Mapping[str, Mapping[str, float]], footnote: str, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [len(rates) for rates in workloads.values()]
    figure = Figure(figsize=(7, 0.4 + 0.4 * len(rows) + 0.26 * sum(rows)), layout="constrained")
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=rows, gridspec_kw={"hspace": 0.08})[:, 0]
    for panel, (title, rates) in zip(panels, workloads.items(), strict=True):
        draw_bars(panel, dict(sorted(rates.items(), key=lambda item: -item[1])))
        panel.set(xticks=[], xlim=(0, 1.17 * max(rates.values())), ylim=(-0.5, len(rates) - 0.5))
        panel.set_title(title, loc="left", fontsize=10.5, fontweight="bold")
        panel.spines["bottom"].set_visible(False)
        panel.tick_params(length=0, pad=6)
    figure.supxlabel(footnote, fontsize=8.5, color=_FAINT, wrap=True)
    figure.savefig(path, dpi=130)
