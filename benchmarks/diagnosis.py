"""Plants a known limit, and checks the verdict of `diagnose`, and the gain that it predicts against the real one."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness import in_new_process

BATCH, ROUNDS, TURN_SECONDS = 32, 3, 1.5


class Case(NamedTuple):
    loader: Any
    step: Callable[[Any], Any]
    limit: str
    advice: str | None = None
    """The kind that is followed. Without one, the loader is replaced by a perfect one."""
    mended: Callable[[str], Any] | None = None
    """Makes the loader that this text advises."""
    finish: Callable[[], Any] = lambda: None


def on_a_device(seconds: float) -> Callable[[Any], None]:
    """A step that takes no core."""
    return lambda batch: time.sleep(seconds)


def crops(photos: Any, *more: Any, cached: bool = False, **options: Any) -> Any:
    import headrace.transforms as T

    decoded = photos.transform("image", T.DecodeImage())
    shuffled = (decoded.cache() if cached else decoded).shuffle().repeat()
    cropped = shuffled.transform("image", T.RandomResizedCrop(224), *more, concurrent=True)
    return cropped.batch(BATCH).to_numpy("image", **options)


def far_away(folder: Path, latency: float) -> Any:
    import headrace as hr

    files = [sample["image"] for sample in hr.read_images(folder)]

    class NetworkDisk(hr.Source):
        schema = {"image": hr.Feature(bytes)}  # noqa: RUF012
        length, fingerprint = len(files), "network disk"

        def read(self, ids: Any, columns: Any) -> Any:
            time.sleep(latency * len(ids))
            return {"image": [files[id] for id in ids]}

    return hr.from_source(NetworkDisk())


def slow_storage(folder: Path) -> Case:
    return Case(
        crops(far_away(folder, 0.004)), on_a_device(0.01), "loader", "storage", lambda _: crops(far_away(folder, 0))
    )


def slow_storage_and_more_threads(folder: Path) -> Case:
    def mended(text: str) -> Any:
        return crops(far_away(folder, 0.008), threads=int(text.split("threads=")[1].rstrip(".")))

    return Case(crops(far_away(folder, 0.008)), on_a_device(0.04), "loader", "threads", mended)


def slow_decoding(folder: Path, step_seconds: float) -> Case:
    import headrace as hr

    photos = hr.read_images(folder)
    return Case(crops(photos), on_a_device(step_seconds), "loader", "cache", lambda _: crops(photos, cached=True))


def gil_bound_function(folder: Path, in_processes: bool) -> Case:
    import headrace as hr
    import headrace.transforms as T

    def flipped(image: Any, rng: Any) -> Any:
        sum(range(150_000))
        return image[:, ::-1] if rng.random() < 0.5 else image

    photos = hr.read_images(folder)
    if in_processes:
        mended = partial(crops, photos, flipped, executor="processes")
        return Case(crops(photos, flipped), on_a_device(0.01), "loader", "processes", lambda _: mended())
    return Case(
        crops(photos, flipped), on_a_device(0.01), "loader", "gil", lambda _: crops(photos, T.RandomHorizontalFlip())
    )


def no_threads(folder: Path) -> Case:
    import headrace as hr

    photos = hr.read_images(folder)
    return Case(crops(photos, threads=0), on_a_device(0.015), "loader", "threads", lambda _: crops(photos))


def slow_step(folder: Path) -> Case:
    import headrace as hr

    return Case(crops(hr.read_images(folder)), on_a_device(0.06), "step")


def asynchronous_step(folder: Path) -> Case:
    """JAX returns from a step at once, also on the CPU. This one keeps its result to itself."""
    import jax
    import numpy as np

    import headrace as hr

    update = jax.jit(lambda weights, x: jax.numpy.tanh(weights @ weights + x.mean()))
    state = [jax.numpy.ones((900, 900))]

    def step(x: Any) -> None:
        state[0] = update(state[0], x)

    loader = hr.from_arrays({"x": np.ones((10**4, 784), np.float32)}).shuffle().repeat().batch(256).to_jax("x")
    return Case(loader, step, "step", finish=lambda: state[0].block_until_ready())


class SlowItems:
    def __len__(self) -> int:
        return 10**5

    def __getitem__(self, index: Any) -> Any:
        time.sleep(0.02)
        return index


def deep_queue(folder: Path, peer: str) -> Case:
    """The queue fills while the first step compiles."""
    if peer == "DataLoader":
        from torch.utils.data import DataLoader

        loader = DataLoader(SlowItems(), num_workers=1, prefetch_factor=500, multiprocessing_context="fork")
    else:
        import tensorflow as tf

        items = tf.data.Dataset.range(10**5).map(lambda n: tf.numpy_function(SlowItems().__getitem__, [n], tf.int64))
        loader = items.prefetch(500)
    pauses = itertools.chain([6], itertools.repeat(0.008))
    return Case(loader, lambda batch: time.sleep(next(pauses)), "loader")


CASES: dict[str, Callable[[Path], Case]] = {
    "Slow storage": slow_storage,
    "Slow storage, with latency": slow_storage_and_more_threads,
    "Slow decoding": partial(slow_decoding, step_seconds=0.008),
    "Slow decoding, hardly a step": partial(slow_decoding, step_seconds=0.001),
    "A GIL-bound function": partial(gil_bound_function, in_processes=False),
    "The same, kept": partial(gil_bound_function, in_processes=True),
    "`threads=0`": no_threads,
    "A slow step": slow_step,
    "An asynchronous step in JAX": asynchronous_step,
    "A full queue of 500 in DataLoader": partial(deep_queue, peer="DataLoader"),
    "A full queue of 500 in tf.data": partial(deep_queue, peer="tf.data"),
}


def _rate(loader: Iterable[Any], case: Case) -> float:
    """Of a plain training loop, past its start."""
    steps, start = -10, 0.0
    for batch in loader:
        case.step(batch)
        if (steps := steps + 1) == 0:
            case.finish()
            start = time.perf_counter()
        if steps > 0 and time.perf_counter() - start > TURN_SECONDS:
            case.finish()
            return steps / (time.perf_counter() - start)
    raise RuntimeError("The loader ended too soon.")


def _row(name: str, folder: Path) -> str:
    import headrace as hr

    case = CASES[name](folder)
    verdicts, predicted, reported, measured = [], [], [], []
    for _ in range(ROUNDS):
        diagnosis = hr.diagnose(case.loader, case.step)
        verdicts.append(diagnosis.bottleneck)
        if case.advice and case.mended:
            advice = next(advice for advice in diagnosis.advice if advice.kind == case.advice)
            gain, mended = advice.gain, case.mended(advice.text)
        else:
            gain, mended = diagnosis.max_gain, itertools.repeat(next(iter(case.loader)))
        before = _rate(case.loader, case)
        if isinstance(case.loader, hr.Loader):
            reported += [a.gain for a in case.loader.report().advice if a.kind == (case.advice or "none")][:1]
        predicted.append(gain)
        measured.append(_rate(mended, case) / before)
        case = CASES[name](folder)
    real = statistics.median(measured)

    def against_real(gains: list[float]) -> str:
        return f"{statistics.median(gains):.2f}x ({statistics.median(gains) / real - 1:+.0%})" if gains else ""

    right, change = f"{verdicts.count(case.limit)} of {ROUNDS}", case.advice or "a perfect loader"
    gains = f"{real:.2f}x | {against_real(predicted)} | {against_real(reported)}"
    return f"| {name} | {case.limit}, {right} | {change} | {gains} |"


def run(photos: Path) -> None:
    print("\nPlanted limits\n\n| Case | Right verdicts | Change | Measured gain | `diagnose` said | `report()` said |")
    print("|---|---|---|--:|--:|--:|")
    for name in CASES:
        print(in_new_process(_row, name, photos), flush=True)
