"""One epoch of a plan for Headrace's own use, as for a preview. It has no position, no ranks and no safeguards."""

from collections.abc import Generator
from typing import Any

from headrace._engine.options import Options
from headrace._engine.position import Run
from headrace._engine.producer import Output
from headrace._engine.runner import Runner
from headrace._engine.target import NumpyTarget
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.dealing import seating_of
from headrace._plan.plan import Plan
from headrace._plan.sharding import filling_at_end


def schedule_of(plan: Plan, options: Options, seed: int, rank: int, world_size: int) -> Schedule:
    batching = plan.batching
    remainder = "drop" if batching and batching.drop_last else options.remainder or "short"
    return Schedule(
        plan.root.length,
        batching.size if batching else 1,
        remainder,
        rank,
        world_size,
        options.steps_per_epoch,
        filling=filling_at_end(plan.chain) if remainder in ("short", "mask") else 0,
        seating=seating_of(plan.root, seed, world_size),
    )


def one_pass(plan: Plan, options: Options) -> Generator[Any, None, None]:
    """The NumPy batches of the options' epoch. Closing it stops its threads."""
    run = Run.at(schedule_of(plan, options, options.seed, 0, 1), Cursor(options.epoch or 0), peek_steps=1)
    runner = Runner(plan, options, Output(options.columns, NumpyTarget()))
    try:
        iteration = runner.start(run, options.seed)
        while run.delivered != run.steps:
            produced = iteration.next()
            while produced.batches:
                run.delivered += 1
                yield produced.batches.popleft()
            produced.raise_failure()
            if produced.has_ended:
                return
    finally:
        runner.close()
