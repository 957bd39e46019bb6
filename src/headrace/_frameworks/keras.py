"""A dataset as something that `fit`, `evaluate` and `predict` take, on any of Keras's backends.

It is a `DataAdapter`. Keras does not export that class, but it is the only input with a known length that is
read in order, with no conversion and no warning about shuffling.
"""

import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from headrace._engine.options import asks_for_masks
from headrace._engine.position import ONLY_A_PEEK
from headrace._engine.producer import VALID
from headrace._frameworks import missing
from headrace._ragged import Ragged
from headrace._storage.paths import PathLike
from headrace._structure import Structure, arrange, names_in

try:
    import keras
    from keras.src.trainers.data_adapters import data_adapter, data_adapter_utils
except ImportError as error:
    raise missing("to_keras()", "Keras 3.7 or newer, and the backend that KERAS_BACKEND names", "keras") from error

if TYPE_CHECKING:
    from headrace._dataset import Dataset
    from headrace._frameworks.keras_callback import SavePosition

_WEIGHT = "sample weight with the mask"
_TENSORFLOW_PREFETCH = 2
# How many batches TensorFlow may take for one that the trainer looks at.
_TENSORFLOW_PEEK = 8


class KerasData(data_adapter.DataAdapter):  # type: ignore[misc]
    def __init__(self, dataset: "Dataset", x: Any, y: Any, sample_weight: Any, options: dict[str, Any]) -> None:
        if dataset._batching is None:
            raise ValueError("Keras needs batches. Call batch(size) before to_keras().")
        given = (x, y, sample_weight)[: 3 if sample_weight is not None else 2 if y is not None else 1]
        structure = dataset._item_structure() if given == (None,) else given
        self._structure: Structure = structure if isinstance(structure, tuple) else (structure,)
        names = list(dict.fromkeys(names_in(self._structure)))
        if self._structure[0] is None:
            raise TypeError(f"to_keras needs the column to use as x; the columns are {list(dataset.schema)}.")

        self._masks = asks_for_masks(options)
        self._weight = self._structure[2] if len(self._structure) > 2 else None
        if self._masks:
            if len(self._structure) < 2 or not isinstance(self._weight, str | None):
                raise ValueError("Masked samples get a weight of 0, which needs y and at most one sample_weight.")
            self._structure = (*self._structure[:2], _WEIGHT)
        self._names = names + [VALID] * (self._masks and VALID not in names)
        self.loader = _loader_for_backend(dataset, self._names, options)
        """The `Loader` behind it, for `state_dict`, `load_state_dict` and `report`."""

    def callback(self, path: PathLike | None = None, save_freq: int | str = "epoch") -> "SavePosition":
        """A callback that knows the position of the trained steps, and saves it as JSON if given a path."""
        from headrace._frameworks.keras_callback import SavePosition

        return SavePosition(self.loader, path, save_freq)

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        return True

    @property
    def num_batches(self) -> int | None:
        return self.loader._steps()

    @property
    def batch_size(self) -> int | None:
        return self.loader.batch_size

    @property
    def partial_batch_size(self) -> int | None:
        return self.loader._schedule().short_batch or None

    @property
    def has_partial_batch(self) -> bool:
        return self.partial_batch_size is not None

    def _columns(self, peek_steps: int = 1) -> Iterator[dict[str, Any]]:
        # To build a model, Keras takes as many batches as it runs in one execution, and drops them.
        for values in self.loader._iterate(ONLY_A_PEEK if _is_building_model() else peek_steps):
            columns = dict(zip(self._names, values, strict=True))
            if self._masks:
                columns[_WEIGHT] = columns[VALID] * (1.0 if self._weight is None else columns[self._weight])
            yield columns

    def _batches(self) -> Iterator[Any]:
        for columns in self._columns():
            for name, value in columns.items():
                if isinstance(value, list | Ragged):
                    fix = "Use batch(pad=...)" if isinstance(value, Ragged) else "Decode it, or turn it into numbers"
                    raise TypeError(f"Keras on {keras.backend.backend()} cannot take the column {name!r}. {fix}.")
            yield arrange(self._structure, columns)

    def get_torch_dataloader(self) -> Iterator[Any]:
        return self._batches()

    def get_numpy_iterator(self) -> Iterator[Any]:
        return (keras.tree.map_structure(keras.ops.convert_to_numpy, batch) for batch in self._batches())

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator[Any]:
        if super_batch is None:
            return self._batches()
        return data_adapter_utils.super_batch_iterator(self._batches(), super_batch, stack_fn=keras.ops.stack)

    def get_tf_dataset(self) -> Any:
        from headrace._frameworks.tensorflow import dataset_from, signature_of

        signature = signature_of(self.loader)
        if self._masks:
            signature[_WEIGHT] = type(signature[VALID])(signature[VALID].shape, "float32")
        # No cardinality is asserted, as a resumed epoch is shorter. Keras takes the length from `num_batches`.
        dataset = dataset_from(lambda: self._columns(_TENSORFLOW_PEEK), signature, self._structure)
        return dataset.prefetch(_TENSORFLOW_PREFETCH)


def _loader_for_backend(dataset: "Dataset", names: list[str], options: Mapping[str, Any]) -> Any:
    backend = keras.backend.backend()
    if backend == "torch":
        return dataset.to_torch(names, **{"device": keras.ops.zeros(()).device, **options})
    if backend == "jax" and keras.distribution.distribution() is None:  # A distribution places batches itself.
        return dataset.to_jax(names, **options)
    return dataset.to_numpy(names, **options)


def _is_building_model() -> bool:
    """No hook tells this peek from the start of an epoch, and it may take any number of batches."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_symbolic_build":
        frame = frame.f_back
    return frame is not None
