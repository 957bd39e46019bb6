"""Headrace feeds training loops from the files you already have.

The public interface is the names in `__all__`, here and in `headrace.transforms`. They are loaded, with NumPy,
when the first is used, so that the command line and programs that only mention Headrace start at once.
"""

import typing

__version__ = "0.1.0"

if typing.TYPE_CHECKING:
    from headrace._api.public import *  # noqa: F403
else:
    del typing

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            import headrace._api.public as public

            globals().update({name: getattr(public, name) for name in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'headrace' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
