"""How accelerate has divided the processes. It does not import accelerate."""

import sys
from typing import Any


def accelerate_state() -> Any:
    """The `AcceleratorState` of a job of several processes, once an `Accelerator` has been made."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return None
    state = module.AcceleratorState()
    return state if state.num_processes > 1 else None


def ranks_per_batch() -> int:
    """How many consecutive ranks work on one batch, as `accelerate.data_loader.prepare_data_loader` has it.

    Ranks of DeepSpeed's sequence parallelism do not count. Each of them loads a batch of its own, and
    `UlyssesSPDataLoaderAdapter` then passes these round, so equal batches would be trained on several times.
    """
    state = accelerate_state()
    if state is None:
        return 1
    if deepspeed := state.deepspeed_plugin:
        tensor_parallel = deepspeed.deepspeed_config.get("tensor_parallel", {}).get("autotp_size", 1)
        if tensor_parallel > 1:
            return tensor_parallel
    config = getattr(state, "parallelism_config", None)  # Since accelerate 1.10.
    return config.tp_size * config.cp_size if config else 1
