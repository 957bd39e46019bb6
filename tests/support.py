"""What several test modules share. Files are written by other people's tools, never by Headrace."""

import io
import os
import socket
import subprocess
import sys
import textwrap
import threading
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
