"""Keeps Lightning's count of an epoch's batches in step with a loader's state. It does not import Lightning.

Lightning ends an epoch, and validates, when its count reaches `len(loader)`. It restores the count of the saved
run, whose batches were of another size if the number of ranks has changed. No hook tells a loader about its trainer.
"""

import sys
from typing import Any

from headrace._core.callers import frames, module_of

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_FIT_LOOPS = tuple(f"{package}.loops.fit_loop" for package in _PACKAGES)


def recount_batches(steps: int, steps_left: int) -> None:
    """If Lightning is loading a state, makes its count say that `steps_left` of an epoch's `steps` are to come."""
    loop = _calling_fit_loop("_load_combined_loader_states")
    if loop is None:
        return
    progress = loop.epoch_loop.batch_progress
    loaders = loop._combined_loader
    counted = progress.current.processed
    done = steps - steps_left
    if len(loaders.flattened) > 1:
        _require_same_count(counted, done, steps)
        return
    limit = loaders.limits[0]  # Below `steps` with `limit_train_batches`.
    if not steps_left:
        progress.is_last_batch = True
    right_count = limit if progress.is_last_batch else min(done, limit - 1)
    shift = right_count - counted
    for name in ("ready", "started", "processed", "completed"):
        setattr(progress.current, name, getattr(progress.current, name) + shift)


def _require_same_count(counted: int, done: int, steps: int) -> None:
    """One count serves all of several loaders. A shorter loader may have started again, or have ended."""
    has_ended = done == steps and counted >= steps
    if not has_ended and counted % steps != done % steps:
        raise ValueError(
            f"Lightning has counted {counted} batches of this epoch, but the loader resumes after {done}, so samples "
            f"would be skipped. With several training loaders, resume with the same batch size times the number of "
            f"ranks, or combine the datasets into one loader with hr.zip or hr.mix."
        )


def batches_fetched_ahead() -> int:
    """If Lightning is saving a state, the batches that it has taken and not trained on, as it does with no `len`."""
    loop = _calling_fit_loop("on_save_checkpoint")
    return len(getattr(loop._data_fetcher, "batches", ())) if loop else 0


def _calling_fit_loop(method: str) -> Any:
    if not any(package in sys.modules for package in _PACKAGES):
        return None
    for frame in frames():
        if frame.f_code.co_name == method and module_of(frame) in _FIT_LOOPS:
            return frame.f_locals["self"]
    return None
