"""What to write instead of the names that people bring from other libraries.

They come from tf.data, PyTorch's DataLoader, Hugging Face's datasets, WebDataset, Grain and torchvision. None of them
works here, so this table is read only to word an error.
"""

_ON_THREADS = "Headrace chooses its own threads, so leave it out. To set their number, pass threads= to the loader"
_READS_AHEAD = "A loader reads ahead by itself, so leave it out. To bound that, write dataset.to_numpy(prefetch=2)"
_TO_DEVICE = 'Write dataset.to_torch(device="cuda"), which pins memory and copies ahead of the step'
_MAKE_LOADER = "Write dataset.shuffle().batch(size).to_torch(), or to_numpy(), to_jax(), to_tensorflow() or to_keras()"
_SHARE_OUT = 'Write dataset.to_torch(rank="auto"), or pass rank= and world_size=, to give each process its share'
_SKIP_DAMAGE = 'Write dataset.to_numpy(on_error="replace"), or on_error="mask"'
_SEED = "Write dataset.to_numpy(seed=1). A function of yours gets a generator if it has a parameter rng"
_NO_BUFFER = "Write dataset.shuffle(), which permutes all samples with no buffer. shuffle(window=n) keeps reads local"
_PAD = "Write dataset.batch(size, pad=0)"
_COLLATE = "Write dataset.batch(size, collate=fn), or pad=0 if fn only pads"
_SELECT = 'Write dataset.select_columns("a", "b") with the columns to keep'
_TUPLES = 'Write dataset.to_torch(columns=("image", "label")), which gives tuples'
_TRANSFORM = 'Write dataset.transform("image", op, another_op), and keep the dataset that it returns'
_DECODE = 'Write dataset.transform("image", T.DecodeImage()), or another decoder'
_FROM_ARRAYS = 'Write hr.from_arrays({"x": x, "y": y}), which also takes a data frame or an Arrow table'
_FROM_ITERABLE = "Write hr.from_iterable(obj), with an iterable or a function that returns one"
_READ = "Write hr.read(path), which tells the format. For a data set that is loaded already, hr.from_sequence(obj)"
_CONCAT = "Write hr.concat([first, second])"
_MIX = "Write hr.mix([first, second], weights=[0.7, 0.3])"
_SPLIT = "Write train, test = dataset.split(0.9, 0.1)"
_SUBSET = "Write dataset.subset(indices)"
_RESAMPLE = 'Write dataset.resample(weights), or dataset.resample("balanced")'
_IN_ORDER = "Leave it out. Samples always arrive in the chain's order"
_ON_LOADER = "A dataset has no position. Make loader = dataset.to_numpy() once, and call this on the loader"
_CACHE_FOLDER = "Set the environment variable HEADRACE_CACHE to choose where downloads and indexes are kept"
_DROP_LAST = "Write dataset.batch(size, drop_last=True)"
_LOOP = "Write a for loop over the dataset, which gives each sample as a dict"
_ALL_FILES = "Pass all the files to one reader, as in hr.read_tfrecord(paths). It reads them in parallel"

# For each place, the names that people try there, with spaces between those that share their advice.
# A place with "()" has keywords, one with "=" has attributes that are assigned to, and the others have attributes.
# The name "itself" stands for any call of a class that users do not make, "*" for too many positional arguments, and
# "**" for any keyword that has no advice of its own.
HABITS: dict[str, dict[str, str]] = {
    "headrace": {
        "DataLoader StatefulDataLoader WebLoader": _MAKE_LOADER,
        "load load_dataset load_from_disk": _READ,
        "TFRecordDataset": "Write hr.read_tfrecord(paths)",
        "WebDataset read_webdataset": "Write hr.read_tar(paths)",
        "ArrayRecordDataSource": "Write hr.read_array_record(paths)",
        "ImageFolder image_dataset_from_directory": "Write hr.read_images(folder)",
        "DatasetFolder": "Write hr.read_folder(folder, suffixes)",
        "read_json from_json": "Write hr.read_jsonl(paths), for files with one JSON object on each line",
        "CsvDataset make_csv_dataset from_csv": "Write hr.read_csv(paths)",
        "from_parquet": "Write hr.read_parquet(paths)",
        "list_files": 'Pass a glob to a reader, as in hr.read_files({"image": "photos/*.jpg"})',
        "TensorDataset from_tensor_slices from_tensors from_dict from_numpy from_pandas from_polars": _FROM_ARRAYS,
        "MapDataset from_list source": "Write hr.from_sequence(obj), with anything that has len() and indexing",
        "range": 'Write hr.from_arrays({"index": np.arange(count)})',
        "IterableDataset IterDataset from_generator": _FROM_ITERABLE,
        "ConcatDataset ChainDataset concatenate concatenate_datasets": _CONCAT,
        "StackDataset": "Write hr.zip([first, second])",
        "RandomMix interleave_datasets sample_from_datasets": _MIX,
        "Subset": _SUBSET,
        "random_split": _SPLIT,
        "RandomSampler IndexSampler": "Write dataset.shuffle()",
        "WeightedRandomSampler": _RESAMPLE,
        "DistributedSampler ShardOptions ShardByJaxProcess split_by_node split_dataset_by_node": _SHARE_OUT,
        "default_collate": "Write dataset.batch(size), which stacks each column",
        "AUTOTUNE ReadOptions MultiprocessingOptions": _ON_THREADS,
        "FixedLenFeature Features Value": "Write hr.Feature(dtype, shape) for each column",
        "VarLenFeature RaggedFeature": "Write hr.Feature(dtype, (None,))",
        "manual_seed set_seed": _SEED,
    },
    "headrace.transforms": {
        "Compose Sequential": 'List the ops, as in dataset.transform("image", op, another_op)',
        "ToTensor ToTensorV2": "Write T.Normalize(), T.ChannelsFirst(). With a mean and a std, one Normalize does both",
        "ToImage PILToTensor ToPureTensor": "Write T.ChannelsFirst(). dataset.to_torch() makes the tensors",
        "ConvertImageDtype": 'Write T.ToDtype("float32", scale=True)',
        "ToPILImage": "Write T.Pillow(op) around a transform that takes a Pillow image",
        "Lambda": 'Pass the function itself, as in dataset.transform("image", fn)',
        "InterpolationMode": 'Pass a name, as in T.Resize(224, interpolation="bicubic")',
        "Decode DecodeJpeg DecodePng RGB": "Write T.DecodeImage(), which gives RGB",
        "HorizontalFlip": "Write T.RandomHorizontalFlip()",
        "VerticalFlip": "Write T.RandomVerticalFlip()",
        "OneOf": "Write T.RandomChoice([op, another_op])",
        "LongestMaxSize": "Write T.Resize(None, max_size=size)",
        "SmallestMaxSize": "Write T.Resize(size)",
        "Rescaling Normalization": "Write T.Normalize(), which scales uint8 to [0, 1] and takes a mean and a std",
        "Resizing": "Write T.Resize((height, width))",
        "RandomFlip": "Write T.RandomHorizontalFlip() or T.RandomVerticalFlip()",
        "RandomBrightness RandomContrast RandomBrightnessContrast": "Write T.ColorJitter(brightness=0.2, contrast=0.2)",
        "Resample": "Write T.DecodeAudio(sample_rate=16000)",
        "ConvertBoundingBoxFormat": "Write T.ConvertBoxes(format)",
        "SanitizeBoundingBoxes ClampBoundingBoxes": (
            'Give the column the role hr.Boxes(follow="label"). Boxes are then cut at the edges, and empty ones dropped'
        ),
        "FiveCrop TenCrop": "Write dataset.views(columns, views) for several crops of each image",
        (
            "AugMix AutoAugment ElasticTransform JPEG RandomAdjustSharpness RandomAutocontrast "
            "RandomChannelPermutation RandomEqualize RandomInvert RandomOrder RandomPerspective "
            "RandomPhotometricDistort RandomPosterize RandomResize RandomShortestSize"
        ): 'Pass the one from torchvision.transforms.v2, as in dataset.transform("image", op)',
        "v2 functional": "The ops are in headrace.transforms itself, and transform() also takes torchvision's own",
    },
    "Dataset": {
        "prefetch": _READS_AHEAD,
        "mp_prefetch": 'Write dataset.to_numpy(executor="processes") for worker processes',
        "prefetch_to_device pin_memory to cuda": _TO_DEVICE,
        "as_numpy_iterator to_iter_dataset to_iterable_dataset iter iter_batches numpy": (
            "Write loader = dataset.batch(size).to_numpy() once, and iterate the loader in each epoch"
        ),
        "with_format set_format to_dataloader to_loader loader pytorch to_pytorch torch": _MAKE_LOADER,
        "to_tf to_tf_dataset": "Write dataset.to_tensorflow(), or dataset.to_keras(x, y) for fit()",
        "to_tuple": _TUPLES,
        "batched": "Write dataset.batch(size)",
        "unbatched": "Write dataset.unbatch()",
        "padded_batch": _PAD,
        "ragged_batch": "Write dataset.batch(size), which gives an hr.Ragged where lengths differ",
        "bucket_by_sequence_length": "Write dataset.bucket(size), which needs no boundaries",
        "group_by_window": 'Write dataset.batch(size, by="column")',
        "interleave": f"{_ALL_FILES}. To mix datasets, write hr.mix([first, second])",
        "concat concatenate": _CONCAT,
        "mix": _MIX,
        "zip add_column": "Write hr.zip([dataset, other]), which puts their columns side by side",
        "enumerate map_with_index": 'Write hr.zip([dataset, hr.from_arrays({"index": np.arange(len(dataset))})])',
        "random_map": "Write dataset.map(fn), and give fn a parameter rng",
        "seed": _SEED,
        "apply pipe compose": "Call your function on the dataset, as in fn(dataset)",
        "with_transform set_transform transforms map_dict map_tuple": f"{_TRANSFORM}. dataset.map(fn) takes samples",
        "decode": _DECODE,
        "cast cast_column": 'Write dataset.transform("column", T.ToDtype(dtype)), or a decoder such as T.DecodeImage()',
        "select": f"{_SUBSET}, or dataset.filter(fn), or dataset.select_columns(names)",
        "slice": "Write dataset.skip(start).take(count), or dataset.subset(indices)",
        "sort": "Write dataset.subset(np.argsort(keys)). dataset.bucket(size) batches samples of similar length",
        "window": "Write dataset.batch(size) for groups of samples, or hr.read_tokens(paths, length) for tokens",
        "reduce scan unique take_while to_pandas to_list to_dict": _LOOP,
        "get_single_element first": "Write dataset[0]",
        "head limit": "Write dataset.take(count)",
        "train_test_split random_split": _SPLIT,
        "rejection_resample": _RESAMPLE,
        "remove_columns drop_columns": _SELECT,
        "rename rename_column": 'Write dataset.rename_columns(old="new")',
        "element_spec features": "Write dataset.schema",
        "column_names columns": "Write list(dataset.schema)",
        "class_names class_to_idx": "Write dataset.classes, which lists the names in the order of their labels",
        "targets labels": 'Write [sample["label"] for sample in dataset.select_columns("label")]',
        "samples imgs": 'Write [sample["path"] for sample in dataset.select_columns("path")] for the files of a folder',
        "cardinality num_rows with_length": "Write len(dataset)",
        "with_epoch": "Write dataset.to_numpy(steps_per_epoch=n) for epochs of a fixed length",
        "set_epoch state_dict load_state_dict": _ON_LOADER,
        "ignore_errors": _SKIP_DAMAGE,
        "options with_options": "Pass options to the loader, as in dataset.to_numpy(threads=4, seed=1)",
        "snapshot": "Write dataset.cache(path)",
        "save save_to_disk": "Write dataset.write_tfrecord(folder)",
        "flatten_indices": "Leave it out. A subset or a shuffle stores no data that could be rewritten",
    },
    "Dataset=": {"transform transforms target_transform": _TRANSFORM},
    "Loader": {
        "num_workers": "Write loader.report().threads",
        "prefetch": _READS_AHEAD,
        "pin_memory to cuda": _TO_DEVICE,
        "batch shuffle map filter transform repeat take skip cache unbatch": (
            "Call it on the dataset, before to_numpy() or to_torch() makes the loader"
        ),
        "get_state": "Write loader.state_dict()",
        "set_state": "Write loader.load_state_dict(state)",
        "next get_next": "Write next(iter(loader)) for one batch, or iterate the loader",
        "reset": "Leave it out. Each iteration begins the next epoch, and loader.set_epoch(epoch) chooses another",
        "shutdown": "Write loader.close()",
        "as_numpy_iterator": "Iterate the loader itself",
        "cardinality": "Write len(loader)",
        "epoch": 'Write loader.state_dict()["epoch"]',
    },
    "Loader=": {"collate_fn": _COLLATE, "drop_last": _DROP_LAST, "transform transforms": _TRANSFORM},
    "Dataset()": {
        "itself": "A reader makes one, such as hr.read(path), hr.from_arrays(mapping) or hr.from_sequence(obj)"
    },
    "Loader()": {"itself": _MAKE_LOADER},
    "shuffle()": {
        "buffer_size bufsize size initial": _NO_BUFFER,
        "reshuffle_each_iteration": "Write dataset.shuffle(reshuffle=False) for the same order in each epoch",
        "generator rng": "Write dataset.shuffle(seed=1)",
    },
    "batch()": {
        "batch_size batchsize": "Write dataset.batch(size), with the size first",
        "padded_shapes padding_values padding": _PAD,
    },
    "repeat()": {"num_epochs num_times nepochs": "Write dataset.repeat(count)"},
    "shard()": {"num_shards contiguous": f"Write dataset.shard(index, count), with the index first. {_SHARE_OUT}"},
    "split()": {"test_size train_size lengths": _SPLIT, "generator": "Write dataset.split(0.9, 0.1, seed=1)"},
    "cache()": {"filename cache_dir": "Write dataset.cache(path), with a folder"},
    "map()": {
        "batched batch_size": "Write dataset.map_batches(fn) for a function of whole batches",
        "input_columns": 'Write dataset.transform("column", fn) for a function of one column',
        "remove_columns": "Leave them out of the dict that fn returns, which replaces the sample",
        "with_indices": 'Add a column first, with hr.zip([dataset, hr.from_arrays({"index": np.arange(n)})])',
    },
    "filter()": {"input_columns": 'Write dataset.filter(fn, columns=["label"])'},
    "episodes()": {
        "max_ways": "Pass max_ways_upper_bound=",
        "num_ways n_way num_support n_shot k_shot num_query n_query": "Pass ways=, shots= and queries=",
    },
    "concat()": {"*": _CONCAT},
    "zip()": {"*": "Write hr.zip([first, second])"},
    "from_arrays()": {"* **": _FROM_ARRAYS},
    "from_iterable()": {"output_signature output_types output_shapes": "Leave it out. The first items tell the types"},
    "read_images()": {
        "root directory": "Write hr.read_images(folder)",
        "class_names": "Pass classes=",
        "is_valid_file": 'Pass globs of the files to leave out, as in exclude=["*.gif"]',
        "loader color_mode": 'Write dataset.transform("image", T.DecodeImage()), which takes a mode such as "GRAY"',
        "labels label_mode": 'Leave it out. The column "label" has the number of each image\'s subfolder',
        "subset": _SPLIT,
    },
    "read_csv()": {"sep delimiter": "Pass separator=", "dtype": "Pass dtypes=", "column_names": "Pass names="},
    "read_tar()": {"resampled": "Write hr.read_tar(paths).shuffle().repeat()", "urls": "Write hr.read_tar(paths)"},
    "to_numpy()": {"device sharding": "Write dataset.to_torch(device=device), or dataset.to_jax(device=device)"},
    "an op()": {
        "p": "Write T.RandomApply([op], p=0.5)",
        "always_apply": "Pass p=1 to an op that has a probability",
        "method": "Pass interpolation=",
        "height width": "Pass the size as (height, width)",
        "seed generator": _SEED,
    },
    "a call of your function()": {
        "num_parallel_calls num_proc num_workers": (
            'Pass concurrent=True if several threads may call the function, or give the loader executor="processes"'
        ),
        "fn_kwargs": "Bind the arguments yourself, with functools.partial(fn, ...)",
        "load_from_cache_file keep_in_memory cache_file_name": "Results are kept only if dataset.cache() follows",
    },
    "any call()": {
        "batch_size": "Write dataset.batch(size)",
        "drop_last drop_remainder drop_last_batch partial": _DROP_LAST,
        "collate_fn collation_fn batch_fn": _COLLATE,
        "shuffle shuffle_files shardshuffle shuffle_buffer_size": _NO_BUFFER,
        "sampler": (
            'Write dataset.shuffle(), dataset.resample(weights) or dataset.subset(indices), and rank="auto" on the '
            "loader in place of a DistributedSampler"
        ),
        "batch_sampler": 'Write dataset.bucket(size), dataset.batch(size, by="column") or dataset.episodes()',
        (
            "num_workers workers worker_count num_threads num_proc num_parallel_calls num_parallel_reads read_options"
        ): _ON_THREADS,
        "use_multiprocessing multiprocessing_context": 'Write dataset.to_torch(executor="processes")',
        "persistent_workers": "Leave it out. A loader keeps its worker processes from one epoch to the next",
        "prefetch_factor prefetch_buffer_size worker_buffer_size max_queue_size buffer_size": _READS_AHEAD,
        "pin_memory pin_memory_device non_blocking": _TO_DEVICE,
        "seed generator worker_init_fn": _SEED,
        "num_replicas shard_options nodesplitter": _SHARE_OUT,
        "workersplitter": "Leave it out. A loader shares the samples out among its own workers",
        "deterministic in_order": _IN_ORDER,
        "timeout": 'Leave it out. For a store that does not answer, give the reader storage_options={"patience": 60}',
        "num_epochs epochs": "Iterate the loader once for each epoch, or write dataset.repeat(count)",
        "handler ignore_errors": _SKIP_DAMAGE,
        "transform transforms target_transform operations": _TRANSFORM,
        "image_size": 'Write dataset.transform("image", T.DecodeImage(), T.Resize((height, width)))',
        "validation_split": _SPLIT,
        "as_supervised label_cols": _TUPLES,
        "columns usecols": _SELECT,
        "compression compression_type": "Leave it out. A reader tells the compression by itself",
        "streaming": "Leave it out. A reader fetches records as they are needed",
        "cache_dir": _CACHE_FOLDER,
        "data_files data_dir filenames": "Pass the path first, as in hr.read(path)",
    },
}


def advice_for(name: str, *places: str) -> str | None:
    """A sentence or two, from the first of these places that knows the name."""
    for place in places:
        for names, advice in HABITS.get(place, {}).items():
            if name in names.split():
                return f"{advice}."
    return None
