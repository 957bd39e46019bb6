"""Decides which of the names in `headrace` get which errors for habits."""

import inspect
from typing import Any, NoReturn

import headrace.transforms as T
from headrace._api.dataset import Dataset
from headrace._api.loader import Loader
from headrace._core import publishing
from headrace._core.documents import add_cu_seqlens
from headrace._core.habits import advice_for
from headrace._engine.options import Options
from headrace._plan.nodes import Node


def publish(namespace: dict[str, Any]) -> None:
    """Takes the globals of the module that gathers the public names."""
    for name in namespace["__all__"]:
        value = namespace[name]
        # `add_cu_seqlens` runs for each batch, and cache keys describe it by its code.
        if inspect.isfunction(value) and value is not add_cu_seqlens:
            namespace[name] = publishing.publish_function(value)
        elif not inspect.ismodule(value):
            value.__module__ = "headrace"

    publishing.explain_methods(Dataset)
    publishing.publish_methods(Dataset)
    publishing.explain_attributes(Dataset)
    publishing.refuse_assignments(Dataset)
    publishing.refuse_construction(Dataset, Node)
    publishing.publish_methods(Loader)
    publishing.explain_attributes(Loader)
    publishing.refuse_assignments(Loader)
    publishing.refuse_construction(Loader, Options)


def refuse_name(name: str) -> NoReturn:
    """For a name that `headrace` lacks."""
    advice = advice_for(name, "headrace", "headrace.transforms")
    if name in T.__all__:
        advice = f"Write T.{name}, after `import headrace.transforms as T`."
    publishing.refuse_attribute("module 'headrace'", name, advice)
