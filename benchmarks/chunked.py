"""MDS, LitData and ArrayRecord beside their own loaders: shuffled small rows, and photos with a random resized crop."""

import gzip
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from fashion_mnist import FOLDER
from harness import Contender, Output, _output_of, first_epochs, in_new_process, print_rates, race

from headrace._core.machine import available_cpus

ROWS, ROW_BATCH = 20_000, 256
PHOTOS, PHOTO_BATCH, SIZE = 512, 64, 224
SHARDS = 8
PACKAGES = {"MDS": "streaming", "LitData": "litdata", "ArrayRecord": "array_record"}

os.environ.update(LITDATA_DISABLE_VERSION_CHECK="1", HF_HUB_OFFLINE="1", AWS_EC2_METADATA_DISABLED="true")

Samples = list[tuple[Any, int]]


def small_rows() -> Samples:
    images = gzip.decompress((FOLDER / "train-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FOLDER / "train-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return list(zip(pixels[:ROWS], labels[8:][:ROWS], strict=True))


def photo_files(folder: Path) -> Samples:
    from photos import listing

    paths, labels, _ = listing(folder)
    return [(Path(paths[n % len(paths)]).read_bytes(), labels[n % len(paths)]) for n in range(PHOTOS)]


def write_mds(folder: Path, samples: Samples) -> None:
    from streaming import MDSWriter

    encoding = "bytes" if isinstance(samples[0][0], bytes) else "ndarray:uint8:28,28"
    size_limit = sum(memoryview(image).nbytes for image, _ in samples) // SHARDS
    with MDSWriter(out=str(folder), columns={"image": encoding, "label": "int"}, size_limit=size_limit) as writer:
        for image, label in samples:
            writer.write({"image": image, "label": label})


def write_litdata(folder: Path, samples: Samples) -> None:
    from litdata.streaming.writer import BinaryWriter
    from litdata.types import Jpeg

    writer = BinaryWriter(str(folder), chunk_size=len(samples) // SHARDS)
    for number, (image, label) in enumerate(samples):
        writer[number] = {"image": Jpeg(bytes=image) if isinstance(image, bytes) else image, "label": label}
    writer.done()
    writer.merge()


def write_array_record(folder: Path, samples: Samples) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    import headrace as hr

    images, labels = zip(*samples, strict=True)
    columns = {"image": [bytes(image) for image in images], "label": np.array(labels)}
    hr.from_arrays(columns).write_tfrecord(folder.with_name(f"{folder.name}-examples"))
    examples = hr.read_tfrecord(folder.with_name(f"{folder.name}-examples"), "raw").batch(len(samples))[0]["record"]
    folder.mkdir()
    for shard in range(SHARDS):
        writer = ArrayRecordWriter(str(folder / f"{shard}.array_record"), "group_size:1")
        for example in examples[shard::SHARDS]:
            writer.write(example)
        writer.close()


WRITERS = {"MDS": write_mds, "LitData": write_litdata, "ArrayRecord": write_array_record}


def write_all(formats: list[str], photos: Path, folder: Path) -> None:
    for kind, samples in (("rows", small_rows()), ("photos", photo_files(photos))):
        for format in formats:
            WRITERS[format](folder / f"{format}-{kind}", samples)


def headrace(format: str, folder: Path, are_photos: bool) -> Any:
    import headrace as hr
    import headrace.transforms as T
    from headrace._cli.bench.loaders.ours import random_crops

    reader = {"MDS": hr.read_mds, "LitData": hr.read_litdata, "ArrayRecord": hr.read_array_record}[format]
    dataset = reader(folder).shuffle()
    if are_photos:
        return random_crops(dataset, "image", SIZE).batch(PHOTO_BATCH).to_numpy(("image", "label"))
    if format == "ArrayRecord":
        dataset = dataset.transform("image", T.DecodeRaw("uint8", (28, 28)))
    return dataset.batch(ROW_BATCH).to_numpy(("image", "label"))


def stacked_rows(samples: list[dict[str, Any]]) -> tuple[Any, Any]:
    """It takes a fraction of the time of torch's default collation."""
    return np.stack([sample["image"] for sample in samples]), np.array([sample["label"] for sample in samples])


def cropped_photos(samples: list[dict[str, Any]]) -> tuple[Any, Any]:
    """With torchvision's decoder and its uint8 kernels."""
    import torch
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    augment = v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()])
    crops = []
    for sample in samples:
        file = torch.frombuffer(bytearray(sample["image"]), dtype=torch.uint8)
        crops.append(augment(decode_image(file, mode="RGB")))
    return torch.stack(crops), torch.tensor([sample["label"] for sample in samples])


def loader_options(are_photos: bool, workers: int) -> dict[str, Any]:
    return {
        "batch_size": PHOTO_BATCH if are_photos else ROW_BATCH,
        "collate_fn": cropped_photos if are_photos else stacked_rows,
        "num_workers": workers,
        "persistent_workers": workers > 0,
        "multiprocessing_context": "fork" if workers else None,
    }


def mosaic(folder: Path, are_photos: bool, workers: int) -> Any:
    from streaming import StreamingDataset
    from torch.utils.data import DataLoader

    options = loader_options(are_photos, workers)
    batch = options["batch_size"]
    # Each process needs a folder name of its own, as the library refuses to share one.
    own_folder = folder.with_name(f"{folder.name}-{workers}")
    own_folder.symlink_to(folder)
    return DataLoader(StreamingDataset(local=str(own_folder), shuffle=True, batch_size=batch), **options)


def lightning(folder: Path, are_photos: bool, workers: int) -> Any:
    from litdata import StreamingDataset
    from litdata.streaming.serializers import BytesSerializer
    from torch.utils.data import DataLoader

    options = loader_options(are_photos, workers)
    # Its own decoding falls back to Pillow for some photos.
    dataset = StreamingDataset(str(folder), shuffle=True, drop_last=False, serializers={"jpeg": BytesSerializer()})
    dataset.set_batch_size(options["batch_size"])
    dataset.set_num_workers(workers)
    return DataLoader(dataset, **options)


class ParsedRecords:
    """The package's data source, with protobuf's parser, as Grain's users write it."""

    def __init__(self, folder: Path, are_photos: bool) -> None:
        from tensorflow_datasets.proto import tf_example_pb2

        self._paths = sorted(map(str, folder.iterdir()))
        self._parse: Callable[[bytes], Any] = tf_example_pb2.Example.FromString
        self._are_photos = are_photos

    @cached_property
    def _source(self) -> Any:
        """Each worker opens its own, as the package crashes in a fork of a process that has used it."""
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        return ArrayRecordDataSource(self._paths)

    def __len__(self) -> int:
        return PHOTOS if self._are_photos else ROWS

    def __getitem__(self, index: int) -> dict[str, Any]:
        features = self._parse(self._source[index]).features.feature
        image = features["image"].bytes_list.value[0]
        if not self._are_photos:
            image = np.frombuffer(image, np.uint8).reshape(28, 28)
        return {"image": image, "label": features["label"].int64_list.value[0]}


def array_record(folder: Path, are_photos: bool, workers: int) -> Any:
    from torch.utils.data import DataLoader

    return DataLoader(ParsedRecords(folder, are_photos), shuffle=True, **loader_options(are_photos, workers))


PEERS: dict[str, tuple[str, Callable[[Path, bool, int], Iterable[Any]]]] = {
    "MDS": ("MosaicML Streaming", mosaic),
    "LitData": ("LitData", lightning),
    "ArrayRecord": ("ArrayRecordDataSource", array_record),
}


def contenders(format: str, folder: Path, are_photos: bool) -> Iterator[tuple[str, Contender]]:
    ours = partial(headrace, format, folder, are_photos)
    yield "Headrace", ours
    if format == "ArrayRecord" and not are_photos:
        yield "Headrace, opening and a first epoch", partial(first_epochs, ours)
    title, peer = PEERS[format]
    # Small rows may cost less to read than to send between processes.
    for workers in (available_cpus(),) if are_photos else (0, available_cpus()):
        yield f"{title}, {workers} workers", partial(peer, folder, are_photos, workers)


def summary(epoch: Iterable[tuple[Any, Any]]) -> Output:
    """The mean of a few hundred random crops varies by more than the usual tolerance."""
    return _output_of(epoch)._replace(tolerance=0.08)


def run(photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    formats = [format for format, package in PACKAGES.items() if find_spec(package)]
    for format in PACKAGES.keys() - formats:
        print(f"\n{format} is left out, as the package {PACKAGES[format]} is not installed.")
    folder.mkdir(parents=True, exist_ok=True)
    in_new_process(write_all, formats, photos, folder)
    for format in formats:
        for kind, title in (("rows", "shuffled small rows"), ("photos", "photos with a random resized crop")):
            entries = dict(contenders(format, folder / f"{format}-{kind}", kind == "photos"))
            print_rates(f"{format}, {title}", race(entries, rounds, seconds / 4, summary))
