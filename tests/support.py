"""What several test modules share. Files are written by other people's tools, never by Headrace."""

import io
import json
import os
import socket
import struct
import subprocess
import sys
import tarfile
import textwrap
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import headrace as hr

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public test files are not in ../shared")
needs_fashion_mnist = pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="dataset-fashion-mnist is not installed")


def shared_files(*patterns):
    return [
        pytest.param(path, id=path.name) for pattern in patterns for path in sorted(SHARED.glob(f"corpus/{pattern}"))
    ]


def tensorflow():
    import tensorflow

    return tensorflow


def feature(values):
    train = tensorflow().train
    if values is None:
        return train.Feature()
    values = np.ravel(np.array(values, object)).tolist()
    if values and isinstance(values[0], bytes):
        return train.Feature(bytes_list=train.BytesList(value=values))
    if values and isinstance(values[0], float):
        return train.Feature(float_list=train.FloatList(value=values))
    return train.Feature(int64_list=train.Int64List(value=values))


def example(**columns):
    train = tensorflow().train
    features = train.Features(feature={name: feature(values) for name, values in columns.items()})
    return train.Example(features=features).SerializeToString(deterministic=True)


def sequence_example(context, **lists):
    train = tensorflow().train
    steps = {name: train.FeatureList(feature=[feature(step) for step in steps]) for name, steps in lists.items()}
    return train.SequenceExample(
        context=train.Features(feature={name: feature(values) for name, values in context.items()}),
        feature_lists=train.FeatureLists(feature_list=steps),
    ).SerializeToString()


def write_records(path, payloads, compression=""):
    with tensorflow().io.TFRecordWriter(str(path), compression) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


def write_idx(path, array):
    code = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}[array.dtype.name]
    header = bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(header + array.astype(array.dtype.newbyteorder(">")).tobytes())
    return path


def picture(height, width, channels=3, seed=0):
    """Smooth shapes with grain, so that both a shift and a rounding error show."""
    rng = np.random.default_rng(seed)
    coarse = [Image.fromarray(rng.integers(0, 200, (5, 6), np.uint8)) for _ in range(channels)]
    smooth = np.dstack([plane.resize((width, height), Image.Resampling.BILINEAR) for plane in coarse])
    return smooth + rng.integers(0, 56, smooth.shape, np.uint8)


def encoded(image, format="JPEG", **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def pillow_pixels(file, mode="RGB"):
    image = Image.open(io.BytesIO(file))
    return np.atleast_3d((image.convert("RGBA") if image.mode == "P" else image).convert(mode))


def applied(value, *ops, seed=0):
    """The result of the ops on one value."""
    return next(iter(hr.from_arrays({"x": [value]}).transform("x", *ops).to_numpy("x", seed=seed, threads=0)))


def numbers(count):
    return hr.from_arrays({"id": np.arange(count)})


def ids(batches):
    return [int(value) for batch in batches for value in np.ravel(batch["id"])]


def plain(value):
    """Nested lists and tuples that compare equal only if dtypes, shapes and values do."""
    if isinstance(value, dict):
        return {name: plain(column) for name, column in value.items()}
    if isinstance(value, list | tuple | hr.Ragged):
        return [plain(row) for row in value]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array.dtype.name, array.shape, array.tobytes()
    return value


def samples_of(batches):
    return [plain(dict(zip(batch, row, strict=True))) for batch in batches for row in zip(*batch.values(), strict=True)]


def worker_threads():
    return [thread for thread in threading.enumerate() if thread.name == "headrace"]


def opened_by(process="self"):
    """What a process's descriptors lead to."""
    names = []
    for descriptor in Path(f"/proc/{process}/fd").iterdir():
        with suppress(FileNotFoundError):  # It has been closed since the listing.
            names.append(os.readlink(descriptor))
    return names


def run(*arguments, environment=None, **options):
    """Runs Python, and fails with its output unless it succeeds."""
    command, environment = [sys.executable, *map(str, arguments)], {**os.environ, **(environment or {})}
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment, **options)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-8000:]
    return result


def run_python(code, *arguments, **options):
    return run("-c", textwrap.dedent(code), *arguments, **options)


def run_pytest(path, **environment):
    return run("-m", "pytest", "-q", "--tb=short", path, environment=environment)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks, *arguments, **options):
    launch = f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    environment = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    return run("-m", "torch.distributed.run", *launch, *arguments, environment=environment, **options)


def variations(value, *ops, count=200):
    """The results of random ops on many copies of one value."""
    copies = hr.from_arrays({"x": [value]}).repeat(count).transform("x", *ops)
    return list(copies.to_numpy("x", threads=0))


def by_torchvision(function, image, *arguments, **options):
    import torch

    planes = torch.from_numpy(np.atleast_3d(image).transpose(2, 0, 1).copy())
    return function(planes, *arguments, **options).permute(1, 2, 0).numpy()


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_tar(path, members, mode="w", format=tarfile.GNU_FORMAT):
    with tarfile.open(path, mode, format=format) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


def write_beton(path, images, labels, arrays, notes):
    """Lays out what FFCV would. An image is JPEG bytes, or an array to store raw."""
    arguments = struct.pack("<32QQ", *arrays.shape[1:], *[0] * (33 - arrays.ndim), 13) + b'[["", "<f4"]]'
    fields = [(2, b"image", b""), (1, b"label", b""), (4, b"array", arguments), (5, b"note", b"")]
    page, rows, data, table = 2**21, b"", b"", b""
    for sample, (image, label, array, note) in enumerate(zip(images, labels, arrays, notes, strict=True)):
        is_raw = isinstance(image, np.ndarray)
        parts, pointers = [bytes(image), array.tobytes(), json.dumps(note).encode() + b"\0"], []
        for part in parts:
            pointers.append(page + len(data))
            table, data = struct.pack("<3Q", sample, pointers[-1], len(part)) + table, data + part
        height, width = image.shape[:2] if is_raw else (1, 1)
        rows += struct.pack("<BHHQ3xqQQQ", is_raw, width, height, pointers[0], label, *pointers[1:], len(parts[2]))
    head = struct.pack("<HHIQQ", 2, len(fields), page, len(labels), page + len(data))
    head += b"".join(struct.pack("<B16s1024s", *field) for field in fields) + rows
    path.write_bytes(head.ljust(page, b"\0") + data + table)
    return path


def write_tfds(folder, features, splits):
    """With TFDS's own encoders. Each split is a list of shards, and each shard a list of samples."""
    folder.mkdir(parents=True, exist_ok=True)
    features.save_config(folder)
    for name, shards in splits.items():
        for number, shard in enumerate(shards):
            path = folder / f"toy-{name}.tfrecord-{number:05}-of-{len(shards):05}"
            write_records(path, [features.serialize_example(sample) for sample in shard])
    described = [{"name": name, "shardLengths": [str(len(s)) for s in shards]} for name, shards in splits.items()]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "version": "1.0.0", "splits": described}))
    return folder


def headrace_command(*arguments):
    """Returns the exit code and all output."""
    result = subprocess.run([sys.executable, "-m", "headrace", *map(str, arguments)], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr
