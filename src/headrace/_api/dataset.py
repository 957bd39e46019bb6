"""`Dataset`: the chain that users build. Its methods are a few lines each, which call the modules beside it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from headrace._api import batches, looking, ordering, scanned_operators, several, splitting
from headrace._api.arguments import checked_function, checked_function_of_dict, column_names, require_backend_options
from headrace._api.loader import Loader
from headrace._api.padded_axes import Chosen, Multiples
from headrace._api.plain_iteration import iterate_plainly
from headrace._api.transforming import with_named_axes, with_ops
from headrace._core.errors import optional_whole_number, whole_number
from headrace._core.publishing import WithoutFactories
from headrace._core.schema import Feature, as_schema
from headrace._engine.inline import observed_schema
from headrace._engine.options import DEFAULT_SEED, Executor, OnError, Options, Rank, Remainder, options_among
from headrace._engine.target import NumpyTarget
from headrace._ops.roles import Declared
from headrace._order.order import Order
from headrace._order.protocol import EpisodeProtocol
from headrace._order.repeat_each import RepeatEach
from headrace._plan.batching import Batching, as_batch_function, checked_pad
from headrace._plan.bucketing import Bucketing
from headrace._plan.cache_keys import cached
from headrace._plan.devices import Decode
from headrace._plan.flattening import FlatMap
from headrace._plan.labels import renumbered
from headrace._plan.nodes import Apply, Node
from headrace._plan.packing import Overflow, Packing, checked_overflow
from headrace._plan.plan import Plan
from headrace._plan.reordering import reordered
from headrace._plan.stages import Map, MapRows, Rename, Select, Stage
from headrace._plan.streamed import stream_of
from headrace._storage.paths import PathLike


class Dataset(metaclass=WithoutFactories):
    """An immutable description of samples: where they come from, their order, and what is done to them.

    A sample is a flat dict of columns. A function such as `hr.read_images` or `hr.from_arrays` makes a dataset. The
    methods then build a chain, in which each returns a new dataset and leaves the old one as it is. Building it
    computes a few samples at most, unless a method says that it scans a column. At the end, `to_numpy`, `to_torch` or
    another `to_` method makes a loader for the training loop.

    To look at a dataset, use `len(dataset)`, `dataset[i]` or a `for` loop. Those give NumPy values, with seed 0 in
    epoch 0, and are not shared out among ranks. The ranks are the processes of a job that trains on several devices.

    Most datasets have an index, which means that any sample can be computed from its position. Iterables and streams
    have none, and `filter`, `flat_map`, `pack` and `bucket` keep it only in the cases that they describe.

    Example:
        >>> numbers = hr.from_arrays({"x": np.arange(10), "label": np.arange(10) % 2})
        >>> len(numbers), int(numbers[3]["x"])
        (10, 3)
        >>> batches = numbers.shuffle().batch(4)
        >>> [batch["x"].shape for batch in batches.to_numpy()]
        [(4,), (4,), (2,)]
    """

    _stored_name = "Dataset"

    def __init__(self, node: Node, batching: Batching | None = None) -> None:
        self._node, self._batching = node, batching

    # Order

    def shuffle(self, window: int | None = None, seed: int | None = None, reshuffle: bool = True) -> "Dataset":
        """Puts all samples into a random order, which is new in each epoch.

        There is no buffer to fill, so the first batch comes at once. Call it before `batch`. After a `filter`, `pack`
        or `bucket` that has no index, it shuffles the input of that step.

        Args:
            window: Keeps reads local by mixing only about this many samples at a time. That mixes less well, and is
                meant for remote data that is larger than the cache.
            seed: Replaces the loader's seed for this shuffle. Pass it by name, as the first argument is `window`.
            reshuffle: If False, every epoch has the same order.

        Example:
            >>> loader = hr.from_arrays({"x": np.arange(100)}).shuffle().batch(100).to_numpy("x")
            >>> (first_epoch,), (second_epoch,) = loader, loader
            >>> first_epoch.tolist() == second_epoch.tolist(), sorted(first_epoch) == sorted(second_epoch)
            (False, True)
        """
        return ordering.shuffle(self, window, seed, bool(reshuffle))

    def repeat(self, count: int | None = None) -> "Dataset":
        """Goes through the samples several times in each epoch, or without end.

        A shuffle before it gives each round a new order. After `batch`, all batches must be full, or that call must
        have `drop_last=True`. A loop over epochs needs no `repeat`, since a loader can be iterated again.

        Args:
            count: The number of rounds in an epoch. By default the dataset is endless.

        Example:
            >>> numbers = hr.from_arrays({"x": np.arange(3)})
            >>> [int(sample["x"]) for sample in numbers.repeat(2)]
            [0, 1, 2, 0, 1, 2]
        """
        return ordering.repeat(self, optional_whole_number("count", count))

    def repeat_each(self, count: int) -> "Dataset":
        """Gives each sample several times, with new random draws for each copy. This is repeated augmentation.

        The copies are close enough to share a step, and `MixUp` and `CutMix` pair them only with other samples.
        Shuffle before it.

        Args:
            count: The number of copies of each sample. An epoch is that many times as long.

        Example:
            >>> numbers = hr.from_arrays({"x": np.arange(3)})
            >>> [int(sample["x"]) for sample in numbers.repeat_each(2)]
            [0, 1, 2, 0, 1, 2]
        """
        self._require_indexed_samples("repeat_each")
        return self._reordered(RepeatEach(whole_number("count", count, 1)))

    def take(self, count: int) -> "Dataset":
        """Keeps the first samples.

        After a shuffle, those are other samples in each epoch. For a part that stays the same, use `split`.

        Args:
            count: The most samples to keep. After `batch`, it counts the batches of all ranks together.

        Example:
            >>> numbers = hr.from_arrays({"x": np.arange(5)})
            >>> [int(sample["x"]) for sample in numbers.take(2)]
            [0, 1]
        """
        return ordering.take(self, whole_number("count", count))

    def skip(self, count: int, *, allow_overlap: bool = False) -> "Dataset":
        """Leaves out the first samples, and keeps the rest.

        It is refused where the rest would share data with the samples that are left out, such as after a shuffle
        that changes with the epoch.

        Args:
            count: The number of samples to leave out. After `batch`, it counts the batches of all ranks together.
            allow_overlap: Skips the samples even where the two sides would share data.

        Example:
            >>> numbers = hr.from_arrays({"x": np.arange(5)})
            >>> [int(sample["x"]) for sample in numbers.skip(2)]
            [2, 3, 4]
        """
        return ordering.skip(self, whole_number("count", count), bool(allow_overlap))

    def shard(self, index: int, count: int) -> "Dataset":
        """Keeps one of several consecutive stretches of equal length, so that machines download different data.

        To share each step among the ranks of a job, pass the loader a `rank` instead.

        The last stretch is filled with up to `count - 1` samples of the first. A loader leaves those out of its last
        batch, as long as one sample stays in it. Shuffles and mixtures before `shard` ignore the loader's seed, so that
        all machines cut the same order.

        Args:
            index: The stretch to keep, from 0.
            count: The number of stretches.

        Example:
            >>> numbers = hr.from_arrays({"x": np.arange(6)})
            >>> [int(sample["x"]) for sample in numbers.shard(1, 3)]
            [2, 3]
        """
        return ordering.shard(self, index, count)

    def subset(self, indices: Iterable[int], *, allow_overlap: bool = False) -> "Dataset":
        """Keeps the chosen samples.

        It is refused where they would share data with the samples that are left out, such as after `repeat`, or after
        a shuffle that changes with the epoch.

        Args:
            indices: The positions to keep, in the order wanted. Negative ones count from the end. It may also be a
                mask, with a boolean for each sample.
            allow_overlap: Keeps the samples even where they would share data with the others.

        Example:
            >>> numbers = hr.from_arrays({"x": np.arange(5) * 10})
            >>> [int(sample["x"]) for sample in numbers.subset([3, 0, -1])]
            [30, 0, 40]
        """
        return ordering.subset(self, indices, bool(allow_overlap))

    def split(
        self,
        *fractions: float,
        by: str | None = None,
        group: str | None = None,
        seed: int = 0,
        allow_overlap: bool = False,
    ) -> tuple["Dataset", ...]:
        """Divides the samples at random into disjoint parts, and returns a tuple of datasets.

        The parts do not depend on the loader's seed. Split before you shuffle or repeat, since parts that would share
        data are refused, and shuffle a part before you train on it. Overlapping windows of tokens are cut into
        consecutive stretches instead, with gaps between them.

        Args:
            fractions: The share of each part, which add up to 1. Or the number of samples in each, which add up to
                the length.
            by: A column of classes, which is scanned now. Each part gets its share of each class.
            group: A column, such as a patient's id, which is scanned now. Samples with one value stay in one part.
            seed: Chooses among the possible splits.
            allow_overlap: Divides the positions at random even where the parts would share data.

        Example:
            >>> scans = hr.from_arrays({"label": [0, 0, 0, 0, 1, 1, 1, 1], "patient": list("aabbccdd")})
            >>> [len(part) for part in scans.split(0.75, 0.25)]
            [6, 2]
            >>> train, validation = scans.split(0.5, 0.5, by="label", group="patient")
            >>> [int(sample["label"]) for sample in validation], len({sample["patient"] for sample in validation})
            ([0, 0, 1, 1], 2)
        """
        self._require_indexed_samples("split")
        division = splitting.Division(by, group, whole_number("seed", seed), bool(allow_overlap))
        return tuple(map(Dataset, splitting.split(self._node, fractions, division)))

    def folds(
        self, count: int, *, by: str | None = None, group: str | None = None, seed: int = 0, allow_overlap: bool = False
    ) -> list[tuple["Dataset", "Dataset"]]:
        """Returns a list of pairs of a training and a validation part, for cross-validation.

        Each sample is in the validation part of exactly one pair, and in the training part of all others.

        Args:
            count: The number of pairs, which is at least 2.
            by: A column of classes, which is scanned now. Each fold gets its share of each class.
            group: A column, such as a patient's id, which is scanned now. Samples with one value stay in one fold.
            seed: Chooses among the possible folds.
            allow_overlap: Divides the samples even where the parts would share data.

        Example:
            >>> numbers = hr.from_arrays({"label": np.arange(12) % 2})
            >>> [(len(train), len(validation)) for train, validation in numbers.folds(3, by="label")]
            [(8, 4), (8, 4), (8, 4)]
        """
        self._require_indexed_samples("folds")
        division = splitting.Division(by, group, whole_number("seed", seed), bool(allow_overlap))
        pairs = splitting.folds(self._node, whole_number("count", count, 2), division)
        return [(Dataset(train), Dataset(validation)) for train, validation in pairs]

    def resample(self, weights: Any = "balanced", count: int | None = None, *, by: str = "label") -> "Dataset":
        """Draws samples by weight and with replacement, for instance to balance the classes.

        It also shuffles, anew in each epoch. The draws are stratified, so each class gets close to its exact share in
        every epoch.

        Args:
            weights: `"balanced"` gives each class the same share. A mapping gives each label, or each name of a class,
                its share, and must list them all. An array gives each sample its weight, and must come before any
                shuffle.
            count: The number of samples in an epoch. By default it is the length of the dataset.
            by: The column with the classes, which is scanned now unless `weights` is an array.

        Example:
            >>> skewed = hr.from_arrays({"label": [0] * 90 + [1] * 10})
            >>> np.bincount(skewed.resample().batch(100)[0]["label"]).tolist()
            [50, 50]
        """
        self._require_indexed_samples("resample")
        return Dataset(scanned_operators.resampled(self._node, weights, optional_whole_number("count", count), by))

    # Content

    def transform(
        self,
        columns: str | Sequence[str] | Mapping[str, Declared],
        *ops: Any,
        concurrent: bool = False,
        alone: bool = False,
    ) -> "Dataset":
        """Applies ops to one column of each sample, or to several columns that then share each random draw.

        After a plain `batch(size)`, the ops still work on single samples. `T.MixUp` and `T.CutMix` work on whole
        batches, and so come after `batch`.

        Args:
            columns: A name or a list of names. Or a mapping that gives each column a role, such as `hr.Image()`,
                `hr.Mask()` or `hr.Boxes()`. The roles stay with the columns, so a later op that moves one of the images
                moves the other columns too.
            ops: Ops from `headrace.transforms`, transforms of torchvision, timm or albumentations, or functions, which
                run in turn. A function takes a NumPy value for each column and returns the new values. It may ask for
                `rng` and `epoch`, as in `map`.
            concurrent: Whether several threads may run functions of yours at once. By default the calls take turns.
            alone: Changes only the named columns, even if an earlier call has tied others to them by roles.

        Example:
            >>> images, masks = np.zeros((4, 32, 32, 3), np.uint8), np.zeros((4, 32, 32), np.uint8)
            >>> scenes = hr.from_arrays({"image": images, "mask": masks})
            >>> scenes.transform("image", T.Resize(16), T.Normalize(), T.ChannelsFirst())[0]["image"].shape
            (3, 16, 16)
            >>> sample = scenes.transform({"image": hr.Image(), "mask": hr.Mask()}, T.RandomCrop(8))[0]
            >>> sample["image"].shape, sample["mask"].shape
            ((8, 8, 3), (8, 8))
        """
        return Dataset(*with_ops(self, columns, ops, alone=bool(alone), concurrent=bool(concurrent)))

    def views(
        self,
        columns: str | Sequence[str] | Mapping[str, Declared],
        views: Mapping[str, several.CountAndOps | Sequence[several.CountAndOps]],
        *,
        concurrent: bool = False,
    ) -> "Dataset":
        """Replaces columns by stacks of augmented views, from one read and one decode. Each view has its own draws.

        Args:
            columns: A name, a list of names or a mapping of roles, as for `transform`. The columns share each
                view's draws. Encoded images are decoded, unless the ops begin with a decoder.
            views: For each name, a count and a list of ops. A list of such pairs gives views with different ops in
                one stack. The new column has that name, or `<name>_<column>` if there are several columns.
            concurrent: Whether several threads may run functions of yours among the ops at once.

        Example:
            >>> photos = hr.from_arrays({"image": np.zeros((4, 32, 32, 3), np.uint8)})
            >>> crops = {"global": (2, [T.RandomResizedCrop(16)]), "local": (8, [T.RandomResizedCrop(6)])}
            >>> sample = photos.views("image", crops)[0]
            >>> sample["global"].shape, sample["local"].shape
            ((2, 16, 16, 3), (8, 6, 6, 3))
        """
        self._require_samples("views")
        return Dataset(several.with_views(self, columns, views, concurrent=bool(concurrent)))

    def unbatch(self, *columns: str | Sequence[str]) -> "Dataset":
        """Makes a sample of each item along the first axis of some columns, and repeats the other columns.

        The dataset keeps its index if that axis has a fixed size. Straight after `batch`, it undoes that call.

        Args:
            columns: The columns to cut. By default they are the stacks that `views` has made, or else all arrays and
                lists.

        Example:
            >>> pairs = hr.from_arrays({"x": np.array([[1, 2], [3, 4]]), "label": np.array([7, 8])})
            >>> [(int(sample["x"]), int(sample["label"])) for sample in pairs.unbatch()]
            [(1, 7), (2, 7), (3, 8), (4, 8)]
        """
        if self._batching is None:
            return Dataset(several.unbatched(self, column_names("unbatch", columns) if columns else None))
        return Dataset(batches.undone(self, self._batching, columns))

    def flat_map(
        self,
        fn: Callable[..., Iterable[Mapping[str, Any]]],
        *,
        count: int | None = None,
        features: Mapping[str, Feature] | None = None,
        concurrent: bool = False,
    ) -> "Dataset":
        """Replaces each sample by any number of samples.

        Args:
            fn: Takes a sample, and yields dicts or returns a list of them. It may ask for `rng` and `epoch`, as in
                `map`.
            count: The number of samples that `fn` gives for every one. With it, the dataset keeps its index.
            features: Declares the columns of the new samples, as for `map`.
            concurrent: Whether several threads may call `fn` at once.

        Example:
            >>> lines = hr.from_arrays({"text": ["a b", "", "c"]})
            >>> words = lines.flat_map(lambda sample: [{"word": word} for word in sample["text"].split()])
            >>> [sample["word"] for sample in words]
            ['a', 'b', 'c']
        """
        self._require_samples("flat_map")
        declared = None if features is None else as_schema(features, "features")
        count = optional_whole_number("count", count, 1)
        stage = FlatMap(checked_function_of_dict("flat_map", fn), declared, concurrent=bool(concurrent), count=count)
        return Dataset(several.flattened(self._node, stage))

    def map(
        self, fn: Callable[..., Any], *, features: Mapping[str, Feature] | None = None, concurrent: bool = False
    ) -> "Dataset":
        """Replaces each sample by what a function of yours makes of it.

        Args:
            fn: Takes a sample as a dict of NumPy values, which it may change, and returns a dict. If it has a parameter
                `rng`, that gets a NumPy generator whose draws depend only on the seed, the epoch and the sample's
                position. A parameter `epoch` with no default gets the epoch's number.
            features: Declares the columns of the result, with an `hr.Feature` for each. A column that is declared to
                vary in length is a `Ragged` in every batch, even where the lengths happen to agree.
            concurrent: Whether several threads may call `fn` at once. By default the calls take turns, in the order of
                the samples.

        Example:
            >>> numbers = hr.from_arrays({"x": np.arange(4)})
            >>> squares = numbers.map(lambda sample: {**sample, "square": sample["x"] ** 2})
            >>> squares.batch(4)[0]["square"].tolist()
            [0, 1, 4, 9]
        """
        self._require_samples("map", "or use map_batches for a function of whole batches")
        declared = None if features is None else as_schema(features, "features")
        return self._applied(Map(checked_function_of_dict("map", fn), declared, concurrent=bool(concurrent)))

    def map_batches(self, fn: Callable[..., Mapping[str, Any]], *, concurrent: bool = False) -> "Dataset":
        """Replaces each batch by what a function of yours makes of it, which is faster than a call for each sample.

        Before `batch`, the function also gets many samples at a time, and must keep the number of rows.

        Args:
            fn: Takes a batch as a dict, and returns a dict. A parameter `rng` with no default gets a NumPy generator
                that is keyed by the batch's first sample. A parameter `epoch` with no default gets the epoch's number.
            concurrent: Whether several threads may call `fn` at once. By default the calls take turns.

        Example:
            >>> batches = hr.from_arrays({"x": np.arange(4)}).batch(2)
            >>> [batch["x"].tolist() for batch in batches.map_batches(lambda batch: {"x": batch["x"] * 10})]
            [[0, 10], [20, 30]]
        """
        function = checked_function_of_dict("map_batches", fn)
        if self._batching is None:
            return self._applied(MapRows(function, bool(concurrent)))
        return Dataset(self._node, self._batching.followed_by(function, bool(concurrent)))

    def filter(
        self, fn: Callable[..., Any], columns: str | Sequence[str] | None = None, *, concurrent: bool = False
    ) -> "Dataset":
        """Keeps the samples for which a function of yours returns true.

        Args:
            fn: Takes a sample as a dict. It may ask for `epoch` as in `map`, and the result then has no index.
            columns: The only columns that `fn` sees. They are scanned now, so that the dataset keeps its index and its
                length. That needs values that are not random, and the same samples in every epoch. Otherwise, and by
                default, the samples are tested as they are loaded.
            concurrent: Whether several threads may call `fn` at once. By default the calls take turns.

        Example:
            >>> numbers = hr.from_arrays({"x": np.arange(6)})
            >>> even = numbers.filter(lambda sample: sample["x"] % 2 == 0, columns="x")
            >>> len(even), [int(sample["x"]) for sample in even]
            (3, [0, 2, 4])
        """
        self._require_samples("filter")
        names = None if columns is None else column_names("filter", [columns])
        function = checked_function_of_dict("filter", fn)
        return Dataset(scanned_operators.filtered(self._node, function, names, bool(concurrent)))

    def select_columns(self, *columns: str | Sequence[str]) -> "Dataset":
        """Keeps some of the columns. The others are not read, unless an earlier step needs them.

        Args:
            columns: Their names, as separate arguments or as a list.

        Example:
            >>> table = hr.from_arrays({"x": [1], "label": [0], "note": ["spare"]})
            >>> list(table.select_columns("x", "label")[0])
            ['x', 'label']
        """
        return self._relabelled(Select(column_names("select_columns", columns)))

    def rename_columns(self, mapping: Mapping[str, str] | None = None, **new_names: str) -> "Dataset":
        """Gives columns new names, and leaves the other columns as they are.

        Args:
            mapping: The new name for each old name.
            new_names: The same as keywords, in the form `old="new"`.

        Example:
            >>> table = hr.from_arrays({"tokens": [[1, 2]], "label": [0]})
            >>> sorted(table.rename_columns(tokens="input_ids")[0])
            ['input_ids', 'label']
        """
        return self._relabelled(Rename({**(mapping or {}), **new_names}))

    def with_axes(
        self, mapping: Mapping[str, str | Sequence[str]] | None = None, **axes: str | Sequence[str]
    ) -> "Dataset":
        """Names the axes of columns, so that ops can tell clips and sounds from images. No value changes.

        Image ops then give all frames of a clip one draw, and refuse a sound whose axes are `"time channel"`.

        Args:
            mapping: The names of each column's axes, as a list or as one text with spaces between them.
            axes: The same as keywords, such as `video="time height width channel"`.

        Example:
            >>> clips = hr.from_arrays({"video": np.zeros((2, 5, 32, 32, 3), np.uint8)})
            >>> clips = clips.with_axes(video="time height width channel")
            >>> clips.transform("video", T.RandomCrop(16))[0]["video"].shape
            (5, 16, 16, 3)
        """
        if self._batching and not self._batching.only_stacks:
            self._require_samples("with_axes", "since it names the axes of single samples")
        return self._with_chain(with_named_axes(self._node, {**(mapping or {}), **axes}))

    def with_classes(self, classes: Sequence[str] | None) -> "Dataset":
        """Numbers the labels anew, by the place of each class's name in a list.

        Use it to give datasets the same labels before `hr.concat` or `hr.mix`. The labels are in the column `label`, or
        in `labels` beside `boxes`. Labels that have no names yet stay as they are, and get these names.

        Args:
            classes: The names of the classes, in the order of their new labels. None forgets the names, and keeps the
                labels.

        Example:
            >>> canids = hr.from_arrays({"label": [0, 1]}).with_classes(["dog", "fox"])
            >>> [int(sample["label"]) for sample in canids.with_classes(["cat", "dog", "fox"])]
            [1, 2]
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
        """Keeps each sample when it is first computed, so that later epochs skip the steps before this one.

        Put it after decoding, and before random ops and `batch`. Shuffles before or after it stay new in each epoch.

        Args:
            path: A folder on a local disk, which later runs and other ranks share. By default the cache is in memory.
            max_bytes: The most that is stored. Samples past it are computed each time. By default it is what the
                machine can spare.
            version: Any text or number, which a cache on disk needs after code of yours. Change it whenever that code,
                or the data that it reads, changes.
            check: Computes a few samples again, and raises if code of yours gives other values then.

        Example:
            >>> photos = hr.from_arrays({"image": np.zeros((4, 64, 64, 3), np.uint8)})
            >>> resized = photos.transform("image", T.Resize(32)).cache()
            >>> resized.shuffle().transform("image", T.RandomCrop(24)).batch(4)[0]["image"].shape
            (4, 24, 24, 3)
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
        *,
        by: str | None = None,
        multiple_of: Multiples = 1,
        shapes: Chosen = False,
        lengths: Chosen = False,
    ) -> "Dataset":
        """Groups the samples into batches.

        Numbers of one shape become one array with a leading axis. Numbers that vary in their first size become an
        `hr.Ragged`, unless they are padded. Bytes, text and other objects become a list.

        Args:
            size: The number of samples in a batch, for each rank.
            drop_last: Leaves out a last step that is not full.
            pad: Pads each axis to the batch's largest size with this number. A mapping gives each named column its
                own number.
            collate: A function that makes the batch, a dict, from a list of samples. It cannot go with `pad`.
            by: A column, which is scanned now. The samples of a batch then share its value. Each value's last batch
                may be short, unless `drop_last` leaves it out.
            multiple_of: Pads the height and width of images and masks to a multiple of this, or the length of
                sequences if there are no images. A mapping gives each named column its own. It needs `pad`.
            shapes: Adds `<column>_shape`, which is each sample's shape before padding. True does so for all padded
                columns, and names do so for those columns.
            lengths: Adds `<column>_length` in the same way, which is each sequence's length before padding.

        Example:
            >>> numbers = hr.from_arrays({"x": np.arange(5)})
            >>> [batch["x"].tolist() for batch in numbers.batch(2)]
            [[0, 1], [2, 3], [4]]
            >>> words = hr.from_arrays({"tokens": [[1, 2, 3], [4]]})
            >>> batch = words.batch(2, pad=0, multiple_of=4, lengths=True)[0]
            >>> batch["tokens"].tolist(), batch["tokens_length"].tolist()
            ([[1, 2, 3, 0], [4, 0, 0, 0]], [3, 1])
        """
        batching = batches.batching_for(self, size, bool(drop_last), pad, collate, multiple_of, shapes, lengths)
        if by is not None:
            return Dataset(*scanned_operators.batched_by_group(self, batching, by))
        return Dataset(self._node, batching)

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
        min_ways: int = 5,
        max_ways_upper_bound: int = 50,
        max_num_query: int = 10,
        max_support_set_size: int = 500,
        max_support_size_contrib_per_class: int = 100,
        min_log_weight: float = -math.log(2),
        max_log_weight: float = math.log(2),
        min_examples_in_class: int = 0,
        max_spanned_leaves: int = 392,
        ignore_hierarchy_probability: float = 0.0,
        episode_description_switch_frequency: int = 1,
        num_unique_descriptions: int = 0,
    ) -> "Dataset":
        """Draws few-shot episodes, each of which has support and query examples from a few classes.

        An episode has `support_<column>` and `query_<column>` for each column. `support_label` and `query_label` number
        its classes from 0, and `class_ids` holds their original labels. No example is twice in an episode.

        Sizes that are left at None vary from episode to episode, as in Meta-Dataset. The limits on them, from
        `min_ways` on, have the names and defaults of its configuration.

        Args:
            count: The number of episodes in an epoch. By default the dataset is endless.
            ways: The number of classes in an episode.
            shots: The number of support examples of each class. With `(least, most)`, each episode draws one number.
            queries: The number of query examples of each class.
            by: The column with the classes, which is scanned now.
            hierarchy: Whether an episode keeps to related classes. By default it does if `hr.read_meta_dataset` has
                found a hierarchy and `ways` is None.
            seed: Replaces the loader's seed for the episodes.
            reshuffle: If False, every epoch has the same episodes.
            min_ways: The fewest classes in an episode.
            max_ways_upper_bound: The most classes in an episode.
            max_num_query: The most query examples of each class.
            max_support_set_size: The most support examples in an episode.
            max_support_size_contrib_per_class: The most examples that one class counts for when the size of the
                support set is drawn.
            min_log_weight: The lowest logarithm of the random factor on a class's share of the support set.
            max_log_weight: The highest such logarithm.
            min_examples_in_class: Classes with fewer examples are left out.
            max_spanned_leaves: The most classes below a node of a hierarchy that an episode may draw from.
            ignore_hierarchy_probability: The chance that an episode draws from all classes.
            episode_description_switch_frequency: This many episodes in a row have the same classes and sizes.
            num_unique_descriptions: If it is not 0, the episodes cycle through this many choices of classes and sizes.

        Example:
            >>> glyphs = hr.from_arrays({"image": np.zeros((50, 8, 8), np.uint8), "label": np.arange(50) % 10})
            >>> episode = glyphs.episodes(100, ways=3, shots=2, queries=1)[0]
            >>> episode["support_image"].shape, episode["support_label"].tolist(), episode["query_label"].tolist()
            ((6, 8, 8), [0, 0, 1, 1, 2, 2], [0, 1, 2])
        """
        self._require_indexed_samples("episodes")
        protocol = EpisodeProtocol.among(locals())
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
        shapes: Chosen = False,
        lengths: Chosen = False,
    ) -> "Dataset":
        """Makes batches of samples with similar lengths, which need little padding. It takes the place of `batch`.

        It sorts a window of samples by length, cuts that into batches, and gives those in a mixed order. Pass `size`,
        `max_tokens` or both.

        Args:
            size: The most samples in a batch.
            by: The column of sequences or text to measure, whose lengths are added as `sequence_lengths`. By default it
                is the first sequences of numbers. It may instead be a column of lengths, which is scanned now, so that
                the dataset keeps its index. Sequences that come unchanged from `hr.from_arrays` keep it too.
            max_tokens: The limit on a batch's rows times its padded length.
            window: The number of samples that are sorted at a time. By default it is those of 64 batches, or 4,096
                without `size`. More gives less padding, and batches that are less random.
            pad: The number to pad with, or a mapping with one for each named column. None gives an `hr.Ragged` instead.
            multiple_of: Pads to a multiple of this length, so that a compiler meets few shapes.
            drop_last: Leaves out a last step that is not full.
            shapes: Adds `<column>_shape`, as for `batch`.
            lengths: Adds `<column>_length`, as for `batch`.

        Example:
            >>> lines = hr.from_arrays({"tokens": [[1], [2] * 9, [3] * 2, [4] * 8]})
            >>> sorted(batch["tokens"].shape for batch in lines.bucket(2))
            [(2, 2), (2, 9)]
        """
        self._require_samples("bucket", "or in its place")
        pad, padding = batches.checked_padding(self, pad, 1, shapes, lengths)
        bucketing = Bucketing.of(size, by, max_tokens, window, pad, multiple_of, bool(drop_last), self.schema, padding)
        return Dataset(scanned_operators.grouped(self, bucketing), batches.one_bucket_a_step(bool(drop_last), pad))

    def pack(
        self,
        length: int,
        columns: str | Sequence[str] | None = None,
        *,
        pad: float | Mapping[str, float] = 0,
        lengths: str | None = None,
        overflow: Overflow = "error",
        truncate: bool = False,
        labels: str | None = None,
    ) -> "Dataset":
        """Puts whole sequences end to end in samples of one length, which are called packs.

        It adds three columns. `position_ids` has each token's place in its sequence. `segment_ids` has the number of
        each token's sequence, from 1. Both are 0 in the padding. `sequence_lengths` has the length of each sequence.

        Args:
            length: The number of tokens in a pack.
            columns: The columns to pack, which must be equally long within a sample. By default they are all sequences
                of numbers. The other columns get a value for each sequence.
            pad: The number that fills a pack up, or a mapping with one for each named column.
            lengths: A column with each sequence's length. It is scanned now, so that the dataset keeps its index.
                Sequences that come unchanged from `hr.from_arrays` keep it too.
            overflow: What becomes of a sequence that is longer than a pack. `"error"` raises, `"truncate"` cuts off
                its end, and `"split"` cuts it into pieces of `length` and a rest, which each count as a sequence.
            truncate: True is the same as `overflow="truncate"`.
            labels: A packed column, from which the int64 column `labels` is made. That has -100 at the start of each
                sequence and in the padding, for a loss that shifts the labels, as Hugging Face's does.

        Example:
            >>> pack = hr.from_arrays({"tokens": [[7, 7, 7], [9, 9]]}).pack(6)[0]
            >>> pack["tokens"].tolist(), pack["position_ids"].tolist(), pack["segment_ids"].tolist()
            ([7, 7, 7, 9, 9, 0], [0, 1, 2, 0, 1, 0], [1, 1, 1, 2, 2, 0])
        """
        self._require_samples("pack")
        names = None if columns is None else column_names("pack", [columns])
        pad = checked_pad(pad, self._node.schema)
        overflow = checked_overflow(overflow, bool(truncate))
        packing = Packing.of(length, names, pad, lengths, overflow, labels, self.schema, self._node.features)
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
        """The number of samples, or after `batch` the number of batches that a single rank would get."""
        if self._length is None:
            raise TypeError("This dataset is endless, or its iterable has no len(), or a filter or pack has no index.")
        return self._length

    def __bool__(self) -> bool:
        return self._length != 0

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Computes one sample or batch as NumPy values, with seed 0 in epoch 0. The dataset needs an index."""
        return looking.item_at(self, index)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Gives all samples or batches as NumPy values, with seed 0 in epoch 0. Every rank gets all of them."""
        return iterate_plainly(self)

    @cached_property
    def schema(self) -> Mapping[str, Feature]:
        """An `hr.Feature` for each column, which describes its value in one sample.

        After a function of yours, a few samples are computed to find out.

        Example:
            >>> image = hr.from_arrays({"image": np.zeros((4, 28, 28), np.uint8)}).schema["image"]
            >>> str(image.dtype), image.shape
            ('uint8', (28, 28))
        """
        schema = observed_schema(self._plan)
        return self._batching.features(schema) if self._batching else schema

    @property
    def classes(self) -> list[str] | None:
        """The name of each label, in the order of the labels. It is None if they have no names.

        Example:
            >>> hr.from_arrays({"label": [1, 0]}).with_classes(["cat", "dog"]).classes
            ['cat', 'dog']
        """
        return None if self._node.classes is None else list(self._node.classes)

    def explain(
        self, columns: str | Sequence[str] | None = None, *, device: Any = None, decode: Decode = "auto"
    ) -> str:
        """Returns the plan as text: what is read, which ops are fused, what runs in Python, and what is guaranteed.

        Args:
            columns: The columns that the loader would deliver. By default they are all.
            device: The torch device that the loader would deliver to, as for `to_torch`.
            decode: Where photos would be decoded and augmented, as for `to_torch`.

        Example:
            >>> print(hr.from_arrays({"x": np.arange(10)}).shuffle().batch(4).explain())
            from_arrays(x): 10 records; reads x
            shuffle(): a full permutation, new each epoch
            batch(4): 3 batches on one rank
            ...
        """
        return looking.plan_as_text(self, columns, device, decode)

    def preview(
        self,
        path: PathLike | None = None,
        *,
        count: int = 16,
        columns: str | Sequence[str] | None = None,
        seed: int = 0,
        epoch: int = 0,
    ) -> Any:
        """Draws the first samples with their masks, boxes and labels, and returns the sheet as a Pillow image.

        It shows what a loader delivers, with `T.Normalize` and `T.ChannelsFirst` undone.

        Args:
            path: A file to save the sheet in as well, such as `"sheet.png"`.
            count: The number of samples to draw, up to 256.
            columns: The images, masks, boxes and captions to show. By default it chooses them itself.
            seed: The seed of the loader whose samples are drawn.
            epoch: The epoch whose samples are drawn.

        Example:
            >>> photos = hr.from_arrays({"image": np.zeros((4, 32, 32, 3), np.uint8), "label": np.arange(4)})
            >>> photos.transform("image", T.RandomCrop(24)).preview("sheet.png").mode
            'RGB'
        """
        from headrace._preview.sheet import preview

        return preview(self._plan, path, count, columns, seed, epoch)

    def __repr__(self) -> str:
        batch = f".{self._batching}" if self._batching and not self._batching.is_nested else ""
        return f"<headrace.Dataset {self._plan.description}{batch}>"

    # Delivery

    def to_numpy(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        seed: int = DEFAULT_SEED,
        epoch: int | None = None,
        steps_per_epoch: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        executor: Executor = "threads",
        rank: Rank = None,
        world_size: int | None = None,
        remainder: Remainder | None = None,
        on_error: OnError = "raise",
        max_errors: int | None = 100,
    ) -> Loader:
        """Returns a `Loader` of NumPy batches. Make it once, and iterate it in each epoch.

        The keywords are the loader's options, which all `to_` methods take. `threads`, `prefetch` and `executor` change
        how fast the samples come, and not which samples come.

        Args:
            columns: By default a batch is a dict of all columns. A list of names gives tuples, and one name gives
                that column alone. The other columns are then not read. With `"mask"`, the names must include `"valid"`.
            seed: Decides shuffles and random ops. It is 0 by default, and must be the same on every rank.
            epoch: Makes every iteration this epoch. By default each iteration is the next epoch.
            steps_per_epoch: Cuts one continuous stream of full batches into epochs of this many steps.
            threads: The number of threads that compute batches. By default there is one for each CPU of this process,
                up to 64. With 0, the calling thread does the work.
            prefetch: The most batches that are computed ahead. By default that follows their measured cost.
            executor: What computes the batches: `"threads"`, or else `"processes"` or `"ray"` for Python code that
                holds the GIL.
            rank: Which share of each step this process gets. It is a number, or `"auto"` to ask the framework and the
                launcher, or a torch process group or `DeviceMesh` whose ranks get different data. A job of several
                processes must pass it.
            world_size: The number of ranks, if `rank` is a number.
            remainder: What becomes of a last step that is not full. By default, or with `"short"`, the ranks share it
                as short batches. `"wrap"` fills it with samples from the start of the epoch. `"mask"` does so too, and
                adds the column `valid`, which is false for the filling. `"drop"` leaves the step out.
            on_error: What becomes of a damaged record. `"raise"` gives an `hr.RecordError`. `"replace"` puts another
                sample in its place. `"mask"` does so too, and adds the column `valid`, which is false for that sample.
            max_errors: The most damaged records that are replaced or masked in the loader's life. None sets no limit.

        Example:
            >>> batches = hr.from_arrays({"x": np.arange(5)}).batch(2)
            >>> [batch.tolist() for batch in batches.to_numpy("x")]
            [[0, 1], [2, 3], [4]]
            >>> [batch.tolist() for batch in batches.to_numpy("x", rank=1, world_size=2, remainder="drop")]
            [[2, 3]]
        """
        return Loader(self, Options.given(columns, options_among(locals())), NumpyTarget())

    def to_torch(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        device: Any = None,
        on_device: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
        memory_format: Any = None,
        decode: Decode = "auto",
        gpu_scratch_bytes: float = 512e6,
        seed: int = DEFAULT_SEED,
        epoch: int | None = None,
        steps_per_epoch: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        executor: Executor = "threads",
        rank: Rank = None,
        world_size: int | None = None,
        remainder: Remainder | None = None,
        on_error: OnError = "raise",
        max_errors: int | None = 100,
    ) -> Loader:
        """Returns a `Loader` of torch tensors, which takes the place of a DataLoader.

        On the CPU, the tensors use the batch's memory without a copy. `to_numpy` describes the options from `seed` on
        in full.

        Args:
            columns: By default a batch is a dict. A list of names gives tuples, and one name gives that column alone.
            device: The device that the batches are delivered on. For CUDA, they are written into pinned memory and
                copied ahead of the step.
            on_device: A function that takes each batch as a dict on that device, and returns a dict, which `columns`
                picks from.
            memory_format: With `torch.channels_last`, columns of four dimensions are laid out that way.
            decode: Where photos are decoded and augmented, which changes no pixel. By default a CUDA device does the
                share that the cores cannot deliver in time. `"cpu"` and `"gpu"` fix the choice.
            gpu_scratch_bytes: The most memory on the device for that work. Images that need more stay on the CPU.
            seed: Decides shuffles and random ops. It must be the same on every rank.
            epoch: Makes every iteration this epoch, instead of the next one.
            steps_per_epoch: Cuts one continuous stream of full batches into epochs of this many steps.
            threads: The number of threads that compute batches.
            prefetch: The most batches that are computed ahead.
            executor: `"threads"`, `"processes"` or `"ray"`.
            rank: This process's share of each step: a number, `"auto"`, a process group or a `DeviceMesh`.
            world_size: The number of ranks, if `rank` is a number.
            remainder: `"short"`, `"wrap"`, `"mask"` or `"drop"`, for a last step that is not full.
            on_error: `"raise"`, `"replace"` or `"mask"`, for a damaged record.
            max_errors: The most damaged records that are tolerated.

        Example:
            >>> points = hr.from_arrays({"x": np.zeros((8, 3), np.float32), "label": np.arange(8)})
            >>> x, labels = next(iter(points.batch(4).to_torch(("x", "label"))))
            >>> x.shape, labels
            (torch.Size([4, 3]), tensor([0, 1, 2, 3]))
        """
        from headrace._frameworks.torch import torch_target

        given = Options.given(columns, options_among(locals()))
        on_device = on_device and checked_function("on_device", on_device)
        target = torch_target(device, on_device, memory_format, decode, gpu_scratch_bytes, given.executor)
        return Loader(self, given, target)

    def to_jax(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        device: Any = None,
        sharding: Any = None,
        seed: int = DEFAULT_SEED,
        epoch: int | None = None,
        steps_per_epoch: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        executor: Executor = "threads",
        rank: Rank = None,
        world_size: int | None = None,
        remainder: Remainder | None = None,
        on_error: OnError = "raise",
        max_errors: int | None = 100,
    ) -> Loader:
        """Returns a `Loader` of JAX arrays, which are put on their devices ahead of the step.

        Without `jax_enable_x64`, 64-bit columns become 32-bit, and an integer that would wrap around is an error.
        `to_numpy` describes the options from `seed` on in full.

        Args:
            columns: By default a batch is a dict. A list of names gives tuples, and one name gives that column alone.
            device: A JAX device, or a platform such as `"gpu"`.
            sharding: One sharding for all columns, or a mapping with one for each. Over several processes it gives
                global arrays, of which `batch(size)` is each process's share.
            seed: Decides shuffles and random ops. It must be the same on every rank.
            epoch: Makes every iteration this epoch, instead of the next one.
            steps_per_epoch: Cuts one continuous stream of full batches into epochs of this many steps.
            threads: The number of threads that compute batches.
            prefetch: The most batches that are computed ahead.
            executor: `"threads"`, `"processes"` or `"ray"`.
            rank: This process's share of each step: a number, `"auto"`, a process group or a `DeviceMesh`.
            world_size: The number of ranks, if `rank` is a number.
            remainder: `"short"`, `"wrap"`, `"mask"` or `"drop"`, for a last step that is not full.
            on_error: `"raise"`, `"replace"` or `"mask"`, for a damaged record.
            max_errors: The most damaged records that are tolerated.

        Example:
            >>> loader = hr.from_arrays({"x": np.arange(8)}).batch(4).to_jax("x")
            >>> next(iter(loader))
            Array([0, 1, 2, 3], dtype=int32)
        """
        from headrace._frameworks.jax import JaxTarget

        return Loader(self, Options.given(columns, options_among(locals())), JaxTarget(device, sharding))

    def to_tensorflow(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        seed: int = DEFAULT_SEED,
        epoch: int | None = None,
        steps_per_epoch: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        executor: Executor = "threads",
        rank: Rank = None,
        world_size: int | None = None,
        remainder: Remainder | None = None,
        on_error: OnError = "raise",
        max_errors: int | None = 100,
    ) -> Any:
        """Returns a `tf.data.Dataset` with a signature. Each pass over it is a new epoch.

        It has a cardinality if the dataset has an index or `steps_per_epoch` is given, except under a
        `MultiWorkerMirroredStrategy`. Its attribute `loader` is the `Loader` behind it, which saves and restores the
        position. `to_numpy` describes the options from `seed` on in full.

        Args:
            columns: By default a batch is a dict. A list of names gives tuples, and one name gives that column alone.
            seed: Decides shuffles and random ops. It must be the same on every rank.
            epoch: Makes every iteration this epoch, instead of the next one.
            steps_per_epoch: Cuts one continuous stream of full batches into epochs of this many steps.
            threads: The number of threads that compute batches.
            prefetch: The most batches that are computed ahead.
            executor: `"threads"`, `"processes"` or `"ray"`.
            rank: This process's share of each step: a number, `"auto"`, a process group or a `DeviceMesh`.
            world_size: The number of ranks, if `rank` is a number.
            remainder: `"short"`, `"wrap"`, `"mask"` or `"drop"`, for a last step that is not full.
            on_error: `"raise"`, `"replace"` or `"mask"`, for a damaged record.
            max_errors: The most damaged records that are tolerated.

        Example:
            >>> pipeline = hr.from_arrays({"x": np.arange(4)}).batch(2).to_tensorflow("x")
            >>> len(pipeline), [batch.numpy().tolist() for batch in pipeline]
            (2, [[0, 1], [2, 3]])
        """
        from headrace._api.tensorflow import to_tensorflow

        return to_tensorflow(self, columns, options_among(locals()))

    def to_keras(
        self,
        x: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        seed: int = DEFAULT_SEED,
        epoch: int | None = None,
        steps_per_epoch: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        executor: Executor = "threads",
        rank: Rank = None,
        world_size: int | None = None,
        remainder: Remainder | None = None,
        on_error: OnError = "raise",
        max_errors: int | None = 100,
        **backend_options: Any,
    ) -> Any:
        """Returns a `KerasData`, which Keras takes in `fit`, `evaluate`, `predict` and `validation_data`.

        It works on the torch, JAX and TensorFlow backends. The dataset must be batched. The result has a position, so
        make another one for validation. `to_numpy` describes the options from `seed` on in full.

        Args:
            x: The model's input: a column's name, or a list or dict of names. A dataset from an iterable of `(x, y)`
                needs no names.
            y: The targets, in the same form.
            sample_weight: The weights of the samples, in the same form.
            seed: Decides shuffles and random ops. It must be the same on every rank.
            epoch: Makes every iteration this epoch, instead of the next one.
            steps_per_epoch: Cuts one continuous stream of full batches into epochs of this many steps.
            threads: The number of threads that compute batches.
            prefetch: The most batches that are computed ahead.
            executor: `"threads"`, `"processes"` or `"ray"`.
            rank: This process's share of each step: a number, `"auto"`, a process group or a `DeviceMesh`.
            world_size: The number of ranks, if `rank` is a number.
            remainder: `"short"`, `"wrap"`, `"mask"` or `"drop"`, for a last step that is not full.
            on_error: `"raise"`, `"replace"` or `"mask"`, for a damaged record.
            max_errors: The most damaged records that are tolerated.
            backend_options: The further arguments of `to_torch` or `to_jax` on those backends, such as `device`.

        Example:
            >>> import keras
            >>> model = keras.Sequential([keras.layers.Dense(1)])
            >>> model.compile("sgd", "mse")
            >>> points = hr.from_arrays({"x": np.ones((8, 3), np.float32), "y": np.ones((8, 1), np.float32)})
            >>> model.fit(points.shuffle().batch(4).to_keras("x", "y"), epochs=2, verbose=0).epoch
            [0, 1]
        """
        require_backend_options(backend_options)
        from headrace._api.keras.adapter import KerasData

        return KerasData(self, x, y, sample_weight, options_among(locals()) | backend_options)

    def write_tfrecord(self, folder: PathLike, *, shard_bytes: float = 128e6, overwrite: bool = False) -> int:
        """Writes the samples as standard TFRecord shards, and returns the number of samples.

        `hr.read_tfrecord(folder)` then gives the same columns, classes and roles. Shuffles and random ops are as with
        seed 0 in epoch 0. Call it before `batch`.

        Args:
            folder: A local folder that holds no other data. It reads as unfinished until all is written, and a call
                that failed can be repeated.
            shard_bytes: A new shard is begun past this size.
            overwrite: Whether to replace what an earlier call has finished there.

        Example:
            >>> hr.from_arrays({"x": np.arange(5)}).write_tfrecord("shards")
            5
            >>> hr.read_tfrecord("shards").batch(5)[0]["x"].tolist()
            [0, 1, 2, 3, 4]
        """
        from headrace._api.written_roles import roles_to_write
        from headrace._writing.shards import write_shards

        self._require_samples("write_tfrecord")
        return write_shards(self._plan, folder, shard_bytes, overwrite, roles_to_write(self._node))

    # Building

    def _with_chain(self, node: Node) -> "Dataset":
        return Dataset(node, self._batching)

    def _unbatched(self) -> "Dataset":
        return Dataset(self._node) if self._batching and not self._batching.is_given else self

    def _require_indexed_samples(self, method: str, reason: str = "") -> None:
        self._require_index(f"{method}()")
        self._require_samples(method, reason)

    def _require_index(self, method: str) -> None:
        if stream := stream_of(self._node):
            raise TypeError(f"{method} needs an index, {stream.lack_of_index}")

    def _require_samples(self, method: str, reason: str = "") -> None:
        if self._batching:
            advice = f"Call {method}() before {self._batching.method}()"
            raise ValueError(f"{advice}, {reason}." if reason else f"{advice}.")

    def _reordered(self, order: Order) -> "Dataset":
        return self._with_chain(reordered(self._node, order))

    def _applied(self, stage: Stage) -> "Dataset":
        return Dataset(Apply(self._node, stage), self._batching)

    def _relabelled(self, stage: Select | Rename) -> "Dataset":
        if self._batching and (self._batching.calls_functions or self._batching.padding):
            return self.map_batches(as_batch_function(stage), concurrent=True)
        return Dataset(Apply(self._node, stage), self._batching and self._batching.relabelled(stage))


def plan_of(dataset: Dataset) -> Plan:
    """For the command line."""
    return dataset._plan
