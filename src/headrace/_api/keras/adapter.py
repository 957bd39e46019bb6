"""A dataset as something that `fit`, `evaluate` and `predict` take, on any of Keras's backends.

It is a `DataAdapter`. Keras does not export that class, but it is the only input with a known length that is
read in order, with no conversion and no warning about shuffling.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from headrace._api.keras.calls import Call, current_call, is_called_by_keras
from headrace._api.looking import item_structure
from headrace._core.extras import needing_extra
from headrace._core.ragged import Ragged
from headrace._core.structure import Structure, arrange, names_in
from headrace._engine.options import asks_for_masks
from headrace._engine.position import ONLY_A_PEEK, Run
from headrace._engine.producer import VALID
from headrace._storage.paths import PathLike

with needing_extra("keras", "to_keras()", "Keras also needs the backend that KERAS_BACKEND names."):
    import keras
    from keras.src.trainers.data_adapters import data_adapter, data_adapter_utils

from headrace._api.keras import masks as keras_masks

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset
    from headrace._api.keras.callback import SavePosition

_WEIGHT = "sample weight with the mask and the class's weight"
_TENSORFLOW_PREFETCH = 2
# How many batches TensorFlow may take for one that the trainer looks at.
_TENSORFLOW_PEEK = 8


class KerasData(data_adapter.DataAdapter):  # type: ignore[misc]
    """Batches that Keras takes in `fit`, `evaluate`, `predict` and `validation_data`. `Dataset.to_keras` makes it.

    Its `len` is the number of steps in an epoch. The members other than `loader` and `callback` are for Keras.

    Attributes:
        loader: The `Loader` behind it, for `load_state_dict` and `report`. Keras takes batches before it trains on
            them, so that loader's `state_dict` runs ahead of the model. Save the position with `callback` instead.

    Example:
        >>> points = hr.from_arrays({"x": np.ones((8, 3), np.float32), "y": np.ones((8, 1), np.float32)})
        >>> data = points.batch(4).to_keras("x", "y")
        >>> len(data), data.loader.batch_size
        (2, 4)
    """

    def __init__(self, dataset: "Dataset", x: Any, y: Any, sample_weight: Any, options: dict[str, Any]) -> None:
        if dataset._batching is None:
            raise ValueError("Keras needs batches. Call batch(size) before to_keras().")
        self._structure = _structure_of(dataset, x, y, sample_weight)
        names = list(dict.fromkeys(names_in(self._structure)))
        if self._structure[0] is None:
            raise TypeError(f"to_keras needs the column to use as x; the columns are {list(dataset.schema)}.")

        self._masks = asks_for_masks(options)
        self._weight = self._structure[2] if len(self._structure) > 2 else None
        if self._masks and (len(self._structure) < 2 or not isinstance(self._weight, str | None)):
            raise ValueError("Masked samples may get a weight of 0, which needs y and at most one sample_weight.")
        if self._masks and VALID not in names:
            names.append(VALID)
        self._names = names
        self._build_may_follow = False
        """Whether Keras has begun a call, and has neither taken a batch nor reset its iterator since."""
        self.loader = _loader_for_backend(dataset, self._names, options)

    def callback(self, path: PathLike | None = None, save_freq: int | str = "epoch") -> "SavePosition":
        """Returns a Keras callback that follows the position of the steps that the model has trained on.

        The callback's `state_dict()` gives that position, which `loader.load_state_dict` takes. The state's `"epoch"`
        is the `initial_epoch` to go on with. The callback also passes the `initial_epoch` of `fit` on to the loader.

        Args:
            path: A file in which the position is saved as JSON. By default it is not saved.
            save_freq: `"epoch"` saves after each epoch, and a number after that many steps, as for `ModelCheckpoint`.

        Example:
            >>> import json, keras, pathlib
            >>> model = keras.Sequential([keras.layers.Dense(1)])
            >>> model.compile("sgd", "mse")
            >>> points = hr.from_arrays({"x": np.ones((8, 3), np.float32), "y": np.ones((8, 1), np.float32)})
            >>> data = points.shuffle().batch(4).to_keras("x", "y")
            >>> history = model.fit(data, epochs=2, verbose=0, callbacks=[data.callback("position.json")])
            >>> state = json.loads(pathlib.Path("position.json").read_text())
            >>> data.loader.load_state_dict(state)
            >>> model.fit(data, initial_epoch=state["epoch"], epochs=3, verbose=0).epoch
            [2]
        """
        from headrace._api.keras.callback import SavePosition

        return SavePosition(self.loader, path, save_freq)

    def __len__(self) -> int:
        return len(self.loader)

    def __repr__(self) -> str:
        return f"<data for Keras from {self.loader!r}>"

    def __bool__(self) -> bool:
        return True

    @property
    def num_batches(self) -> int | None:
        """Keras reads this as a call begins, and again in the reset that follows the building of the model."""
        if is_called_by_keras():  # A user's callback may read this too, between two epochs.
            self._build_may_follow = True
        return self.loader._steps()

    def on_epoch_end(self) -> None:
        """Keras also ends each reset with this."""
        self._build_may_follow = False

    def _begins_build(self, call: Call) -> bool:
        """Whether the iteration that begins now is the one whose batches Keras builds the model from, and drops."""
        is_first_of_call = self._build_may_follow and call.model is not None
        self._build_may_follow = False
        if not is_first_of_call:
            return False
        backend = keras.backend.backend()
        if call.method == "predict":
            # A model that counts as built may still hold a layer that it has never called.
            return backend == "jax" and not all(layer.built for layer in call.model._flatten_layers())
        # These reset before their first step, whether they have built anything or not.
        return backend in ("jax", "tensorflow", "torch")

    @property
    def batch_size(self) -> int | None:
        return self.loader.batch_size

    @property
    def partial_batch_size(self) -> int | None:
        return self.loader._next_schedule().short_batch or None

    @property
    def has_partial_batch(self) -> bool:
        return self.partial_batch_size is not None

    def _checked_call(self) -> Call:
        call = current_call(self)
        if call.class_weight is not None:
            if len(self._structure) < 2 or not isinstance(self._structure[1], str):
                raise ValueError("class_weight needs one column as y. For several outputs, use columns of weights.")
            if self._weight is not None:
                raise ValueError("Pass class_weight to fit() or sample_weight to to_keras(), not both.")
        if keras_masks.needs_whole_batches():
            self.loader._next_schedule().require_even_last_step(1)
            if self._masks:
                keras_masks.require_weighted_metrics(call)
        return call

    def _makes_weights(self, call: Call) -> bool:
        return self._masks or call.class_weight is not None

    def _structure_for(self, call: Call) -> Structure:
        return (*self._structure[:2], _WEIGHT) if self._makes_weights(call) else self._structure

    def _steps(self, call: Call, peek_steps: int, keeps_rows: bool) -> Iterator[tuple[Run, dict[str, Any]]]:
        for values in self.loader._iterate(peek_steps):
            run = self.loader._position.latest
            columns = dict(zip(self._names, values, strict=True))
            if self._makes_weights(call):
                columns[_WEIGHT] = self._weights(columns, call)
            if self._masks and keeps_rows:
                # Keras divides the loss by all rows, so the valid ones must weigh that much more.
                share = keras_masks.share_of_real_rows(run)
                if self.loader._options.on_error == "mask":
                    share *= keras_masks.share_of_undamaged_rows(run, columns[VALID])
                columns[_WEIGHT] = columns[_WEIGHT] / share
            yield run, columns

    def _weights(self, columns: dict[str, Any], call: Call) -> Any:
        if call.class_weight is not None:
            weights = _class_weights(columns[self._structure[1]], call.class_weight)
            return weights * keras.ops.convert_to_numpy(columns[VALID]) if self._masks else weights
        if self._weight is None:
            return columns[VALID] * 1.0
        weights = columns[self._weight]
        further_axes = [1] * (weights.ndim - 1)
        return columns[VALID].reshape(-1, *further_axes) * weights

    def _columns(self, call: Call, peek_steps: int = 1) -> Iterator[dict[str, Any]]:
        is_building = self._begins_build(call)
        keeps_rows = is_building or keras_masks.needs_whole_batches()
        steps = self._steps(call, ONLY_A_PEEK if is_building else peek_steps, keeps_rows)
        if keeps_rows or not self._may_have_masked_rows():
            yield from (columns for _, columns in steps)
        else:
            yield from keras_masks.without_masked_rows(steps, call, self.loader._options.on_error == "mask")

    @property
    def _is_shared(self) -> bool:
        return self.loader._schedule().world_size > 1

    def _may_have_masked_rows(self) -> bool:
        return self._masks or self._is_shared

    def _batches(self) -> Iterator[Any]:
        """The call is looked up at once, as Keras may take the batches from elsewhere."""
        call = self._checked_call()
        structure = self._structure_for(call)
        batches = (arrange(structure, _dense(columns)) for columns in self._columns(call))
        return (keras_masks.with_weight_if_empty(batch) for batch in batches) if self._is_shared else batches

    def get_torch_dataloader(self) -> Iterator[Any]:
        return self._batches()

    def get_numpy_iterator(self) -> Iterator[Any]:
        return (keras.tree.map_structure(keras.ops.convert_to_numpy, batch) for batch in self._batches())

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator[Any]:
        if super_batch is None:
            return self._batches()
        return data_adapter_utils.super_batch_iterator(self._batches(), super_batch, stack_fn=keras.ops.stack)

    def get_tf_dataset(self) -> Any:
        from headrace._api import tensorflow as tf_data

        call = self._checked_call()
        strategy = tf_data.multi_worker_strategy_of(call.model)
        replicas = len(strategy.extended.worker_devices) if strategy else 1
        signature = tf_data.signature_of(self.loader, rows_vary=self._may_have_masked_rows() or replicas > 1)
        if self._makes_weights(call):
            like = signature[self._weight or self._names[0]]
            signature[_WEIGHT] = tf_data.weights_spec(like.shape if self._weight else like.shape[:1])

        def pieces() -> Iterator[dict[str, Any]]:
            for columns in self._columns(call, _TENSORFLOW_PEEK):
                yield from keras_masks.split_evenly(columns, replicas)

        # No cardinality is asserted, as a resumed epoch is shorter. Keras takes the length from `num_batches`.
        dataset = tf_data.dataset_from(pieces, signature, self._structure_for(call)).prefetch(_TENSORFLOW_PREFETCH)
        if strategy:
            # Given a plain dataset, the strategy would cut each batch up for all workers, though it is this one's.
            return strategy.distribute_datasets_from_function(lambda _: dataset)
        return dataset


def _structure_of(dataset: "Dataset", x: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    if x is not None:
        return (x,)
    of_items = item_structure(dataset)
    return of_items if isinstance(of_items, tuple) else (of_items,)


def _class_weights(labels: Any, class_weight: Any) -> Any:
    if labels.ndim > 2:
        raise ValueError("class_weight needs one label for each sample. Pass a column of weights as sample_weight.")
    # Older releases of Keras take only NumPy's arrays here.
    return data_adapter_utils.class_weight_to_sample_weights(keras.ops.convert_to_numpy(labels), class_weight)


def _dense(columns: dict[str, Any]) -> dict[str, Any]:
    for name, value in columns.items():
        if isinstance(value, list | Ragged):
            fix = "Use batch(pad=...)" if isinstance(value, Ragged) else "Decode it, or turn it into numbers"
            raise TypeError(f"Keras on {keras.backend.backend()} cannot take the column {name!r}. {fix}.")
    return columns


def _loader_for_backend(dataset: "Dataset", names: list[str], options: Mapping[str, Any]) -> Any:
    backend = keras.backend.backend()
    if backend == "torch":
        return dataset.to_torch(names, **{"device": keras.ops.zeros(()).device, **options})
    if backend == "jax" and keras.distribution.distribution() is None:  # A distribution places batches itself.
        return dataset.to_jax(names, **options)
    return dataset.to_numpy(names, **options)
