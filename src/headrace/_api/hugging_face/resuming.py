"""The Trainer finds its place in the data from its count of steps, which is wrong if a step now takes other samples."""

import math
from typing import Any

from transformers import TrainerCallback

from headrace._api.loader import Loader

_SAMPLES_PER_STEP = "samples_per_step"


class CheckResume(TrainerCallback):  # type: ignore[misc]
    """Notes the size of a step in each checkpoint's `trainer_state.json`, and refuses to resume with another."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        loader = parts["train_dataloader"]
        if not isinstance(loader, Loader):
            return
        samples_per_step = loader._schedule().global_batch * args.gradient_accumulation_steps
        saved_note = state.stateful_callbacks.get(type(self).__name__, {})
        saved = saved_note.get("attributes", {}).get(_SAMPLES_PER_STEP)
        if state.global_step and not args.ignore_data_skip:
            has_same_steps = saved in (None, samples_per_step)
            if not has_same_steps or not _reaches_saved_epoch(loader, args, state):
                raise ValueError(
                    "The Trainer would resume at other samples than those that follow the checkpoint. Resume with "
                    "the saved run's data, and its product of ranks, batch size and accumulation steps. To begin the "
                    "epoch again instead, pass ignore_data_skip=True."
                )
        # This is the form that the Trainer expects of a callback's state.
        note = {"args": {}, "attributes": {_SAMPLES_PER_STEP: samples_per_step}}
        state.stateful_callbacks[type(self).__name__] = note


def _reaches_saved_epoch(loader: Loader, args: Any, state: Any) -> bool:
    """Whether the saved count of steps, taken with this loader, leads to the saved fraction of an epoch."""
    batches = loader._steps()
    if not batches:
        return True
    steps_per_epoch = math.ceil(batches / args.gradient_accumulation_steps)
    epochs, steps = divmod(state.global_step, steps_per_epoch)
    return math.isclose(state.epoch, epochs + steps * args.gradient_accumulation_steps / batches)
