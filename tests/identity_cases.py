"""The chains whose cache keys and fingerprints `test_golden_identities` pins.

Run as a program, it prints them as in golden/identities_v1.json. Take a new case's values from the earliest release
that has it, and never change those that are there.
"""

import enum
import hashlib
import json
import os
import re
import shutil
import struct
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from deeplake_files import fixed_deeplake
from meta_dataset_files import spec_for
from support import ROOT, numbers, write_beton, write_files, write_idx, write_tar

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._sources.getters import DeepLake

PIXELS = np.arange(4 * 8 * 8 * 3).reshape(4, 8, 8, 3).astype(np.uint8)
PPM = b"P6 8 8 255\n" + PIXELS[0].tobytes()
MODIFIED_NS = 1_700_000_000 * 10**9
ZARR_ARRAY = {
    **{"zarr_format": 2, "shape": [3], "chunks": [3], "dtype": "|u1", "order": "C", "fill_value": 0},
    **{"compressor": None, "filters": None},
}


def field(number, content):
    """Of a protobuf message, for fewer than 128 bytes. Importing TensorFlow would take longer than all these tests."""
    return bytes([number << 3 | 2, len(content)]) + content


def record(image, label):
    features = {b"image": field(1, field(1, image)), b"label": field(3, field(1, bytes([label])))}
    entries = [field(1, field(1, name) + field(2, value)) for name, value in features.items()]
    payload = field(1, b"".join(entries))
    length = struct.pack("<Q", len(payload))
    return b"".join(part + struct.pack("<I", _native.masked_crc32c(part)) for part in (length, payload))


def records(label, count=4):
    return b"".join(record(b"image %d" % number, label) for number in range(count))


def write_inputs(folder):
    tfds_info = {"name": "toy", "version": "1.0.0", "splits": [{"name": "train", "shardLengths": ["4"]}]}
    graph = {"root": ["left", "right"], "left": [0, 1], "right": [2, 3]}
    coco = {
        "images": [{"id": 1, "file_name": "cat/0.ppm"}],
        "categories": [{"id": 7, "name": "cat"}],
        "annotations": [{"id": 2, "image_id": 1, "category_id": 7, "bbox": [1, 2, 3, 4]}],
    }
    contents = {
        "coco.json": json.dumps(coco).encode(),
        "yolo/images/0.ppm": PPM,
        "yolo/labels/0.txt": b"0 0.5 0.5 0.25 0.25\n",
        "rows.tfrecord": records(1),
        "rows.jsonl": b'{"id": 1, "tokens": [1, 2], "text": "a"}\n{"id": 2, "tokens": [3], "text": "b"}\n',
        "rows.csv": b"id,kind\n0,cat\n1,dog\n",
        "rows.zarr/.zarray": json.dumps(ZARR_ARRAY).encode(),
        "rows.zarr/0": b"\1\2\3",
        "tokens.bin": np.arange(41, dtype="<u2").tobytes(),
        "photos/cat/0.ppm": PPM,
        "photos/dog/0.ppm": PPM,
        "tfds/dataset_info.json": json.dumps(tfds_info).encode(),
        "tfds/toy-train.tfrecord-00000-of-00001": records(2),
        "meta/dataset_spec.json": json.dumps(spec_for([4] * 4, graphs=[graph])).encode(),
        **{f"meta/{label}.tfrecords": records(label) for label in range(4)},
    }
    write_files(folder, contents)
    write_files(folder, fixed_deeplake("lake"))
    write_idx(folder / "images.idx", PIXELS[..., 0])
    write_tar(folder / "rows.tar", {"0.cls": b"1", "0.ppm": PPM, "1.cls": b"0", "1.ppm": PPM})
    write_beton(folder / "rows.beton", PIXELS, range(4), np.float32(PIXELS[:, 0]), [{}] * 4)
    for name in ("rows.parquet", "rows.arrow", "rows.h5", "rows.array_record"):
        shutil.copy(ROOT / "tests" / "golden" / name, folder)  # Each release of their writers gives other bytes.
    for name in ("mds", "litdata"):
        shutil.copytree(ROOT / "tests" / "golden" / name, folder / name)
    for path in folder.rglob("*"):
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))


class Squares(hr.Source):
    schema = {  # noqa: RUF012
        "id": hr.Feature("int64", default=-1),
        "planes": hr.Feature("uint8", (3, None, None), channels_first=True),
        "name": hr.Feature(str, default="it's"),
        "other": hr.Feature(None, None),
    }
    length = 5
    fingerprint = "squares"

    def read(self, ids, columns):
        raise NotImplementedError


class Invert(T.Op):
    def apply(self, value, parameters):
        return 255 - value


class Described(Invert):
    def __repr__(self):
        return "Described(level=3)"


class Thumbnail(T.Resize):
    pass


class Luma(T.Grayscale):
    pass


class Mode(enum.Enum):
    BILINEAR = "bilinear"


class Resize:
    """Stands in for torchvision's, whose attributes differ between its versions."""

    __module__ = "torchvision.transforms.v2"

    def __init__(self):
        self.size, self.interpolation, self._private = [4, 4], Mode.BILINEAR, 1

    def __call__(self, image):
        return image


def unchanged(value, *settings, factor=2):
    return value


def is_even(sample):
    return sample["id"] % 2 == 0


def waveforms():
    return hr.from_arrays({"x": np.zeros((2, 8), np.float32)})


def images():
    return hr.from_arrays({"x": PIXELS})


def files():
    return hr.from_arrays({"x": [PPM]})


def others():
    return numbers(12).rename_columns(id="other")


def labelled():
    return hr.from_arrays({"label": np.arange(12) % 3, "kind": np.arange(12) // 4})


def sequences():
    return hr.from_arrays({"tokens": [[7] * (1 + n % 4) for n in range(12)], "size": 1 + np.arange(12) % 4})


def with_roles():
    scenes = hr.from_arrays({"x": PIXELS, "mask": PIXELS[..., 0], "boxes": np.ones((4, 1, 4)), "labels": [[1]] * 4})
    boxes = hr.Boxes("xywh", follow="labels", normalized=True, min_size=2)
    return scenes.transform({"x": hr.Image(), "mask": hr.Mask(255, scale=1.0), "boxes": boxes}, T.Resize((4, 4)))


def with_instances(op):
    masks = hr.Masks.encode([[[1, 1, 3, 1, 3, 3]]])
    columns = {"x": PIXELS, "boxes": [[[1, 1, 3, 3]]] * 4, "masks": [masks] * 4, "points": np.ones((4, 1, 2, 3))}
    roles = {"x": hr.Image(), "boxes": hr.Boxes(), "masks": hr.Masks(), "points": hr.Keypoints([(0, 1)])}
    return hr.from_arrays(columns).transform(roles, op)


def with_our_objects():
    """Objects and classes of Headrace's, among the arguments of a function, are stored by the name of the class."""
    ragged = next(iter(sequences().batch(2)))["tokens"]
    objects = [numbers(1), numbers(1).to_numpy(), ragged, hr.Feature("int8"), hr.Mask(), T.Pad(1), T.Op()]
    public = [getattr(hr, name) for name in ("Boxes", "Image", "ReadError", "RecordError", "Source")]
    return numbers(3).map(partial(unchanged, *objects, *public, T.RandomCrop))


def sources(folder):
    """Each is named after its reader."""
    return {
        "from_arrays": hr.from_arrays({"x": PIXELS, "tokens": [[1], [], [2, 3], [4]], "text": list("abcd")}),
        "from_sequence": hr.from_sequence([(1, "a"), (2, "b")]),
        "from_sequence of a dataset": hr.from_sequence(numbers(3)),
        "from_sequence of a Ragged": hr.from_sequence(next(iter(sequences().batch(2)))["tokens"]),
        "from_sequence of Deep Lake": hr.from_sequence(DeepLake([0, 1]), "x"),
        "from_source": hr.from_source(Squares()),
        "read_array_record": hr.read_array_record(folder / "rows.array_record"),
        "read_coco": hr.read_coco(folder / "coco.json", folder / "photos"),
        "read_litdata": hr.read_litdata(folder / "litdata"),
        "read_mds": hr.read_mds(folder / "mds"),
        "read_yolo": hr.read_yolo(folder / "yolo"),
        "read_arrow": hr.read_arrow(folder / "rows.arrow"),
        "read_csv": hr.read_csv(folder / "rows.csv", label="kind"),
        "read_hdf5": hr.read_hdf5(folder / "rows.h5"),
        "read_zarr": hr.read_zarr(folder / "rows.zarr"),
        "read_beton": hr.read_beton(folder / "rows.beton"),
        "read_deeplake": hr.read_deeplake(folder / "lake"),
        "read_files": hr.read_files({"cat": folder / "photos/cat", "dog": folder / "photos/dog"}),
        "read_folder": hr.read_folder(folder / "photos", [".bmp", ".ppm", ".pgm"]),
        "read_idx": hr.read_idx({"x": folder / "images.idx"}),
        "read_images": hr.read_images(folder / "photos"),
        "read_jsonl": hr.read_jsonl(folder / "rows.jsonl"),
        "read_meta_dataset": hr.read_meta_dataset(folder / "meta", "train"),
        "read_parquet": hr.read_parquet(folder / "rows.parquet"),
        "read_tar": hr.read_tar(folder / "rows.tar"),
        "read_tfds": hr.read_tfds(folder / "tfds", "train"),
        "read_tfrecord": hr.read_tfrecord(folder / "rows.tfrecord"),
        "read_tokens": hr.read_tokens(folder / "tokens.bin", 4, stride=3),
    }


def ops(folder):
    """Each is named after its op."""
    return {
        "AmplitudeToDB": waveforms().transform("x", T.AmplitudeToDB(top_db=80)),
        "CenterClip": waveforms().transform("x", T.CenterClip(0.5, sample_rate=8)),
        "CenterCrop": images().transform("x", T.CenterCrop((4, 6))),
        "ChannelsFirst": images().transform("x", T.ChannelsFirst()),
        "ConvertBoxes": with_instances(T.ConvertBoxes("cxcywh", normalized=True)),
        "DecodeAudio": files().transform("x", T.DecodeAudio(16000, mono=True)),
        "DecodeImage": files().transform("x", T.DecodeImage("GRAY", dtype=np.uint16)),
        "DecodeImage as a draft": files().transform("x", T.DecodeImage(draft=True), T.Resize(4)),
        "DecodeImage as a draft with no resize": files().transform("x", T.DecodeImage(draft=True)),
        "DecodeNpy": files().transform("x", T.DecodeNpy("points", dtype="float32")),
        "DecodeRaw": files().transform("x", T.DecodeRaw("uint8", (-1,), little_endian=False)),
        "DecodeTensor": files().transform("x", T.DecodeTensor("float32", [2, 3])),
        "DrawMasks": with_instances(T.DrawMasks()),
        "GaussianBlur": images().transform("x", T.GaussianBlur(3, sigma=1.5)),
        "Grayscale": images().transform("x", T.Grayscale(3)),
        "Grayscale subclass": images().transform("x", Luma()),
        "LetterBox": images().transform("x", T.LetterBox((4, 6))),
        "MelSpectrogram": waveforms().transform("x", T.MelSpectrogram(8, 4, n_mels=2)),
        "Normalize": images().transform("x", T.Normalize(np.float32([0.1, 0.2, 0.3]), std=[0.5, 0.5, 0.25])),
        "Op": images().transform("x", Invert()),
        "Op with a repr": images().transform("x", Described()),
        "Pad": images().transform("x", T.Pad(2, fill=(1, 2, 3))),
        "ReadFile": numbers(2).transform("id", T.ReadFile(str(folder / "photos/cat/{}.ppm"))),
        "Resize": images().transform("x", T.Resize(4, interpolation=Mode.BILINEAR, antialias=False)),
        "Resize subclass": images().transform("x", Thumbnail(size=4)),
        "Resize with roles": with_roles(),
        "ResizeToBucket": images().transform("x", T.ResizeToBucket([(4, 4), (2, 6)])),
        "ToDtype": images().transform("x", T.ToDtype("float32", scale=True)),
        "Torchvision": images().transform("x", Resize()),
    }


def stages():
    return {
        "function": images().transform("x", unchanged),
        "partial": images().transform("x", partial(unchanged, factor=(0.5, None))),
        "joint": hr.from_arrays({"x": PIXELS, "y": PIXELS}).transform(["x", "y"], T.Pad(1), T.CenterCrop(3)),
        "map": numbers(3).map(unchanged),
        "map with our objects": with_our_objects(),
        "map_batches": numbers(3).map_batches(unchanged),
        "select_columns": labelled().select_columns("kind", "label"),
        "rename_columns": labelled().rename_columns(label="y", kind="z"),
        "cache": numbers(3).cache(version=2).shuffle().cache(),
        "concat": hr.concat([numbers(3), numbers(4).shuffle()]),
        "zip": hr.zip([numbers(12).skip(2).take(4), others().subset([3, 1]).repeat(2)]),
        "zip of parts": hr.zip([numbers(12).split(0.5, 0.5, seed=3)[1], others().shard(1, 2)]),
        "mix": hr.mix([numbers(3), numbers(4)], [1, 2], 9),
        "mix with source_id": hr.mix([numbers(3), numbers(4)], source_id=True),
    }


def orders_and_groups(folder):
    meta = hr.read_meta_dataset(folder / "meta", "train")
    return {
        "shuffle": numbers(12).shuffle().shuffle(),
        "shuffle with options": numbers(12).shuffle(4, seed=5, reshuffle=False),
        "repeat": numbers(12).repeat(),
        "resample classes": labelled().resample(),
        "resample samples": numbers(1200).resample(np.arange(1200), 7),
        "filter": numbers(12).filter(is_even, "id"),
        "episodes": labelled().episodes(ways=2, shots=1, queries=1),
        "episodes with options": labelled().episodes(5, None, (1, 2), 1, "kind", seed=3, reshuffle=False, min_ways=2),
        "episodes with a hierarchy": meta.episodes(3, min_ways=2),
        "pack": sequences().pack(6, lengths="size"),
        "bucket": sequences().bucket(2, "size", drop_last=True),
        "bucket with a budget": sequences().bucket(by="size", max_tokens=8, window=6, multiple_of=2),
    }


def streams(folder):
    """Each is named after its reader, or after the operator that has no index."""
    shards = hr.read_tfrecord(folder / "rows.tfrecord", stream=True)
    return {
        "from_iterable": hr.from_iterable([{"id": 1}]).skip(1).take(2).repeat(3).repeat(),
        "from_iterable of batches": hr.from_iterable([{"id": [1]}], batched=True),
        "read_jsonl as a stream": hr.read_jsonl(folder / "rows.jsonl", stream=True),
        "read_tar as a stream": hr.read_tar(folder / "rows.tar", stream=True).shuffle(4),
        "read_tfrecord as a stream": shards.shuffle(4, seed=5, reshuffle=False).take(3),
        "filter with no index": numbers(12).shuffle().filter(is_even).take(3),
        "pack with no index": sequences().map(unchanged).pack(6, "tokens").repeat(2),
        "bucket with no index": sequences().map(unchanged).bucket(2, "tokens"),
    }


def cache_key(dataset, folder):
    """With placeholders for what no test can fix: the folder, each file's time of change, and hashes of those."""
    key = dataset.cache(folder / "samples", version="1")._node.store._key()
    for path in folder.rglob("*"):
        status = path.stat()
        hashed = hashlib.sha256(f"{path}\n{status.st_mtime_ns}\n{status.st_size}".encode()).hexdigest()[:32]
        key = key.replace(hashed, "<hash of path, time and size>")
        key = key.replace(str(status.st_ctime_ns), "<time of change>")
    key = re.sub(r"^(read_(coco|yolo)\(.*?\)) [0-9a-f]{64}", r"\1 <hash of options and stamps>", key)
    return key.replace(str(folder), "<folder>")


def fingerprint(dataset):
    return dataset.to_numpy(threads=0).state_dict()["fingerprint"]


def identities(folder):
    """The folder must be that of `write_inputs`."""
    cacheable = sources(folder) | ops(folder) | stages()
    resumable = sources(folder) | stages() | orders_and_groups(folder) | streams(folder)
    return {
        "cache keys": {name: cache_key(dataset, folder) for name, dataset in cacheable.items()},
        "fingerprints": {name: fingerprint(dataset) for name, dataset in resumable.items()},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        inputs = Path(temporary).resolve() / "inputs"
        os.environ["HEADRACE_CACHE"] = str(inputs.with_name("cache"))
        write_inputs(inputs)
        json.dump(identities(inputs), sys.stdout, indent=1)
        print()
