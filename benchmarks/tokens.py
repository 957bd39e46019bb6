"""Shuffled windows of a token file, beside the NumPy loops that people write for it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Output, print_rates, race

TOKENS, VOCABULARY, LENGTH, BATCH = 2**27 + 1, 50_257, 1024, 32


class Epochs:
    """Gives a hand-written loop the same windows as Headrace: each once an epoch, in a new order."""

    def __init__(self, loop: Callable[[Path, Any], Iterator[tuple[Any, Any]]], path: Path) -> None:
        self._loop, self._path, self._rng = loop, path, np.random.default_rng(0)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        windows = (self._path.stat().st_size // 2 - 1) // LENGTH
        return self._loop(self._path, self._rng.permutation(windows).reshape(-1, BATCH) * LENGTH)


def with_headrace(path: Path) -> Iterable[tuple[Any, Any]]:
    import headrace as hr

    return hr.read_tokens(path, LENGTH).shuffle().batch(BATCH).to_torch(columns=("input", "target"))


def as_nanogpt(path: Path, batches: Any) -> Iterator[tuple[Any, Any]]:
    """It maps the file anew for each batch, and makes a tensor of each row."""
    import torch

    def stacked(tokens: Any, starts: Any) -> Any:
        return torch.stack([torch.from_numpy(tokens[start : start + LENGTH].astype(np.int64)) for start in starts])

    for starts in torch.from_numpy(batches):
        tokens = np.memmap(path, np.uint16, "r")
        yield stacked(tokens, starts), stacked(tokens, starts + 1)


class Vectorised:
    """One mapping for all epochs, and one gather of whole windows, which is quicker than an array of indices."""

    def __init__(self) -> None:
        self._windows: Any = None

    def __call__(self, path: Path, batches: Any) -> Iterator[tuple[Any, Any]]:
        import torch

        if self._windows is None:
            self._windows = np.lib.stride_tricks.sliding_window_view(np.memmap(path, np.uint16, "r"), LENGTH + 1)
        for starts in batches:
            rows = self._windows[starts]
            yield torch.from_numpy(rows[:, :-1].astype(np.int64)), torch.from_numpy(rows[:, 1:].astype(np.int64))


def summary(epoch: Iterable[tuple[Any, Any]]) -> Output:
    forms, sums = set(), np.zeros(3, np.int64)
    for tensors in epoch:
        forms |= {(str(tensor.dtype), tuple(tensor.shape), tensor.is_contiguous()) for tensor in tensors}
        inputs, targets = (tensor.numpy() for tensor in tensors)
        sums += len(inputs), inputs.sum(), (inputs ^ targets).sum()
    return Output((sorted(forms), sums.tolist()), [])


def run(folder: Path, rounds: int, seconds: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    np.random.default_rng(0).integers(VOCABULARY, size=TOKENS, dtype=np.uint16).tofile(path := folder / "train.bin")
    contenders = {
        "Headrace": partial(with_headrace, path),
        "NumPy memmap, vectorised": partial(Epochs, Vectorised(), path),
        "NumPy memmap, as nanoGPT's get_batch": partial(Epochs, as_nanogpt, path),
    }
    print_rates(f"Windows of {LENGTH:,} tokens, batch {BATCH}", race(contenders, rounds, seconds, summary))
