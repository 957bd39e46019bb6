"""A loader as a tf.data.Dataset."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._api.loader import Loader
from headrace._api.looking import item_structure
from headrace._core.errors import require_columns
from headrace._core.extras import needing_extra
from headrace._core.ragged import Ragged
from headrace._core.schema import UNKNOWN, Feature, is_numeric, is_ragged
from headrace._core.structure import Structure, arrange, names_in
from headrace._engine.inline import batch_at, first_results
from headrace._engine.options import asks_for_masks
from headrace._engine.producer import VALID
from headrace._frameworks.label_integers import FOR_TENSORFLOW, holds_labels, with_wide_labels
from headrace._plan.batching import Batching
from headrace._plan.plan import Plan
from headrace._plan.view_columns import stacks_of_views
from headrace._sources.stream import Stream

with needing_extra("tensorflow", "to_tensorflow()"):
    import tensorflow as tf

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset


def to_tensorflow(dataset: "Dataset", columns: Structure, options: Mapping[str, Any]) -> Any:
    structure = columns or item_structure(dataset)
    if structure is None:
        structure = {name: name for name in dataset.schema}
        if asks_for_masks(options):
            structure[VALID] = VALID
    loader = dataset.to_numpy(list(dict.fromkeys(names_in(structure))), **options)
    if loader._safeguards:  # TensorFlow would not ask for a batch, and so get no error.
        loader._safeguards.require_steps(loader._schedule())
    batch_axes = 1 if loader._plan.batching else 0
    stored = signature_of(loader)
    signature = {name: _wide_if_labels(name, spec, batch_axes) for name, spec in stored.items()}
    unchanged = {name for name in stored if signature[name] is stored[name]}
    has_fixed_rows = not _rows_may_vary(loader)

    def batches() -> Iterable[Mapping[str, Any]]:
        if has_fixed_rows and _rows_may_vary(loader):
            raise ValueError(
                "This epoch ends with a short batch, as its state was saved with another batch size or number of "
                'ranks, but the signature has full batches only. Pass remainder="short" to to_tensorflow().'
            )
        named = (dict(zip(signature, values, strict=True)) for values in loader)
        return (with_wide_labels(batch, batch_axes, unchanged, FOR_TENSORFLOW) for batch in named)

    pipeline = dataset_from(batches, signature, structure)
    steps = loader._steps()
    # An iterable's own length may be an estimate.
    knows_steps = not loader._plan.stream or loader._options.steps_per_epoch
    if knows_steps and steps is None:
        pipeline = pipeline.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    elif knows_steps and steps is not None and not _is_among_workers():
        pipeline = _ending_with_epoch(pipeline, loader, steps)
    pipeline.loader = loader
    return pipeline


def _wide_if_labels(name: str, spec: Any, batch_axes: int) -> Any:
    dtype = np.dtype(spec.dtype.as_numpy_dtype)
    if dtype not in FOR_TENSORFLOW or not holds_labels(name, dtype, len(spec.shape) - batch_axes):
        return spec
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(spec.shape, FOR_TENSORFLOW[dtype], spec.ragged_rank)
    return tf.TensorSpec(spec.shape, FOR_TENSORFLOW[dtype])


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
    """Lets a resumed pass have other steps, which `assert_cardinality` takes for an error, and keeps the cardinality.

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

    # A zip has the smaller cardinality of its inputs. The counter ends it before the pipeline does.
    pipeline = pipeline.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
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
    single_numbers = _specs_of_single_numbers(loader._dataset._plan, [schema[name] for name in loader._options.names])
    stacks = stacks_of_views(loader._dataset._node)
    signature = {}
    for name in loader._options.names:
        if name in single_numbers:
            signature[name] = single_numbers[name]
        else:
            signature[name] = _spec(name, schema[name], batching, rows, stacks.get(name))
    stream = loader._plan.stream
    if stream and stream.batched:
        return _as_the_stream_gives(signature, loader._dataset._plan, stream)
    return signature


def _specs_of_single_numbers(plan: Plan, features: list[Feature]) -> dict[str, Any]:
    """A function may give one number for a whole batch, such as `max_seqlen`. It has no rows, and so no feature."""
    if not (plan.batching and plan.batching.calls_functions and UNKNOWN in features):
        return {}
    batch = first_results(plan, plan.stream)[0] if plan.stream else batch_at(plan, 0)
    numbers = {name: value for name, value in batch.items() if isinstance(value, int | float | np.number)}
    return {name: tf.TensorSpec((), np.asarray(value).dtype) for name, value in numbers.items()}


def _as_the_stream_gives(signature: dict[str, Any], plan: Plan, stream: Stream) -> dict[str, Any]:
    """Dense batches stay dense though their widths vary, or may vary by their pipeline's own signature."""
    is_untouched = not plan.root.inputs and not (plan.batching and plan.batching.calls_functions)
    declared = stream.declared_shapes() if is_untouched else {}
    for name, column in first_results(plan, stream)[0].items():
        if name in signature and isinstance(column, np.ndarray):
            shape = declared.get(name) or signature[name].shape.as_list()
            signature[name] = tf.TensorSpec([None, *shape[1:]], signature[name].dtype)
    return signature


def _spec(name: str, feature: Feature, batching: Batching | None, rows: int | None, view: Feature | None) -> Any:
    """`view` is the feature of one view, if the column is a stack of them."""
    if feature.shape is None or not (is_numeric(feature) or feature.dtype in ("bytes", "str")):
        raise TypeError(
            f"TensorFlow needs a dtype and a rank for the column {name!r}, which is {feature}. Leave it out with "
            f"columns=, or declare it with map(fn, features=...)."
        )
    dtype = tf.as_dtype(feature.dtype) if is_numeric(feature) else tf.string
    shape = feature.shape
    ragged_rank = _ragged_axes(name, feature, batching, view)
    if batching:
        shape = (rows, *shape)
    else:
        ragged_rank -= 1  # A single sample's first axis is not ragged, whatever its length.
    if ragged_rank > 0:
        return tf.RaggedTensorSpec(shape, dtype, ragged_rank)
    return tf.TensorSpec(shape, dtype)


def _ragged_axes(name: str, feature: Feature, batching: Batching | None, view: Feature | None) -> int:
    """How many axes of a column's samples vary in length within a batch."""
    if batching and is_numeric(feature):
        pad = batching.pad.get(name) if isinstance(batching.pad, Mapping) else batching.pad
        if pad is not None:
            return 0
    if feature.shape == (None, None) or (view is not None and is_ragged(view)):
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
    if isinstance(value, list) and value and isinstance(value[0], Ragged):  # As the boxes of views are.
        views = tf.concat([_converted(each, spec) for each in value], 0)
        return tf.RaggedTensor.from_row_lengths(views, np.array(list(map(len, value)), np.int64), validate=False)
    if isinstance(value, list):
        return tf.ragged.constant(value, spec.dtype, spec.ragged_rank)
    return tf.RaggedTensor.from_tensor(value, ragged_rank=spec.ragged_rank)  # Rows that happen to agree.
