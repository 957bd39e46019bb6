"""Headrace feeds training loops from the files you already have.

A function such as `hr.read_images`, `hr.read_tfrecord` or `hr.from_arrays` makes a `Dataset`, and `hr.read` finds the
format by itself. The dataset's methods shuffle, transform and batch it, with the ops of `headrace.transforms`. Then
`to_torch`, `to_jax` or `to_numpy` makes a `Loader` for the training loop, and `to_keras` and `to_tensorflow` serve
those frameworks.

The public interface is the names in `__all__`, here and in `headrace.transforms`. Any other module, and any name that
starts with an underscore, may change between releases. `hr.__version__` is the version. The examples in the docstrings
take the three imports below as given.

Example:
    >>> import numpy as np
    >>> import headrace as hr
    >>> import headrace.transforms as T
    >>> photos = hr.from_arrays({"image": np.zeros((8, 32, 32, 3), np.uint8), "label": np.arange(8)})
    >>> batches = photos.shuffle().transform("image", T.RandomCrop(24), T.Normalize()).batch(4)
    >>> for images, labels in batches.to_numpy(("image", "label")):
    ...     print(images.shape, images.dtype, labels.shape)
    (4, 24, 24, 3) float32 (4,)
    (4, 24, 24, 3) float32 (4,)
"""

import typing

__version__ = "0.1.0"

# The names are loaded, with NumPy, when the first is used, so that the command line and programs that only mention
# Headrace start at once.
if typing.TYPE_CHECKING:
    from headrace._api.public import *  # noqa: F403
else:
    del typing

    # Pickles name these as `headrace.Feature` and so on. A worker process that meets one need not load all the rest.
    _MODULES_OF_VALUES = {
        "Boxes": "_ops.roles",
        "Feature": "_core.schema",
        "Image": "_ops.roles",
        "Keypoints": "_ops.roles",
        "Mask": "_ops.roles",
        "Masks": "_ops.roles",
        "Ragged": "_core.ragged",
        "Source": "_sources.users_source",
    }

    def __getattr__(name: str) -> object:
        if name in _MODULES_OF_VALUES:
            import importlib

            value = getattr(importlib.import_module(f"headrace.{_MODULES_OF_VALUES[name]}"), name)
            value.__module__ = __name__
            globals()[name] = value
            return value
        if name == "__all__" or not name.startswith("_"):
            import headrace._api.public as public

            for exported in ("__all__", *public.__all__):
                globals()[exported] = getattr(public, exported)
            if name not in globals():
                public.refuse_name(name)
        if name not in globals():
            raise AttributeError(f"module 'headrace' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
