"""How much of some chat data each of 8 ranks tokenizes before and during an epoch of packs. The ranks take turns."""

import json
import random
import re
import statistics
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import headrace as hr

CHATS, RANKS, LENGTH, BATCH = 48_000, 8, 2048, 4
_VOCABULARY = 50_000
_WORD = re.compile(r"\w+|\S")

# A cache's key leaves global variables out, so counting does not start a new file.
_calls: list[None] = []


class Work(NamedTuple):
    """Of one rank."""

    tokenized: int
    seconds: float
    result: Any


def _write_chats(path: Path, count: int) -> None:
    draw = random.Random(0)
    words = [f"word{number}" for number in range(5000)]

    def message(role: str) -> dict[str, str]:
        length = min(int(draw.lognormvariate(2.5, 1)) + 1, 3000)
        return {"role": role, "content": " ".join(draw.choices(words, k=length))}

    with path.open("w") as file:
        for _ in range(count):
            messages = [message(role) for role in ("user", "assistant") * draw.randint(1, 3)]
            print(json.dumps({"messages": messages}), file=file)


def _tokenize(sample: dict[str, Any]) -> dict[str, Any]:
    """Only the assistant's words are learned. The vocabulary is a hash, so that nothing is downloaded."""
    _calls.append(None)
    tokens: list[int] = []
    labels: list[int] = []
    for message in sample["messages"]:
        words = _WORD.findall(f"{message['role']}: {message['content']}")
        ids = [zlib.crc32(word.encode()) % _VOCABULARY for word in words]
        tokens += ids
        labels += ids if message["role"] == "assistant" else [-100] * len(ids)
    return {"input_ids": np.int32(tokens), "labels": np.int32(labels), "length": len(tokens)}


def _measured(task: Callable[[int], Any], rank: int) -> Work:
    _calls.clear()
    start = time.process_time()
    result = task(rank)
    return Work(len(_calls), time.process_time() - start, result)


def _packs(tokens: hr.Dataset) -> hr.Dataset:
    return tokens.pack(LENGTH, lengths="length", overflow="split", labels="labels").batch(BATCH)


def _train(batches: hr.Dataset, rank: int) -> int:
    """Returns the sum of the rank's tokens."""
    # In the last step, a rank that has no pack left repeats one. The mask keeps that out of the sum.
    with batches.to_numpy(rank=rank, world_size=RANKS, remainder="mask") as loader:
        return sum(int(batch["input_ids"][batch["valid"]].sum()) for batch in loader)


def _shared(path: Path, folder: Path) -> list[Work]:
    """The recipe of docs/sequences.md. Each step builds its chain anew, as another process would."""

    def tokens(check: bool) -> hr.Dataset:
        return hr.read_jsonl(path).map(_tokenize).cache(tempdir, version=1, check=check)

    def fill(rank: int) -> None:
        for _ in tokens(check=False).batch(256).to_numpy("length", rank=rank, world_size=RANKS):
            pass

    def train(rank: int) -> int:
        return _train(_packs(tokens(check=True).shuffle()), rank)

    with tempfile.TemporaryDirectory(dir=folder) as tempdir:
        fillings = [_measured(fill, rank) for rank in range(RANKS)]
        epochs = [_measured(train, rank) for rank in range(RANKS)]
    return [
        Work(filling.tokenized + epoch.tokenized, filling.seconds + epoch.seconds, epoch.result)
        for filling, epoch in zip(fillings, epochs, strict=True)
    ]


def _unshared(path: Path, steps: int) -> Work:
    """The first rank of a chain with no cache and no index. The others do the same work."""

    def train(rank: int) -> None:
        packs = hr.read_jsonl(path).shuffle().map(_tokenize).pack(LENGTH, overflow="split", labels="labels")
        for _ in packs.batch(BATCH).to_numpy("labels", rank=rank, world_size=RANKS, steps_per_epoch=steps):
            pass

    return _measured(train, 0)


def run(photos: Path | None, folder: Path, rounds: int, seconds: float, count: int = CHATS) -> None:
    """The counts do not depend on the machine, so there is one round."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "chats.jsonl"
    _write_chats(path, count)
    with path.open() as file:
        samples = [_tokenize(json.loads(line)) for line in file]

    shared = _shared(path, folder)
    if sum(work.result for work in shared) != sum(int(sample["input_ids"].sum()) for sample in samples):
        raise RuntimeError("The ranks together got other tokens than the chats have.")
    steps = sum(sample["length"] for sample in samples) // (LENGTH * BATCH * RANKS)
    methods = {"Shared through `cache(path)`": shared, "`map` and `pack` with no index": [_unshared(path, steps)]}

    print(f"\nTokenizing and packing {count:,} chats on {RANKS} simulated ranks\n")
    print("| Method | The most that a rank tokenizes, in shares | CPU seconds of a rank |\n|---|--:|--:|")
    for name, ranks in methods.items():
        shares = max(work.tokenized for work in ranks) * RANKS / count
        print(f"| {name} | {shares:.2f} | {statistics.median(work.seconds for work in ranks):.2f} |", flush=True)
