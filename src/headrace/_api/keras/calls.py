"""Finds the call of `fit`, `evaluate` or `predict` that asks for batches. Keras tells an adapter nothing of it.

`get_data_adapter` returns an adapter as it is, and drops `y`, `sample_weight` and `class_weight` unread. So only the
stack has them.
"""

from typing import Any, NamedTuple

from headrace._core.callers import frames, module_of


class Call(NamedTuple):
    """The defaults are for batches that Keras did not ask for."""

    method: str = "fit"
    """For the data that `fit` validates on, it is `"evaluate"`."""
    model: Any = None
    class_weight: Any = None


def current_call(data: object) -> Call:
    """Refuses the arguments that Keras would ignore for this data."""
    for frame in frames():
        method = frame.f_code.co_name
        if method in ("fit", "evaluate", "predict") and module_of(frame).startswith("keras.src.backend."):
            return _call_with(method, frame.f_locals, data)
    return Call()


def is_called_by_keras() -> bool:
    """Whether the nearest caller outside Headrace is Keras itself, and not a user's code that Keras runs."""
    modules = map(module_of, frames())
    caller = next(module for module in modules if not module.startswith("headrace."))
    return caller.startswith("keras.")


def _call_with(method: str, arguments: dict[str, Any], data: object) -> Call:
    model = arguments["self"]
    class_weight = arguments.get("class_weight")
    if method == "fit" and arguments["x"] is not data:
        _refuse_arrays(arguments.get("val_y"), arguments.get("val_sample_weight"))
        return Call("evaluate", model)
    _refuse_arrays(arguments.get("y"), arguments.get("sample_weight"))
    if class_weight is not None and arguments.get("val_x") is data:
        raise ValueError("class_weight is not for validation. Call to_keras() once more for validation_data.")
    return Call(method, model, class_weight)


def _refuse_arrays(y: Any, sample_weight: Any) -> None:
    for name, value in (("y", y), ("sample_weight", sample_weight)):
        if value is not None:
            raise ValueError(f"Keras would ignore {name} for this input. Name a column instead: to_keras({name}=...).")
