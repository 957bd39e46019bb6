"""What can be seen of users' code without running it. It keeps apart the chains that share one `version`."""

import dis
import enum
import functools
import types
from typing import Any

from headrace._ops import op_traits
from headrace._ops.albumentations import Albumentations
from headrace._ops.op import Function
from headrace._ops.torchvision import Torchvision
from headrace._sample_cache.stored_names import stored_name

_DEPTH = 6
PLAIN = (type(None), bool, int, float, complex, str, bytes, enum.Enum)


def visible_parts(code: Any, depth: int = _DEPTH) -> str:
    """Arguments, constants and torchvision's settings. What code may change, such as a count or a log, is left out."""
    if isinstance(code, PLAIN):
        return repr(code)
    parts = [] if not depth else [visible_parts(part, depth - 1) for part in _parts_of(code)]
    return f"{stored_name(code)}({', '.join(parts)})"


def closed_over(function: types.FunctionType) -> dict[str, Any]:
    """The variables of the enclosing scope that it uses, and does not assign to."""
    body = function.__code__
    changed = {step.argval for step in dis.get_instructions(body) if step.opname == "STORE_DEREF"}
    cells = zip(body.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if name not in changed and cell != types.CellType()}


def _parts_of(code: Any) -> list[Any]:
    if isinstance(code, tuple):
        return list(code)
    if isinstance(code, functools.partial):
        return [code.func, code.args, tuple(code.keywords.items())]
    if isinstance(code, types.MethodType):
        return [code.__func__]
    if isinstance(code, types.FunctionType):
        body = code.__code__
        text = (body.co_consts, body.co_names, body.co_code) if code.__name__ == "<lambda>" else ()  # It has no name.
        settings = [*(code.__defaults__ or ()), *(code.__kwdefaults__ or {}).values(), *closed_over(code).values()]
        return [*text, *(value for value in settings if isinstance(value, (*PLAIN, tuple)))]
    if isinstance(code, Function | Torchvision):
        return [op_traits.wrapped(code)]
    if isinstance(code, Albumentations):
        return list(op_traits.albumentations_settings(code))
    if type(code).__module__.startswith(("torchvision.", "timm.data.")):
        public = (value for name, value in vars(code).items() if not name.startswith("_"))
        return [tuple(value) if isinstance(value, list) else value for value in public]
    return []
