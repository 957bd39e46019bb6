"""A small convnet on Fashion-MNIST TFRecords. The trainer stays fixed and the feed varies.

The floor is batches that are already on the device. The feeds of one trainer share a process and a model.
"""

import os
import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import fashion_mnist
from fashion_mnist import BATCH
from harness import in_new_process

from headrace._cli.bench.figures import median_ratio

TRAINERS = ("torch", "keras-torch", "keras-jax", "keras-tensorflow")
STEPS = 200
FLOOR = "Batches already on the device"


def sources(idx_folder: Path, shards: list[str]) -> tuple[Any, Any, Any]:
    """Headrace's chain, the tf.data pipeline, and a DataLoader, which has no TFRecord reader and gets arrays."""
    import torch
    from torch.utils import data

    ours = fashion_mnist.decoded_records(shards)
    images, labels = (torch.from_numpy(array[: STEPS * BATCH]) for array in fashion_mnist.load_arrays(idx_folder))
    arrays = data.TensorDataset(images / 255, labels)
    data_loader = data.DataLoader(arrays, BATCH, shuffle=True, pin_memory=torch.cuda.is_available())
    return ours.batch(BATCH), fashion_mnist.tf_data_tfrecords(shards, 60_000), data_loader


Trainer = tuple[Callable[[Any], float], dict[str, Any]]
"""What times an epoch on a feed, and the feeds."""


def torch_loop(ours: Any) -> Trainer:
    import torch
    from torch import nn

    device = "cuda" if torch.cuda.is_available() else "cpu"
    convolutions = nn.Conv2d(1, 32, 3, stride=2), nn.ReLU(), nn.Conv2d(32, 64, 3, stride=2), nn.ReLU()
    model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(64 * 6 * 6, 10)).to(device)
    optimizer = torch.optim.NAdam(model.parameters())

    def epoch(feed: Iterable[Any]) -> float:
        start = time.perf_counter()
        for step, batch in enumerate(feed, 1):
            x, y = (part if torch.is_tensor(part) else torch.from_dlpack(part) for part in batch)
            logits = model(x.to(device, non_blocking=True).permute(0, 3, 1, 2))
            loss = nn.functional.cross_entropy(logits, y.to(device, non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step == STEPS:
                loss.item()
                end = time.perf_counter()
        return end - start

    loader = ours.to_torch(("image", "label"), device=device)
    return epoch, {FLOOR: list(loader), "Headrace": loader}


def keras_fit(ours: Any) -> Trainer:
    import keras
    from keras.src.trainers.data_adapters.data_adapter import DataAdapter

    class Ready(DataAdapter):
        num_batches, batch_size, has_partial_batch, partial_batch_size = STEPS, BATCH, False, None

        def __init__(self) -> None:
            self.batches = [tuple(map(keras.ops.convert_to_tensor, b)) for b in ours.to_numpy(("image", "label"))]

        def get_torch_dataloader(self, super_batch: None = None) -> Any:
            return iter(self.batches)

        get_jax_iterator = get_torch_dataloader

        def get_tf_dataset(self) -> Any:
            import tensorflow as tf

            return tf.data.Dataset.from_tensor_slices(tuple(map(tf.stack, zip(*self.batches, strict=True))))

    class Clock(keras.callbacks.Callback):
        """Stops as the last step begins, so that closing an iterator is not counted, and adds no work to a step."""

        def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
            self.start = time.perf_counter()

        def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
            self.seconds = (time.perf_counter() - self.start) * STEPS / max(batch, 1)

    convolutions = [keras.layers.Conv2D(channels, 3, strides=2, activation="relu") for channels in (32, 64)]
    model = keras.Sequential([keras.Input((28, 28, 1)), *convolutions, keras.layers.Flatten(), keras.layers.Dense(10)])
    model.compile("nadam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def epoch(feed: Any) -> float:
        clock = Clock()
        model.fit(feed, verbose=0, shuffle=False, callbacks=[clock])
        return clock.seconds

    return epoch, {FLOOR: Ready(), "Headrace": ours.to_keras("image", "label")}


def peers(trainer: str, tf_data: Any, data_loader: Any) -> dict[str, Any]:
    import tensorflow as tf
    import torch

    import headrace as hr

    if trainer == "torch":
        wrapped = hr.from_iterable(tf_data, batched=True).to_torch(
            device="cuda" if torch.cuda.is_available() else "cpu"
        )
    else:
        tf_data = tf_data.apply(tf.data.experimental.assert_cardinality(STEPS))
        wrapped = hr.from_iterable(tf_data, batched=True).to_keras()
    return {"tf.data": tf_data, "`from_iterable` over tf.data": wrapped, "DataLoader": data_loader}


def measure(trainer: str, idx_folder: Path, shards: list[str], rounds: int) -> dict[str, list[float]]:
    os.environ["KERAS_BACKEND"] = trainer.removeprefix("keras-")
    import torch._dynamo  # noqa: F401  (Optimizers import it, and it crashes if TensorFlow was loaded first.)

    ours, *others = sources(idx_folder, shards)
    epoch, feeds = torch_loop(ours) if trainer == "torch" else keras_fit(ours)
    return in_turns(epoch, feeds | peers(trainer, *others), rounds)


def in_turns(epoch: Callable[[Any], float], feeds: Mapping[str, Any], rounds: int) -> dict[str, list[float]]:
    """Milliseconds a step, for each feed and round."""
    for feed in feeds.values():
        epoch(feed)
    times: dict[str, list[float]] = {name: [] for name in feeds}
    for round in range(rounds):
        for name in random.Random(round).sample(list(feeds), len(feeds)):
            times[name].append(1000 * epoch(feeds[name]) / STEPS)
    return times


def print_times(trainer: str, times: Mapping[str, list[float]]) -> None:
    print(f"\nTraining with {trainer}\n\n| Feed | ms a step | Range | Over the floor |\n|---|--:|--:|--:|")
    for name, values in times.items():
        over = median_ratio(values, times[FLOOR]) - 1
        spread = f"{min(values):.2f} to {max(values):.2f}"
        print(f"| {name} | {statistics.median(values):.2f} | {spread} | {over:+.0%} |", flush=True)


def run(idx_folder: Path, folder: Path, rounds: int, trainers: Sequence[str]) -> None:
    shards = in_new_process(fashion_mnist.write_tfrecords, idx_folder, folder, STEPS * BATCH)
    for trainer in trainers:
        print_times(trainer, in_new_process(measure, trainer, idx_folder, shards, rounds))
