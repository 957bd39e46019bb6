"""The table of `headrace bench` as bars."""

import io
import textwrap
from pathlib import Path

from matplotlib.figure import Figure

from headrace._cli.commands.bench_report import Report, describe_data, describe_work, rate

_OURS, _THEIRS = "#1f6fb2", "#a9b1b8"


def draw(report: Report, path: Path) -> None:
    loaders = report["loaders"]
    figure = Figure(figsize=(8, 1.7 + 0.45 * len(loaders)), dpi=150, layout="constrained")
    axes = figure.subplots()
    for row, loader in enumerate(loaders):
        median, least, most = loader["samples_per_second"], min(loader["rates"]), max(loader["rates"])
        spread = [[median - least], [most - median]]
        axes.barh(row, median, 0.65, xerr=spread, color=_THEIRS if row else _OURS, error_kw={"linewidth": 1})
        axes.annotate(rate(median), (most, row), (5, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(loaders)), [loader["name"] for loader in loaders])
    axes.invert_yaxis()
    axes.margins(x=0.14)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.0f}")
    axes.locator_params(axis="x", nbins=6)
    axes.set_xlabel(f"Samples a second: median and range of {report['work']['rounds']} turns")
    axes.spines[["top", "right"]].set_visible(False)
    lines = describe_data(report), f"{describe_work(report)}; {report['machine'].partition(';')[0]}"
    figure.suptitle("\n".join(textwrap.fill(line, 105) for line in lines), fontsize=9, parse_math=False)
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower())
    path.write_bytes(picture.getvalue())
