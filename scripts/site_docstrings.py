"""An extension for Griffe, which reads the docstrings for the site's reference."""

import re
from typing import Any

import griffe


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Griffe takes `>>>` for code only under the heading `Examples:`, and for a quotation under `Example:`."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.MULTILINE)

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        for parameter in func.parameters:
            # Many types are `Any` or private aliases, and each description says what the parameter takes.
            parameter.annotation = None
            if str(parameter.default) == "DEFAULT_SEED":  # A 0 that loaders can tell from one that was passed.
                parameter.default = "0"
