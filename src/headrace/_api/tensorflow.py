"""A loader as a tf.data.Dataset."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._api.loader import Loader
from headrace._core.errors import require_columns
from headrace._core.ragged import Ragged
from headrace._core.schema import Feature, is_numeric, is_ragged
from headrace._core.structure import Structure, arrange, names_in
from headrace._engine.inline import first_results
from headrace._engine.options import DeliveryOptions, asks_for_masks
from headrace._engine.producer import VALID
from headrace._frameworks import missing
from headrace._plan.batching import Batching
from headrace._plan.plan import Plan
from headrace._sources.stream import Stream

try:
    import tensorflow as tf
except ImportError as error:
    raise missing("to_tensorflow()", "TensorFlow", "tensorflow") from error

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset


def to_tensorflow(dataset: "Dataset", columns: Structure, options: DeliveryOptions) -> Any:
    structure = columns or dataset._item_structure()
    if structure is None:
        structure = {name: name for name in dataset.schema}
        if asks_for_masks(options):
            structure[VALID] = VALID
    loader = dataset.to_numpy(list(dict.fromkeys(names_in(structure))), **options)
    if loader._safeguards:  # TensorFlow would not ask for a batch, and so get no error.
        loader._safeguards.require_steps(loader._schedule())
    signature = signature_of(loader)
    has_fixed_rows = not _rows_may_vary(loader)

    def batches() -> Iterable[Mapping[str, Any]]:
        if has_fixed_rows and _rows_may_vary(loader):
            raise ValueError(
                "This epoch ends with a short batch, as its state was saved with another batch size or number of "
                'ranks, but the signature has full batches only. Pass remainder="short" to to_tensorflow().'
            )
        return (dict(zip(signature, values, strict=True)) for values in loader)

    pipeline = dataset_from(batches, signature, structure)
    steps = loader._steps()
    # An iterable's own length may be an estimate.
    knows_steps = not loader._plan.stream or loader._options.steps_per_epoch
    if knows_steps and steps is None:
        pipeline = pipeline.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    elif knows_steps and steps is not None and not _is_among_workers():
        pipeline = pipeline.apply(tf.data.experimental.assert_cardinality(steps))
        pipeline = _ending_with_epoch(pipeline, loader, steps)
    pipeline.loader = loader
    return pipeline


def _is_among_workers() -> bool:
    """Whether a `MultiWorkerMirroredStrategy` has joined this process to a cluster, which renames its devices.

    The strategy spreads each batch of a dataset over as many steps as there are workers. Keras would still stop after
    as many steps as the dataset has batches, and drop the rest, so there a dataset must not tell its cardinality.
    """
    return tf.DeviceSpec.from_string(tf.config.list_logical_devices("CPU")[0].name).job in ("chief", "worker")


def multi_worker_strategy_of(model: Any) -> Any:
    """That of a Keras model, or None."""
    strategy = getattr(model, "distribute_strategy", None)
    return strategy if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy) else None


def _ending_with_epoch(pipeline: Any, loader: Loader, steps: int) -> Any:
    """Lets a resumed pass end early, which `assert_cardinality` takes for an error, and keeps the cardinality.

    Without one, Keras would cut all later epochs to the length of the first. So the pipeline is zipped with a counter
    of the pass's steps, whose own cardinality comes from a declared shape, which TensorFlow does not check.
    """

    def steps_left() -> Any:
        return np.int64(loader._steps(loader._next_start()) or 0)

    def count(_: Any) -> Any:
        left = tf.reshape(tf.numpy_function(steps_left, [], tf.int64), [1])
        ticks = tf.zeros(left, tf.bool)
        ticks.set_shape([steps])
        return ticks

    counter = tf.data.Dataset.from_tensors(0).map(count).unbatch()
    # TensorFlow would make a `map` parallel, which reads ahead and so turns a peek into an epoch.
    return tf.data.Dataset.zip(counter, pipeline).scan(0, lambda state, pair: (state, pair[1]))


def _rows_may_vary(loader: Loader) -> bool:
    batching = loader._plan.batching
    if loader._plan.stream or (batching and (batching.calls_functions or batching.is_nested)):
        return True
    # It goes by the whole step, so that all ranks have one signature.
    is_short = loader._schedule().short_step or loader._next_schedule().short_step
    return bool(is_short) or loader._options.remainder == "short"


def weights_spec(shape: Any) -> Any:
    return tf.TensorSpec(shape, tf.float32)


def signature_of(loader: Loader, rows_vary: bool = False) -> dict[str, Any]:
    """For each of the loader's columns."""
    schema = {VALID: Feature("bool"), **loader._dataset.schema}
    require_columns(loader._options.names, schema)
    batching = loader._plan.batching
    rows = None if rows_vary or _rows_may_vary(loader) else loader.batch_size
    signature = {name: _spec(name, schema[name], batching, rows) for name in loader._options.names}
    stream = loader._plan.stream
    if stream and stream.batched:
        return _as_the_stream_gives(signature, loader._dataset._plan, stream)
    return signature


def _as_the_stream_gives(signature: dict[str, Any], plan: Plan, stream: Stream) -> dict[str, Any]:
    """Dense batches stay dense though their widths vary, or may vary by their pipeline's own signature."""
    is_untouched = not plan.root.inputs and not (plan.batching and plan.batching.calls_functions)
    declared = stream.declared_shapes() if is_untouched else {}
    for name, column in first_results(plan, stream)[0].items():
        if name in signature and isinstance(column, np.ndarray):
            shape = declared.get(name) or signature[name].shape.as_list()
            signature[name] = tf.TensorSpec([None, *shape[1:]], signature[name].dtype)
    return signature


def _spec(name: str, feature: Feature, batching: Batching | None, rows: int | None) -> Any:
    if feature.shape is None or not (is_numeric(feature) or feature.dtype in ("bytes", "str")):
        raise TypeError(
            f"TensorFlow needs a dtype and a rank for the column {name!r}, which is {feature}. Leave it out with "
            f"columns=, or declare it with map(fn, features=...)."
        )
    dtype = tf.as_dtype(feature.dtype) if is_numeric(feature) else tf.string
    shape = feature.shape
    ragged_rank = _ragged_axes(name, feature, batching)
    if batching:
        shape = (rows, *shape)
    else:
        ragged_rank -= 1  # A single sample's first axis is not ragged, whatever its length.
    if ragged_rank > 0:
        return tf.RaggedTensorSpec(shape, dtype, ragged_rank)
    return tf.TensorSpec(shape, dtype)


def _ragged_axes(name: str, feature: Feature, batching: Batching | None) -> int:
    """How many axes of a column's samples vary in length within a batch."""
    if batching and is_numeric(feature):
        pad = batching.pad.get(name) if isinstance(batching.pad, Mapping) else batching.pad
        if pad is not None:
            return 0
    if feature.shape == (None, None):
        return 2
    return 1 if is_ragged(feature) else 0


def dataset_from(
    batches: Callable[[], Iterable[Mapping[str, Any]]], signature: Mapping[str, Any], structure: Structure
) -> Any:
    def generate() -> Iterable[Any]:
        for batch in batches():
            yield arrange(structure, {name: _converted(batch[name], spec) for name, spec in signature.items()})

    dataset = tf.data.Dataset.from_generator(generate, output_signature=arrange(structure, signature))
    options = tf.data.Options()
    # The loader reads ahead already, and to it a peek with more read-ahead would look like the start of an epoch.
    options.experimental_optimization.inject_prefetch = False
    # `rank` has chosen this process's share already, and a strategy would keep only a part of that.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)


def _converted(value: Any, spec: Any) -> Any:
    if not isinstance(spec, tf.RaggedTensorSpec):
        return np.array(value, object) if isinstance(value, list) else value
    if isinstance(value, Ragged):
        inner = _converted(value.values, spec) if isinstance(value.values, Ragged) else value.values
        return tf.RaggedTensor.from_row_splits(inner, value.offsets, validate=False)
    if isinstance(value, list):
        return tf.ragged.constant(value, spec.dtype, spec.ragged_rank)
    return tf.RaggedTensor.from_tensor(value, ragged_rank=spec.ragged_rank)  # Rows that happen to agree.
