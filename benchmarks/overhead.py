"""What the timing behind `report()` costs, on the loaders with the least work to hide it in.

A race could not tell 1% from noise. So this runs, alone and many times, the timing that an epoch really did, and
compares that with the epoch's CPU time.
"""

import statistics
import time
from dataclasses import replace
from typing import Any


def _seconds_of_timing(loader: Any) -> float:
    """Replays the tasks and turns that the loader's meter has kept."""
    import numpy as np

    from headrace._engine.meter import _SECONDS_BETWEEN_CPU_CLOCKS, Meter, Stopwatch
    from headrace._engine.timed import Timed
    from headrace._order.request import request_for

    class Ready:
        length = schema = classes = None

        def fetch(self, request: Any) -> Any:
            return columns

    columns, request = {"image": np.zeros(1), "label": np.zeros(1)}, request_for(np.arange(1))
    snapshot, meter = loader._meter.snapshot(), Meter()
    tasks = [[Timed(Ready(), station) for station, _ in span.laps] for span in snapshot.spans]
    start, pacer, costs = time.thread_time(), meter.begin(), loader._runner.costs
    for stages in tasks:
        timed = request._replace(stopwatch=Stopwatch(2))
        for stage in stages:
            stage.fetch(timed)
        meter.record(timed.stopwatch, 1)
    for _ in snapshot.turns:  # One for each job, timed or not.
        costs.next_weight(1)
        for stage in max(tasks[:2], key=len):
            stage.fetch(request)
        pacer.asks()
        pacer.gets(1)
    for _ in range(int(snapshot.total.pace.elapsed / _SECONDS_BETWEEN_CPU_CLOCKS)):
        meter.note_cpu(time.thread_time(), time.process_time())
    return time.thread_time() - start


def run(rounds: int) -> None:
    import numpy as np

    import headrace as hr
    import headrace.transforms as T

    columns = {"image": np.zeros((60_000, 28, 28), np.uint8), "label": np.arange(60_000)}
    arrays = hr.from_arrays(columns).shuffle().transform("image", T.Normalize()).batch(64)
    batches = [{name: column[start : start + 64] for name, column in columns.items()} for start in range(0, 60_000, 64)]
    chains = {
        "Arrays of 28 x 28, batch 64": (arrays, {}),
        "The same with `prefetch=2`, so a task for each batch": (arrays, {"prefetch": 2}),
        "The same from an iterable of batches": (hr.from_iterable(batches, True).transform("image", T.Normalize()), {}),
    }
    print("\nTiming for report()\n\n| Loader | Microseconds a batch | Of the loader's CPU time |\n|---|--:|--:|")
    for name, (dataset, options) in chains.items():
        timing, shares = [], []
        for _ in range(rounds):
            loader = dataset.to_numpy(seed=0, **options)
            while loader._runner.costs._jobs_to_time:  # A loader's first jobs are all timed.
                sum(1 for _ in loader)
            loader._runner.accounts = replace(loader._runner.accounts, meter=type(loader._meter)())
            start = time.process_time()
            count = sum(1 for _ in loader)
            epoch, spent = time.process_time() - start, _seconds_of_timing(loader)
            timing.append(spent / count * 1e6)
            shares.append(spent / epoch)
        print(f"| {name} | {statistics.median(timing):.2f} | {statistics.median(shares):.2%} |", flush=True)
