"""`headrace bench`: the user's own data through Headrace and the peers that are installed."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from headrace._api.formats.found import Found
from headrace._cli.bench.figures import describe_machine
from headrace._cli.bench.peers import Peer, headrace_entry, peers_named, why_not
from headrace._cli.bench.processes import workspace
from headrace._cli.bench.survey import Wishes, survey, warm_page_cache
from headrace._cli.bench.turns import Timing, race
from headrace._cli.commands.bench_report import Report, print_report, report_of
from headrace._core.extras import needing_extra
from headrace._core.machine import available_cpus


def bench(
    find: Callable[[], Found],
    wishes: Wishes,
    timing: Timing,
    peer_names: Sequence[str] | None,
    as_json: bool,
    plot: Path | None,
    is_remote: bool = False,
) -> None:
    peers = peers_named(peer_names)
    if plot:
        _check_plot(plot)
    with workspace(is_remote):
        found = find()
        if found.is_zipped:
            raise ValueError("The other loaders read no zip archives. Unpack it, and race on the folder.")
        report = _measured(found, wishes, timing, peers)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report)
    if plot:
        from headrace._cli.commands.bench_plot import draw

        draw(report, plot)


def _check_plot(path: Path) -> None:
    with needing_extra("plot", "--plot"):
        import matplotlib  # noqa: F401
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise ValueError(f"--plot writes .png, .svg, .pdf or .jpg, and not {path.name}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"--plot cannot write {path}: there is no folder {path.parent}.")


def _measured(found: Found, wishes: Wishes, timing: Timing, peers: Sequence[Peer]) -> Report:
    start = time.perf_counter()
    work, part = survey(found, wishes)
    opening_seconds = time.perf_counter() - start
    warm_page_cache(work, wishes.max_bytes)

    left_out = {peer.name: reason for peer in peers if (reason := why_not(peer, work))}
    peers = [peer for peer in peers if peer.name not in left_out]
    entries = [headrace_entry(work), *(entry for peer in peers for entry in peer.entries(work, available_cpus()))]
    results = race(entries, work, timing)
    machine = describe_machine(["headrace", *(package for peer in peers for package in peer.packages)])
    return report_of(found, work, part, opening_seconds, timing, machine, results, left_out)
