"""The ladder of deblurring loaders, alone and under a small model, as one table and one plot."""

import statistics
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import deblur_loaders as loaders
from charts import draw_bars
from deblur_loaders import Frames
from harness import Contender, Output, in_new_process, race

from headrace._cli.bench.figures import median_ratio

IN_MEMORY = "The model's step alone"
AS_TF_DATASET = "Headrace, `cache()`, `to_tensorflow`"
BY_DLPACK = "Headrace, `cache()`, by DLPack"
CACHED_ROWS = (loaders.BEST_CACHED, loaders.CACHED, loaders.ON_DISK)
Rates = Mapping[str, list[float]]


def output_of_pairs(epochs: Iterable[tuple[Any, Any]]) -> Output:
    """Crops from different places would differ from each other several times as much."""
    import numpy as np

    forms, spreads, differences = set(), [], []
    while len(spreads) < 250:
        for blur, sharp in epochs:
            blur, sharp = np.asarray(blur), np.asarray(sharp)
            forms.add((blur.dtype.name, blur.shape[1:], sharp.dtype.name, sharp.shape[1:]))
            spreads += abs(sharp[:, ::4, ::4]).mean(axis=(1, 2, 3)).tolist()
            differences += abs(sharp[:, ::4, ::4] - blur[:, ::4, ::4]).mean(axis=(1, 2, 3)).tolist()
    return Output(sorted(forms), [statistics.fmean(spreads), statistics.fmean(differences)], tolerance=0.2)


def _forms_of(epochs: Iterable[tuple[Any, Any]]) -> Output:
    """For loaders whose pixels were compared already."""
    return Output(sorted({(tuple(blur.shape[1:]), tuple(sharp.shape[1:])) for blur, sharp in epochs}), [])


class UnderModel:
    """Takes one training step on each batch. All loaders feed the same compiled function."""

    def __init__(self, contender: Contender) -> None:
        import keras
        import tensorflow as tf

        self._batches = contender()
        layers = keras.layers
        model = keras.Sequential(
            [
                keras.Input((loaders.SIZE, loaders.SIZE, 3)),
                layers.Conv2D(16, 4, strides=4, activation="relu"),
                layers.Conv2D(16, 3, padding="same", activation="relu"),
                layers.Conv2DTranspose(3, 4, strides=4),
            ]
        )
        optimizer = keras.optimizers.Adam(1e-4)

        @tf.function
        def step(blur: Any, sharp: Any) -> None:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(blur + model(blur) - sharp))
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

        self._step = step

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for blur, sharp in self._batches:
            self._step(blur, sharp)
            yield blur, sharp


def _held_batches(frames: Frames) -> list[tuple[Any, Any]]:
    return list(loaders.tf_data(frames, "uint8 cache", repeats=3))


def _cache_sizes(frames: Frames, folder: Path) -> tuple[int, int, int]:
    """The pixels, the file, and what a second dataset adds to the process's memory."""
    import psutil

    def fill(dataset: Any) -> int:
        with dataset.to_numpy(loaders.PAIR, threads=0) as loader:
            return sum(blur.nbytes + sharp.nbytes for blur, sharp in loader)

    pixels = fill(frames.decoded())
    before, held = psutil.Process().memory_info().rss, frames.decoded().cache()
    fill(held)
    in_memory = psutil.Process().memory_info().rss - before
    return pixels, sum(path.stat().st_size for path in folder.iterdir()), in_memory


def _raced(frames: Frames, folder: Path, cores: int, rounds: int, seconds: float, only_cached: bool) -> list[Rates]:
    """Alone, and under the model."""

    def ladder(repeats: int) -> dict[str, Contender]:
        everything = loaders.ladder(frames, cores, folder, repeats)
        return {name: everything[name] for name in (CACHED_ROWS if only_cached else everything)}

    repeats = -(-loaders.SMALLEST_CACHED_EPOCH // len(frames.paths()[0]))
    alone = race(ladder(repeats), rounds, seconds, output_of_pairs)
    few_repeats = -(-repeats // 8)
    fed = {
        **ladder(few_repeats),
        AS_TF_DATASET: partial(loaders.as_tf_dataset, frames, few_repeats),
        BY_DLPACK: partial(loaders.ByDlpack, frames, few_repeats),
        IN_MEMORY: partial(_held_batches, frames),
    }
    trained = race(
        {name: partial(UnderModel, contender) for name, contender in fed.items()}, rounds, seconds, _forms_of
    )
    return [alone, trained]


def run(
    frames: Frames, folder: Path, cores: int, rounds: int, seconds: float, plot: Path | None, only_cached: bool
) -> None:
    alone, trained = _raced(frames, folder, cores, rounds, seconds, only_cached)
    print(f"\nDeblurring, {len(frames.paths()[0])} pairs\n")
    print("| Loader | Pairs a second, alone | Range | Under a small model | Range |\n|---|--:|--:|--:|--:|")
    for name in trained:
        print(f"| {name} | {_cells(alone.get(name))} | {_cells(trained[name])} |")

    matches = [(loaders.CACHED, loaders.BEST_CACHED), (loaders.ON_DISK, loaders.BEST_CACHED)]
    if not only_cached:
        names = list(alone)
        uncached_peers = names[2 : names.index(loaders.UNCACHED)]
        matches.insert(0, (loaders.UNCACHED, max(uncached_peers, key=lambda name: statistics.median(alone[name]))))
    for ours, theirs in matches:
        ratios = [median_ratio(rates[ours], rates[theirs]) for rates in (alone, trained)]
        print(f"\n{ours} is {ratios[0]:.2f}x {theirs}, and {ratios[1]:.2f}x under the model.", end="", flush=True)
    for ours in (AS_TF_DATASET, BY_DLPACK):
        print(f"\n{ours} is {median_ratio(trained[ours], trained[loaders.BEST_CACHED]):.2f}x under the model.", end="")
    pixels, on_disk, in_memory = in_new_process(_cache_sizes, frames, folder)
    print(f"\n\nFor {pixels:,} bytes of pixels, the cache takes {on_disk:,} on disk and {in_memory:,} in memory.")
    if plot:
        _plot(alone, trained, plot)


def _cells(rates: list[float] | None) -> str:
    return f"{statistics.median(rates):,.0f} | {min(rates):,.0f} to {max(rates):,.0f}" if rates else " | "


def _plot(alone: Rates, trained: Rates, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, rates, title in zip(panels, (alone, trained), ("Alone", "Under a small model"), strict=True):
        draw_bars(panel, {name: statistics.median(rates[name]) for name in alone})
        panel.set(title=title, xlabel="Pairs a second", xlim=(0, 1.18 * max(map(statistics.median, rates.values()))))
        panel.locator_params(axis="x", nbins=5)
    panels[1].axvline(statistics.median(trained[IN_MEMORY]), color="#444", linestyle=":", label=IN_MEMORY)
    panels[1].legend(loc="upper right", framealpha=1)
    figure.savefig(path, dpi=110)
