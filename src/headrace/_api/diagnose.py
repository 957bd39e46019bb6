"""`hr.diagnose`."""

import math
import sys
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING, Any

from headrace._api.loader import Loader
from headrace._core.errors import optional_whole_number
from headrace._core.machine import available_cpus
from headrace._frameworks.devices import wait_for_devices
from headrace._frameworks.ranks import detect_rank

if TYPE_CHECKING:
    from headrace._diagnosis.verdict import Diagnosis

_STEPS_ON_SEVERAL_RANKS = 100
_SHORT_EPOCH = 20


def diagnose(
    loader: Iterable[Any],
    step: Any,
    *,
    seconds: float = 6,
    steps: int | None = None,
    synchronize: Callable[[], object] | None = None,
) -> "Diagnosis":
    """Measures whether the loader or the training step is the limit, and returns a `Diagnosis`.

    It times the loader alone, both together, and the step alone. It runs real steps, so a model that they update is
    changed.

    Args:
        loader: Anything that can be iterated again and again, such as a Headrace loader, a DataLoader or a
            `tf.data.Dataset`. A Headrace loader keeps its position and its report.
        step: A function that takes a batch, or a compiled Keras model.
        seconds: About how long it measures in all. Raise it for steps whose time varies.
        steps: Times this many steps in each phase instead, rounded up to fives. In a job of several ranks, which must
            all call it, the default is 100.
        synchronize: A function that waits for asynchronous work other than that of torch, JAX and TensorFlow.

    Example:
        >>> loader = hr.from_arrays({"x": np.ones((1000, 8))}).batch(10).to_numpy("x")
        >>> print(hr.diagnose(loader, lambda batch: batch.sum(), seconds=0.05))
        The ... is the limit...
          Loader alone ... batches a second ...
          Step alone ... batches a second ...
          Together ... batches a second ...
    """
    from headrace._diagnosis.clock import Clock
    from headrace._diagnosis.report import advice_given_step
    from headrace._diagnosis.trial import Trial
    from headrace._diagnosis.verdict import diagnosis_of

    if isinstance(seconds, str | bool) or not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be a positive number, not {seconds!r}.")
    steps = optional_whole_number("steps", steps, 1)
    if steps is None and detect_rank()[1] > 1:
        steps = _STEPS_ON_SEVERAL_RANKS
    ours = _headrace_loader(loader)
    batches = _as_iterable(loader)
    step = _as_function(step)

    def wait(result: Any) -> None:
        wait_for_devices(result)
        if synchronize:
            synchronize()

    with ours._on_trial() if ours is not None else nullcontext():
        with closing(Trial(batches, step, wait, seconds, steps, Clock())) as trial:
            trial.warm_up()
            alone = trial.loader_alone()
            if ours is not None:
                ours._meter.judge_from_here()
            together, stepping = trial.together(), trial.step_alone()
        advice = () if ours is None else advice_given_step(ours.report(), stepping.seconds)

    notes, starts = [], trial.epoch_starts
    # The first epoch may have been resumed, and the last is unfinished.
    if len(starts) > 2 and (length := starts[-1] - starts[-2]) < _SHORT_EPOCH:
        notes.append(f"An epoch has only about {length} batches, so the loader's time includes many starts.")
    return diagnosis_of(alone, stepping, together, available_cpus(), trial.steps_run, advice, notes)


def _headrace_loader(given: Any) -> Loader | None:
    """What `to_keras` and `to_tensorflow` return has one inside."""
    return next((loader for loader in (given, getattr(given, "loader", None)) if isinstance(loader, Loader)), None)


class _Epochs:
    def __init__(self, start: Callable[[], Any]) -> None:
        self._start = start

    def __iter__(self) -> Any:
        return self._start()


def _as_iterable(given: Any) -> Iterable[Any]:
    if (adapter := sys.modules.get("headrace._api.keras.adapter")) and isinstance(given, adapter.KerasData):
        return _Epochs(given._batches)
    if not (isinstance(given, Iterable) or hasattr(given, "__getitem__")):
        raise TypeError(f"diagnose takes a loader and then a step, but {given!r:.60} cannot be iterated.")
    return given


def _as_function(step: Any) -> Callable[[Any], Any]:
    if (keras := sys.modules.get("keras")) and isinstance(step, keras.Model):
        if not step.compiled:
            raise ValueError("The Keras model has no training step yet. Call model.compile() first.")
        return lambda batch: step.train_on_batch(*keras.utils.unpack_x_y_sample_weight(batch))
    if not callable(step):
        raise TypeError(f"step must be a function that takes a batch, or a compiled Keras model; got {step!r:.60}.")
    return step
