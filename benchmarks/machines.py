"""The bytes that simulated machines download in an epoch, each with a cache of its own, and with plain `rank`."""

from itertools import islice
from pathlib import Path
from typing import Any

from harness import in_new_process
from remote import CACHE_LIMIT, RECORDS, WINDOW, Options, size_of, use_cache, write_large_records
from slow_server import SlowServer

BATCH = 32
MACHINES = (1, 3, 4, 16)
RESUMED_ON = {4: 2, 16: 8}


def job(options: Options, caches: Path, machines: int, state: Any = None, steps: int | None = None) -> tuple[Any, Any]:
    """Returns the labels that all machines saw, and the state at which they stopped."""
    import headrace as hr

    labels = []
    for machine in range(machines):
        use_cache(caches / str(machine), CACHE_LIMIT)
        records = hr.read_tfrecord("s3://records/", storage_options=options).shuffle(window=WINDOW)
        with records.batch(BATCH).to_numpy(rank=machine, world_size=machines) as loader:
            if state:
                loader.load_state_dict(state)
            labels += [label for batch in islice(loader, steps) for label in batch["label"].tolist()]
            stopped_at = loader.state_dict()
    return labels, stopped_at


def run(folder: Path) -> None:
    (folder / "store").mkdir(parents=True)
    in_new_process(write_large_records, folder / "store" / "records", 1)
    size = size_of(folder / "store" / "records")
    print(f"\nOne epoch of {size / 1e6:.0f} MB, with a window of {WINDOW} and batches of {BATCH}\n")
    print("| Machines | Downloaded in all | Of that, to open the data | Requests | Resumed on |")
    print("|--:|--:|--:|--:|--:|")
    with SlowServer(folder / "store") as server:
        options = server.s3_options
        # Each machine reads a few records to infer the schema, however large the data is.
        in_new_process(job, options, folder / "opening", 1, None, 0)
        opening = server.bytes_sent / size
        for machines in MACHINES:
            caches = folder / f"caches-{machines}"
            server.served.clear()
            labels, _ = in_new_process(job, options, caches, machines)
            figures = f"{server.bytes_sent / size:.2f}x | {machines * opening:.2f}x | {len(server.served):,}"
            if fewer := RESUMED_ON.get(machines):
                before, state = in_new_process(job, options, caches, machines, None, 2)
                labels = before + in_new_process(job, options, caches, fewer, state)[0]
            if sorted(labels) != list(range(RECORDS)):
                raise RuntimeError(f"{machines} machines did not see each sample once.")
            print(f"| {machines} | {figures} | {fewer or ''} |", flush=True)
