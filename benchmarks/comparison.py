"""Races Headrace against its peers, prints Markdown tables and draws the chart. scripts/compare sets it up."""

import argparse
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import comparison_entries
import fashion_mnist
from charts import draw_comparison
from comparison_checks import Crops, crops_of, look_of, write_probe
from comparison_entries import PACKAGES, Entry
from harness import in_new_process

from headrace._cli.bench.figures import describe_machine, median_ratio
from headrace._cli.bench.processes import Runner, RunnerFailed, workspace
from headrace._cli.bench.turns import prepare_process, turn
from headrace._core.machine import available_cpus

CHART = Path(__file__).parent.parent / "docs" / "comparison.png"
MOST_PHOTOS, CHECKED_BATCHES, TIMEOUT = 2000, 15, 300
VERSIONS = ("headrace", "numpy", "tensorflow", "tensorflow-cpu", *PACKAGES.values(), "numba", "torch", "torchvision")
VERSIONS += ("pillow", "opencv-python", "opencv-python-headless")


class Workload(NamedTuple):
    title: str
    is_charted: bool
    entries: Callable[[int], list[Entry]]


WORKLOADS = {
    "photos": Workload("JPEG photos, with a random resized crop to 224 and a flip", True, comparison_entries.photos),
    "records": Workload("Fashion-MNIST TFRecords", True, comparison_entries.records),
    "decoded": Workload("Random resized crops and flips of decoded photos", False, comparison_entries.decoded),
}


@dataclass
class Result:
    entry: Entry
    rates: list[float] = field(default_factory=list)
    crops: Crops | None = None
    failure: str | None = None


def _serve(driver: Connection, entry: Entry, data: Path, probe: Path | None) -> None:
    prepare_process()
    driver.recv()
    batches = iter(entry.build(data, Path(tempfile.mkdtemp())))
    driver.send(look_of(batches, CHECKED_BATCHES))
    while (seconds := driver.recv()) is not None:
        driver.send(turn(({"image": images} for images, _ in batches), seconds))
    # Last, as a queue would fill meanwhile.
    probed = probe and iter(entry.build(probe, Path(tempfile.mkdtemp())))
    driver.send(probed and crops_of(probed, CHECKED_BATCHES))
    driver.recv()


def race(entries: list[Entry], data: Path, probe: Path | None, rounds: int, seconds: float) -> list[Result]:
    """Each is one endless stream, frozen between its turns. The first is the one that the others must agree with."""
    results = [Result(entry, failure=why_missing(entry)) for entry in entries]
    with ExitStack() as stack:
        runners = [stack.enter_context(Runner(_serve, entry, data, probe, is_silent=True)) for entry in entries]

        def ask_all(doing: str, order: float | None) -> list[Any]:
            print(doing, file=sys.stderr, flush=True)
            return [_ask(runner, result, order) for runner, result in zip(runners, results, strict=True)]

        looks = ask_all("Starting", None)
        ask_all("Warming up", seconds)
        turns = [ask_all(f"Round {number + 1} of {rounds}", seconds) for number in range(rounds)]
        all_crops = ask_all("Checking", None)
    if results[0].failure:
        raise SystemExit(f"{results[0].entry.name} failed: {results[0].failure}")
    for result, look, crops, *rates in zip(results, looks, all_crops, *turns, strict=True):
        result.rates, result.crops = rates, crops
        result.failure = result.failure or look.difference_from(looks[0])
        result.failure = result.failure or (crops and crops.difference_from(all_crops[0]))
    return results


def _ask(runner: Runner, result: Result, order: float | None) -> Any:
    if result.failure:
        return None
    try:
        return runner.ask(order, TIMEOUT + 2 * (order or 0))
    except RunnerFailed as failure:
        result.failure = str(failure)
        return None


def why_missing(entry: Entry) -> str | None:
    package = PACKAGES.get(entry.library)
    if package is None or any(metadata.distributions(name=package)):
        return None
    log = Path(sys.prefix, f"{package}.log")
    if not log.exists():
        return f"{package} is not installed"
    # An exception in the build says more than pip's summary of it.
    text = log.read_text()
    causes = re.findall(r"\w*(?:Error|Exception): .*", text) or re.findall(r"(?i)error: .*", text)
    return f"pip could not install {package}. {causes[-1] if causes else ''}"


def print_results(title: str, results: list[Result]) -> None:
    ran = [result for result in results if not result.failure]
    ours = [result for result in ran if result.entry.library == "Headrace"]
    has_crops = ran[0].crops is not None
    heads = ["Samples a second", "Range", *(f"{our.entry.name}, times as fast" for our in ours)]
    heads += ["Mean crop"] * has_crops
    print(f"\n{title}\n\n| Loader | {' | '.join(heads)} |\n|---|{'--:|' * len(heads)}")
    for result in ran:
        entry, rates = result.entry, result.rates
        cells = [f"{entry.name}: {entry.settings}" if entry.is_trial else entry.name]
        cells += [f"{statistics.median(rates):,.0f}", f"{min(rates):,.0f} to {max(rates):,.0f}"]
        cells += ["" if our is result else f"{median_ratio(our.rates, rates):.2f}x" for our in ours]
        cells += [f"{result.crops.area:.0%}"] if has_crops else []
        print(f"| {' | '.join(cells)} |")
    print("\n| Loader | Settings | Where its work differs |\n|---|---|---|")
    for entry in (result.entry for result in ran if not result.entry.is_trial):
        print(f"| {entry.name} | {entry.settings} | {entry.differences} |")
    for result in results:
        if result.failure:
            print(f"\n{result.entry.name} ({result.entry.settings}) is left out: {result.failure}")
    sys.stdout.flush()


def draw(panels: dict[str, list[Result]], machine: str, path: Path) -> None:
    """A bar for each way of using Headrace, and for the fastest entry of each peer."""
    workloads, left_out = {}, set()
    for title, results in panels.items():
        rates = workloads[title] = {}
        for result in (result for result in results if not result.failure):
            name = result.entry.name if result.entry.library == "Headrace" else result.entry.library
            rates[name] = max(rates.get(name, 0), statistics.median(result.rates))
        left_out |= {result.entry.library for result in results} - set(rates)
    footnote = f"Samples a second at batch 64, on {machine.partition(';')[0]}. Each peer has its fastest settings."
    draw_comparison(workloads, footnote + f" Not run: {', '.join(sorted(left_out))}." * bool(left_out), path)


def linked_photos(folder: Path, destination: Path) -> list[Path]:
    """A few thousand, spread over the folder, so that the copies of a large one are soon written."""
    found = sorted(path for path in folder.glob("[!.]*/[!.]*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not found:
        raise SystemExit(f"{folder} has no subfolders with JPEGs.")
    chosen = found[:: -(-len(found) // MOST_PHOTOS)]
    for path in chosen:
        (destination / path.parent.name).mkdir(parents=True, exist_ok=True)
        (destination / path.parent.name / path.name).symlink_to(path.resolve())
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs with a subfolder for each class")
    parser.add_argument("--fashion-mnist", type=Path, default=fashion_mnist.FOLDER, help="the folder of its IDX files")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, help="default: all")
    parser.add_argument("--peers", nargs="+", choices=["tf.data", *PACKAGES, "DataLoader"], help="default: all")
    parser.add_argument("--trials", action="store_true", help="also run the settings that were found no faster")
    parser.add_argument("--plot", type=Path, help="default: docs/comparison.png, unless one of the last three is given")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of a turn")
    options = parser.parse_args()
    if "records" in (options.workloads or WORKLOADS) and not options.fashion_mnist.is_dir():
        parser.error(f"there is no folder {options.fashion_mnist}; name that of Fashion-MNIST with --fashion-mnist")
    plot = options.plot or (None if options.workloads or options.peers or options.trials else CHART)

    def is_wanted(entry: Entry) -> bool:
        is_named = entry.library in ("Headrace", *(options.peers or [entry.library]))
        return is_named and (options.trials or not entry.is_trial)

    # Workers are killed, and multiprocessing would list the semaphores that it then removes for them.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    machine, panels = describe_machine(VERSIONS), {}
    with workspace() as folder:
        photos = linked_photos(options.photos, folder / "photos")
        probe, size = write_probe(photos, folder / "probe"), statistics.mean(map(os.path.getsize, photos))
        print(f"{machine}\n\n{len(photos):,} photos of {size / 1000:,.0f} kB on average; batch 64.", end=" ")
        print(f"Medians of {options.rounds} turns of {options.seconds:g} s, and of each round's ratio.", flush=True)
        for name in options.workloads or WORKLOADS:
            title, is_charted, entries = WORKLOADS[name]
            if name == "records":
                in_new_process(fashion_mnist.write_tfrecords, options.fashion_mnist, folder)
            data = (folder, None) if name == "records" else (folder / "photos", probe)
            wanted = list(filter(is_wanted, entries(available_cpus())))
            print_results(title, results := race(wanted, *data, options.rounds, options.seconds))
            if is_charted:
                panels[title] = results
    if plot and panels:
        draw(panels, machine, plot)


if __name__ == "__main__":
    main()
