"""Makes the executor that a loader's options name. Each is imported only when it is used."""

import logging
from typing import TYPE_CHECKING

from headrace._core.extras import needing_extra
from headrace._engine.options import Options
from headrace._plan.cache_node import Cache
from headrace._plan.plan import Plan
from headrace._sample_cache.in_memory import MemoryStore

if TYPE_CHECKING:
    from headrace._engine.backends.backend import WorkerBackend


def backend_for(plan: Plan, options: Options, threads: int, ranks: int) -> "WorkerBackend":
    if any(isinstance(node, Cache) and isinstance(node.store, MemoryStore) for node in plan.root.walk()):
        logging.getLogger("headrace").warning(
            "With executor=%r, each worker fills a cache() of its own. Give it a folder, which they share.",
            options.executor,
        )
    with needing_extra(options.executor, f"executor={options.executor!r}"):
        from headrace._engine.backends.task import Work

        if options.executor == "ray":
            from headrace._engine.backends.on_ray import OnRay
        else:
            from headrace._engine.backends.processes import Processes

    work = Work(plan, options.on_error, options.masks)
    if options.executor == "ray":
        return OnRay(work, options.threads, ranks)
    return Processes(work, threads)
