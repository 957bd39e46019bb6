"""How well a windowed shuffle mixes data that is stored sorted by class: distinct classes in a batch."""

import warnings
from typing import Any

import numpy as np

CLASSES, RECORDS_A_CLASS, BATCH = 1000, 1280, 256
WINDOWS = (1_000, 6_400, 10_000, 50_000, 100_000, 500_000)


def shuffled(labels: Any, window: int | None) -> Any:
    import headrace as hr

    batches = hr.from_arrays({"label": labels}).shuffle(window=window, seed=0).batch(BATCH).to_numpy()
    warnings.filterwarnings("ignore", ".*seem to be stored sorted")  # That is what is measured.
    return np.concatenate([batch["label"] for batch in batches])


def through_buffer(labels: Any, size: int) -> Any:
    """As tf.data shuffles: each draw from the buffer is replaced by the next record."""
    rng = np.random.default_rng(0)
    buffer, drawn = labels[:size].tolist(), []
    for label, slot in zip(labels[size:].tolist(), rng.integers(size, size=len(labels) - size).tolist(), strict=True):
        drawn.append(buffer[slot])
        buffer[slot] = label
    return np.concatenate([drawn, rng.permutation(buffer)])


def classes_in_a_batch(labels: Any) -> float:
    batches = np.sort(labels[: len(labels) // BATCH * BATCH].reshape(-1, BATCH))
    return 1 + float(np.count_nonzero(np.diff(batches), axis=1).mean())


def run() -> None:
    by_class = np.arange(CLASSES).repeat(RECORDS_A_CLASS)
    at_random = np.random.default_rng(0).permutation(by_class)
    print(f"\nMean distinct classes in a batch of {BATCH}, from {CLASSES:,} classes of {RECORDS_A_CLASS:,} records\n")
    print("| Window | Headrace, stored by class | Shuffle buffer, stored by class | Headrace, stored at random |")
    print("|--:|--:|--:|--:|")
    for window in (*WINDOWS, None):
        buffered = through_buffer(by_class, window or len(by_class))
        orders = (shuffled(by_class, window), buffered, shuffled(at_random, window))
        cells = " | ".join(f"{classes_in_a_batch(order):.1f}" for order in orders)
        print(f"| {f'{window:,}' if window else 'Full shuffle'} | {cells} |", flush=True)
