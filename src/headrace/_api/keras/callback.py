"""Saves the position of the steps that Keras has trained on, which lags behind the batches that it has taken."""

import json
from pathlib import Path
from typing import Any

import keras

from headrace._api.loader import Loader
from headrace._core.errors import whole_number
from headrace._engine.position import Run
from headrace._storage.cache import written_whole
from headrace._storage.paths import PathLike


class SavePosition(keras.callbacks.Callback):  # type: ignore[misc]
    def __init__(self, loader: Loader, path: PathLike | None, save_freq: int | str) -> None:
        super().__init__()
        self._loader = loader
        self._path = None if path is None else Path(path)
        self._every = None if save_freq == "epoch" else whole_number('save_freq, unless "epoch",', save_freq, 1)
        # Otherwise Keras waits for the device after each step, to hand the callbacks their logs.
        self.async_safe = self._every is None
        self._run: Run | None = None
        self._trained = 0
        """The steps of that run that have been trained on."""
        self._steps_in_epoch = 0
        """As Keras counts them. With its `steps_per_epoch`, one run lasts for several of its epochs."""
        self._steps_unsaved = 0
        self._steps_per_execution = 1
        self._is_first_epoch = True

    def set_model(self, model: Any) -> None:
        """On JAX, each use of `self.model` copies the state into the model, which is not safe beside a step."""
        super().set_model(model)
        self._steps_per_execution = model.steps_per_execution

    def state_dict(self) -> dict[str, Any]:
        """For `Loader.load_state_dict`. Its `epoch` is the `initial_epoch` to go on with."""
        steps = self._trained
        skipped_steps = self._run.skipped if self._run else []
        for skipped in skipped_steps:
            if skipped <= steps:
                steps += 1
        return self._loader._state_after(self._run, steps)

    def on_train_begin(self, logs: Any = None) -> None:
        self._run = None
        self._is_first_epoch = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Keras tells the data nothing of `initial_epoch`.
        counts_alike = self.params.get("steps") == self._loader._steps()
        if self._is_first_epoch and counts_alike and epoch > self.state_dict()["epoch"]:
            self._loader.set_epoch(epoch)
        self._steps_in_epoch = 0
        self._is_first_epoch = False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # `batch` is the first step of this execution in Keras 3.7, and the last step in newer versions.
        execution = batch // self._steps_per_execution
        steps_in_epoch = (execution + 1) * self._steps_per_execution
        steps = steps_in_epoch - self._steps_in_epoch
        run = self._loader._position.latest
        if run is None or steps <= 0:  # Asynchronous calls may come out of order.
            return
        if run is not self._run:
            self._run = run
            self._trained = 0
        self._steps_in_epoch = steps_in_epoch
        self._trained = min(self._trained + steps, run.delivered - len(run.skipped))
        self._steps_unsaved += steps
        if self._every is not None and self._steps_unsaved >= self._every:
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._every is None:
            self._save()

    def _save(self) -> None:
        self._steps_unsaved = 0
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with written_whole(self._path) as file:
                file.write(json.dumps(self.state_dict()).encode())
