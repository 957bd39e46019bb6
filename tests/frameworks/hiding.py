"""Keras and TensorFlow import every optional package that is installed, which takes longer than the tests."""

import importlib
import sys

OPTIONAL = ("IPython", "jax", "matplotlib", "pandas", "scipy", "sklearn", "tensorflow", "torch")
# These need some of the optional packages, or look for them in a way that the hider would disturb.
IMPORTED_FIRST = {"jax": "jax.experimental.sparse", "torch": "torch._dynamo"}


class Hider:
    def __init__(self, packages):
        self.packages = packages

    def find_spec(self, name, path, target=None):
        if name in self.packages:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def import_keras(backend):
    """As on a machine that has only this backend."""
    if backend in IMPORTED_FIRST:
        importlib.import_module(IMPORTED_FIRST[backend])
    hider = Hider(set(OPTIONAL) - {backend})
    sys.meta_path.insert(0, hider)
    try:
        import keras
    finally:
        sys.meta_path.remove(hider)
    if backend != "tensorflow":
        sys.modules["tensorflow"] = None  # Keras would try again later.
    return keras
