"""`Dataset`: the chain that users build."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

from headrace._api import scanned_operators
from headrace._api.arguments import checked_function, column_names
from headrace._api.box_checks import require_boxes_that_survive_padding
from headrace._api.loader import Loader
from headrace._api.plain_iteration import iterate_plainly
from headrace._api.transforming import transformed, with_named_axes
from headrace._core.errors import optional_whole_number, whole_number
from headrace._core.schema import Feature, as_schema
from headrace._core.structure import Structure, names_in
from headrace._engine.inline import batch_at, first_items, observed_schema
from headrace._engine.options import DeliveryOptions, Options
from headrace._engine.target import NumpyTarget
from headrace._ops.op import works_on_batches
from headrace._ops.roles import Boxes, Image, Mask, declared_roles
from headrace._ops.wrapping import as_op
from headrace._order.order import Order, require_finite
from headrace._order.protocol import EpisodeLimits, EpisodeProtocol
from headrace._order.repeat import Repeat
from headrace._order.selection import Shard, Skip, Subset, Take, checked_indices
from headrace._order.shuffle import Shuffle
from headrace._order.split import part_sizes
from headrace._plan.batching import Batching, as_batch_function, checked_pad, with_ops_on_batches
from headrace._plan.bucketing import Bucketing
from headrace._plan.cache_keys import cached
from headrace._plan.cuts import require_separate_cut
from headrace._plan.devices import Decode, device_work
from headrace._plan.explain import explain
from headrace._plan.labels import renumbered
from headrace._plan.leaks import random_parts, require_separate_rest, require_separate_subset, separate_parts
from headrace._plan.nodes import Apply, Node
from headrace._plan.packing import Packing
from headrace._plan.plan import Plan
from headrace._plan.reordering import reordered, shuffled
from headrace._plan.stages import Map, MapRows, Rename, Select, Stage
from headrace._plan.streamed import stream_of
from headrace._storage.paths import PathLike


class Dataset:
    """An immutable description of samples. Each method returns a new dataset, and only a few scan data.

    Make one with a source such as `hr.read_tfrecord`, and iterate it with `to_numpy` or `to_torch`.
    """

    _stored_name = "Dataset"

    def __init__(self, node: Node, batching: Batching | None = None) -> None:
        self._node, self._batching = node, batching

    # Order

    def shuffle(self, window: int | None = None, seed: int | None = None, reshuffle: bool = True) -> "Dataset":
        """Permutes all samples, anew each epoch. There is no buffer to fill.

        Args:
            window: Keeps reads local, by mixing only about this many samples at a time.
            seed: Replaces the loader's seed.
            reshuffle: If False, every epoch has the same order.
        """
        stream = stream_of(self._node)
        if stream and not (stream.shards or stream.depth):
            self._require_index("shuffle()")
        self._require_samples("shuffle", "or the same samples would always share a batch")
        window = optional_whole_number("window", window, 1)
        seed = optional_whole_number("seed", seed)
        return Dataset(shuffled(self._node, Shuffle(window, seed, bool(reshuffle))))

    def repeat(self, count: int | None = None) -> "Dataset":
        """Goes through the samples `count` times in each epoch, or without end. Each round shuffles anew."""
        count = optional_whole_number("count", count)
        if stream_of(self._node):
            return self._reordered(Repeat(count))
        whole = self._whole_batches()
        if whole._batching and (whole._node.length or 0) % whole._batching.size:
            self._require_samples("repeat", "so that no short batch falls in the middle, or pass drop_last=True")
        return whole._reordered(Repeat(count))

    def take(self, count: int) -> "Dataset":
        """Keeps the first `count` samples. After `batch` it counts batches, of all ranks together."""
        part = self._reordered(Take(whole_number("count", count) * self._samples_per_item))
        require_separate_cut(part._node)
        return part

    def skip(self, count: int, *, allow_overlap: bool = False) -> "Dataset":
        """Leaves out the first `count` samples, or batches after `batch`. `allow_overlap` is as for `subset`."""
        samples = whole_number("count", count) * self._samples_per_item
        part = self._reordered(Skip(samples))
        if not allow_overlap:
            require_separate_rest(self._node, samples)
            require_separate_cut(part._node)
        return part

    def shard(self, index: int, count: int) -> "Dataset":
        """Keeps one of `count` consecutive stretches, so that machines download disjoint blocks.

        All are equally long: the last wraps around, and repeats up to `count - 1` samples of the first. A loader
        leaves those out of its last batch. Shuffles and mixtures before it ignore the loader's seed, so that all
        machines cut the same order.
        """
        self._require_indexed_samples("shard")
        if whole_number("index", index) >= whole_number("count", count, 1):
            raise ValueError(f"index must be below count={count}; got {index}.")
        return self._reordered(Shard(int(index), int(count)))

    def subset(self, indices: Iterable[int], *, allow_overlap: bool = False) -> "Dataset":
        """Keeps the samples at these indices, in this order, or those where a mask is true.

        It is refused where they would share data with the samples that are left out, unless `allow_overlap` is set.
        """
        self._require_indexed_samples("subset")
        kept = checked_indices(indices, self._node.length)
        if not allow_overlap:
            require_separate_subset(self._node, kept)
        return self._reordered(Subset(kept))

    def split(self, *fractions: float, seed: int = 0, allow_overlap: bool = False) -> tuple["Dataset", ...]:
        """Divides the samples at random into disjoint parts, which depend on this seed alone.

        Overlapping windows of tokens are cut into stretches instead, with gaps between them. With `allow_overlap`,
        it divides positions at random, whatever data they share.
        """
        self._require_indexed_samples("split")
        sizes = part_sizes(fractions, require_finite(self._node.length, "split()"))
        parts_of = random_parts if allow_overlap else separate_parts
        return tuple(map(Dataset, parts_of(self._node, sizes, whole_number("seed", seed))))

    def resample(self, weights: Any = "balanced", count: int | None = None, *, by: str = "label") -> "Dataset":
        """Draws `count` samples with replacement, by default as many as there are. It shuffles too, anew each epoch.

        Args:
            weights: `"balanced"` gives each class the same share. A mapping gives each label, or name of a class,
                its share. An array gives each sample its weight.
            by: The column with the classes, which is scanned now.
        """
        self._require_indexed_samples("resample")
        return Dataset(scanned_operators.resampled(self._node, weights, optional_whole_number("count", count), by))

    # Content

    def transform(
        self,
        columns: str | Sequence[str] | Mapping[str, Image | Mask | Boxes],
        *ops: Any,
        concurrent: bool = False,
        alone: bool = False,
    ) -> "Dataset":
        """Applies ops from `headrace.transforms`, or functions, in turn. Several columns share each draw.

        A mapping gives each column a role: `hr.Image()`, `hr.Mask()` or `hr.Boxes()`. The roles stay with the
        columns: a later op that moves one of the images moves the other columns too, unless `alone` is set.
        Functions of yours take turns, unless `concurrent` says that several threads may run them at once.
        """
        listed, roles = declared_roles(columns) if isinstance(columns, Mapping) else (columns, None)
        names = column_names("transform", [listed])
        if not ops:
            raise TypeError("transform takes a column and then at least one op, as in transform('image', op).")
        ops = tuple(map(as_op, ops))
        if any(map(works_on_batches, ops)):
            ops = tuple(as_op(op, bool(concurrent)) for op in ops)
            return Dataset(self._node, with_ops_on_batches(self._batching, names, roles, ops, self._node))
        if self._batching and not self._batching.only_stacks:
            self._require_samples("transform", "since it works on single samples")
        declared = dict(columns) if isinstance(columns, Mapping) else None
        return self._with_chain(transformed(self, names, declared, ops, alone=bool(alone), concurrent=bool(concurrent)))

    def map(
        self, fn: Callable[..., Any], *, features: Mapping[str, Feature] | None = None, concurrent: bool = False
    ) -> "Dataset":
        """Replaces each sample by `fn(sample)`, a dict. If `fn` has a parameter `rng`, it gets a keyed generator.

        `features` declares the result, so that a column of varying length is a `Ragged` in every batch.
        Calls take turns, in the order of the samples, unless `concurrent` says that several threads may call at once.
        """
        self._require_samples("map", "or use map_batches for a function of whole batches")
        declared = None if features is None else as_schema(features, "features")
        return self._applied(Map(checked_function("map", fn), declared, concurrent=bool(concurrent)))

    def map_batches(self, fn: Callable[[dict[str, Any]], Mapping[str, Any]], *, concurrent: bool = False) -> "Dataset":
        """Replaces each batch by `fn(batch)`, a dict. Before `batch`, it must keep the number of rows.

        `concurrent` is as for `map`.
        """
        function = checked_function("map_batches", fn)
        if self._batching is None:
            return self._applied(MapRows(function, bool(concurrent)))
        return Dataset(self._node, self._batching.followed_by(function, bool(concurrent)))

    def filter(
        self,
        fn: Callable[[dict[str, Any]], Any],
        columns: str | Sequence[str] | None = None,
        *,
        concurrent: bool = False,
    ) -> "Dataset":
        """Keeps the samples for which `fn(sample)` is true.

        With `columns`, `fn` sees only those, and they are scanned now, so that the dataset stays indexed.
        `concurrent` is as for `map`.
        """
        self._require_samples("filter")
        names = None if columns is None else column_names("filter", [columns])
        return Dataset(scanned_operators.filtered(self._node, checked_function("filter", fn), names, bool(concurrent)))

    def select_columns(self, *columns: str | Sequence[str]) -> "Dataset":
        """Keeps these columns. The others are not read."""
        return self._relabelled(Select(column_names("select_columns", columns)))

    def rename_columns(self, mapping: Mapping[str, str] | None = None, **new_names: str) -> "Dataset":
        """Takes old names to new ones, as a mapping or as keywords."""
        return self._relabelled(Rename({**(mapping or {}), **new_names}))

    def with_axes(
        self, mapping: Mapping[str, str | Sequence[str]] | None = None, **axes: str | Sequence[str]
    ) -> "Dataset":
        """Names the axes of columns, as a mapping or as keywords: `with_axes(video="time height width channel")`.

        No value changes. Image ops then give all frames of a clip one draw, and refuse `"time channel"`.
        """
        if self._batching and not self._batching.only_stacks:
            self._require_samples("with_axes", "since it names the axes of single samples")
        return self._with_chain(with_named_axes(self._node, {**(mapping or {}), **axes}))

    def with_classes(self, classes: Sequence[str] | None) -> "Dataset":
        """Numbers the labels anew, by the place of each class's name in this list.

        Labels that have no names yet stay as they are, and get these. None forgets the names, and keeps the labels.
        """
        self._require_samples("with_classes")
        return Dataset(renumbered(self._node, classes))

    def cache(
        self,
        path: PathLike | None = None,
        max_bytes: float | None = None,
        version: str | int | None = None,
        *,
        check: bool = True,
    ) -> "Dataset":
        """Keeps each sample when it is first computed. Shuffles, before or after, stay new each epoch.

        Args:
            path: A folder on a local disk, which later runs and other ranks share. By default it is in memory.
            max_bytes: Samples past this are computed each time. By default, what the machine can spare.
            version: Needed on disk after a function of yours. Change it whenever that function changes.
            check: Computes a few samples again, and refuses code of yours that gives other values then.
        """
        self._require_indexed_samples("cache", "since it stores single samples")
        return Dataset(cached(self._node, path, max_bytes, version, bool(check)))

    # Grouping

    def batch(
        self,
        size: int,
        drop_last: bool = False,
        pad: float | Mapping[str, float] | None = None,
        collate: Callable[[list[dict[str, Any]]], Mapping[str, Any]] | None = None,
    ) -> "Dataset":
        """Groups `size` samples for each rank.

        Args:
            drop_last: Leaves out a last step that is not full.
            pad: Pads values of unequal shape with this number, or with one for each named column.
            collate: Makes the batch, a dict, from a list of samples.
        """
        if self._batching:
            raise ValueError("This dataset is already batched.")
        if collate is not None and pad is not None:
            raise ValueError("collate makes the whole batch, so pad would have no effect. Pass one of them.")
        size = whole_number("size", size, 1)
        pad = checked_pad(pad, self._node.schema)
        require_boxes_that_survive_padding(self, pad)
        collate = collate and checked_function("collate", collate)
        return Dataset(self._node, Batching(size, bool(drop_last), pad, collate))

    def episodes(
        self,
        count: int | None = None,
        ways: int | None = None,
        shots: int | tuple[int, int] | None = None,
        queries: int | None = None,
        by: str = "label",
        *,
        hierarchy: bool | None = None,
        seed: int | None = None,
        reshuffle: bool = True,
        **limits: Unpack[EpisodeLimits],
    ) -> "Dataset":
        """Few-shot episodes, with `support_<column>` and `query_<column>` for each column, and `class_ids`.

        Sizes that are None vary as in Meta-Dataset, within the `limits` that docs/episodes.md lists.

        Args:
            count: The episodes in an epoch. By default it is endless.
            shots: For each class, or `(least, most)`.
            by: The column with the classes, which is scanned now.
            hierarchy: Whether an episode keeps to related classes. By default it does, if a spec has a hierarchy
                and the ways vary.
            seed: Replaces the loader's seed.
            reshuffle: If False, every epoch has the same episodes.
        """
        self._require_indexed_samples("episodes")
        protocol = EpisodeProtocol.given(ways, shots, queries, limits)
        count = optional_whole_number("count", count)
        seed = optional_whole_number("seed", seed)
        return Dataset(scanned_operators.episodes(self._node, protocol, count, by, hierarchy, seed, bool(reshuffle)))

    def bucket(
        self,
        size: int | None = None,
        by: str | None = None,
        *,
        max_tokens: float | None = None,
        window: int | None = None,
        pad: float | Mapping[str, float] | None = 0,
        multiple_of: int = 1,
        drop_last: bool = False,
    ) -> "Dataset":
        """Like `batch`, with samples of similar length in each. It adds the column `sequence_lengths`.

        Args:
            by: A column of sequences, by default the first. Or one of lengths, which keeps the dataset indexed.
            max_tokens: Limits a batch's rows times its longest length.
            window: How many samples are sorted at a time. By default those of 64 batches.
            multiple_of: Pads to a multiple of this length, so that a compiler meets few shapes.
        """
        self._require_samples("bucket", "or in its place")
        pad = checked_pad(pad, self._node.schema)
        drop_last = bool(drop_last)
        require_boxes_that_survive_padding(self, pad)
        bucketing = Bucketing.of(size, by, max_tokens, window, pad, multiple_of, drop_last, self.schema)
        one_bucket_a_step = Batching(1, drop_last, pad, is_given=True, is_nested=True)
        return Dataset(scanned_operators.grouped(self, bucketing), one_bucket_a_step)

    def pack(
        self,
        length: int,
        columns: str | Sequence[str] | None = None,
        *,
        pad: float | Mapping[str, float] = 0,
        lengths: str | None = None,
        truncate: bool = False,
    ) -> "Dataset":
        """Puts whole sequences end to end in samples of this length, with `position_ids`, `segment_ids` and
        `sequence_lengths`.

        Args:
            columns: Those to pack, by default all sequences of numbers. The others get a value for each sequence.
            pad: The number that fills a pack up, or one for each named column.
            lengths: A column with each sequence's length. It is scanned now, and keeps the dataset indexed.
            truncate: Cuts off a sequence that is longer than a pack, instead of raising.
        """
        self._require_samples("pack")
        names = None if columns is None else column_names("pack", [columns])
        pad = checked_pad(pad, self._node.schema)
        packing = Packing.of(length, names, pad, lengths, bool(truncate), self.schema, self._node.features)
        return Dataset(scanned_operators.grouped(self, packing))

    # Looking

    @cached_property
    def _plan(self) -> Plan:
        return Plan(self._node, self._batching)

    @property
    def _length(self) -> int | None:
        stream = stream_of(self._node)
        samples = stream.length if stream else self._node.length
        return self._batching.steps(samples) if self._batching else samples

    def __len__(self) -> int:
        """The number of samples, or of batches on one rank."""
        if self._length is None:
            raise TypeError("This dataset is endless, or its iterable has no len(), or a filter or pack has no index.")
        return self._length

    def __bool__(self) -> bool:
        return self._length != 0

    def __getitem__(self, index: int) -> dict[str, Any]:
        """One sample or batch, as NumPy, with seed 0 in epoch 0."""
        self._require_index("Indexing")
        if not hasattr(index, "__index__"):
            raise TypeError(f"Index with a number, not {index!r}. See also subset, take and select_columns.")
        step = operator.index(index)
        if step < 0:
            step += self._length or 0
        if step < 0 or (self._length is not None and step >= self._length):
            raise IndexError(f"The index {index} is outside a dataset of length {self._length}.")
        return batch_at(self._plan, step)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """All samples or batches, as NumPy, with seed 0 in epoch 0, on every rank."""
        return iterate_plainly(self)

    @cached_property
    def schema(self) -> Mapping[str, Feature]:
        """Each column of one sample. After a function of yours, a few samples are computed to find out."""
        return observed_schema(self._plan)

    @property
    def classes(self) -> list[str] | None:
        """The name of each label, if the source has them."""
        return None if self._node.classes is None else list(self._node.classes)

    def explain(
        self, columns: str | Sequence[str] | None = None, *, device: Any = None, decode: Decode = "auto"
    ) -> str:
        """The plan that would deliver these columns, to this torch device, and what it guarantees."""
        is_cuda = isinstance(device, int) or str(device).startswith("cuda")
        plan = Plan(self._node, self._batching, Options(columns).names, device_work(is_cuda, decode))
        return explain(plan, decode)

    def preview(
        self,
        path: PathLike | None = None,
        *,
        count: int = 16,
        columns: str | Sequence[str] | None = None,
        seed: int = 0,
        epoch: int = 0,
    ) -> Any:
        """A contact sheet of the first samples with their masks, boxes and labels, as a Pillow image.

        It is also saved, if given a path.
        """
        from headrace._preview.sheet import preview

        return preview(self._plan, path, count, columns, seed, epoch)

    def __repr__(self) -> str:
        batch = f".{self._batching}" if self._batching and not self._batching.is_nested else ""
        return f"<headrace.Dataset {self._plan.description}{batch}>"

    # Delivery

    def to_numpy(self, columns: str | Sequence[str] | None = None, **options: Unpack[DeliveryOptions]) -> Loader:
        """A loader of NumPy batches: dicts, or tuples of `columns`. docs/loader.md lists the options."""
        return Loader(self, Options.given(columns, options), NumpyTarget())

    def to_torch(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        device: Any = None,
        on_device: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
        memory_format: Any = None,
        decode: Decode = "auto",
        gpu_scratch_bytes: float = 512e6,
        **options: Unpack[DeliveryOptions],
    ) -> Loader:
        """Like `to_numpy`, with torch tensors. On the CPU they use the batch's memory without a copy.

        Args:
            device: For CUDA, batches are written into pinned memory and copied ahead of the step.
            on_device: Takes each batch as a dict on that device and returns a dict, which `columns` picks from.
            memory_format: `torch.channels_last` lays out four-dimensional columns that way.
            decode: Where photos are decoded and augmented, which changes no pixel. By default a CUDA device does the
                share that the cores cannot deliver in time. `"cpu"` and `"gpu"` fix the choice.
            gpu_scratch_bytes: Bounds the device's memory for that work. Images that need more stay on the CPU.
        """
        from headrace._frameworks.torch import torch_target

        given = Options.given(columns, options)
        on_device = on_device and checked_function("on_device", on_device)
        target = torch_target(device, on_device, memory_format, decode, gpu_scratch_bytes, given.executor)
        return Loader(self, given, target)

    def to_jax(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        device: Any = None,
        sharding: Any = None,
        **options: Unpack[DeliveryOptions],
    ) -> Loader:
        """Like `to_numpy`, with JAX arrays that are put on their devices ahead of the step.

        Args:
            device: A device, or a platform such as `"gpu"`.
            sharding: One for all columns, or a mapping. Over several processes it gives global arrays.
        """
        from headrace._frameworks.jax import JaxTarget

        return Loader(self, Options.given(columns, options), JaxTarget(device, sharding))

    def to_tensorflow(self, columns: str | Sequence[str] | None = None, **options: Unpack[DeliveryOptions]) -> Any:
        """A `tf.data.Dataset` with a signature and a cardinality. Its attribute `loader` is the `Loader`."""
        from headrace._api.tensorflow import to_tensorflow

        return to_tensorflow(self, columns, options)

    def to_keras(self, x: Any = None, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        """Goes straight into `fit`, `evaluate`, `predict` and `validation_data`, on any backend.

        `x`, `y` and `sample_weight` are each a column's name, or a list or dict of names. An iterable of
        `(x, y)` needs none of them. The options are those of the backend's loader. The result has that `loader`,
        and a `callback()` that saves the position of trained steps.
        """
        from headrace._api.keras.adapter import KerasData

        return KerasData(self, x, y, sample_weight, options)

    def write_tfrecord(self, folder: PathLike, *, shard_bytes: float = 128e6, overwrite: bool = False) -> int:
        """Writes the samples as standard shards, from which `read_tfrecord(folder)` gives the same columns.

        Random ops and shuffles are as with seed 0 in epoch 0. Returns the number of samples.

        Args:
            folder: A local one. It reads as unfinished until all is written, and a run that failed can be repeated.
            shard_bytes: A new shard is begun past this size.
            overwrite: Whether to replace what an earlier call finished there.
        """
        from headrace._writing.shards import write_shards

        self._require_samples("write_tfrecord")
        return write_shards(self._plan, folder, shard_bytes, overwrite)

    # Building

    @property
    def _samples_per_item(self) -> int:
        return self._batching.size if self._batching else 1

    def _item_structure(self) -> Structure:
        """The form of an iterable's items, if the chain still has their columns."""
        items = first_items(self._plan.stream) if self._plan.stream else []
        if not items:
            return None
        structure = items[0].structure
        return structure if set(names_in(structure)) == self.schema.keys() else None

    def _with_chain(self, node: Node) -> "Dataset":
        return Dataset(node, self._batching)

    def _unbatched(self) -> "Dataset":
        return Dataset(self._node) if self._batching and not self._batching.is_given else self

    def _whole_batches(self) -> "Dataset":
        """Without the samples that `drop_last` leaves out."""
        drops = self._batching and self._batching.drop_last and self._length is not None
        return self._reordered(Take(len(self) * self._samples_per_item)) if drops else self

    def _require_indexed_samples(self, method: str, reason: str = "") -> None:
        self._require_index(f"{method}()")
        self._require_samples(method, reason)

    def _require_index(self, method: str) -> None:
        if stream := stream_of(self._node):
            raise TypeError(f"{method} needs an index, {stream.lack_of_index}")

    def _require_samples(self, method: str, reason: str = "") -> None:
        if self._batching:
            batch = "bucket" if self._batching.is_nested else "batch"
            advice = f"Call {method}() before {batch}()"
            raise ValueError(f"{advice}, {reason}." if reason else f"{advice}.")

    def _reordered(self, order: Order) -> "Dataset":
        return self._with_chain(reordered(self._node, order))

    def _applied(self, stage: Stage) -> "Dataset":
        return Dataset(Apply(self._node, stage), self._batching)

    def _relabelled(self, stage: Select | Rename) -> "Dataset":
        if self._batching and self._batching.calls_functions:
            return self.map_batches(as_batch_function(stage), concurrent=True)
        return Dataset(Apply(self._node, stage), self._batching and self._batching.relabelled(stage))


def plan_of(dataset: Dataset) -> Plan:
    """For the command line."""
    return dataset._plan
