"""torch off the GPU. CUDA's protocol is checked against a simulated device; test_cuda.py uses a real one."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import numbers, picture, plain

import headrace as hr
import headrace.transforms as T
from headrace._frameworks import cuda

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PHOTOS = hr.from_arrays({"x": np.stack([picture(12, 14, seed=seed) for seed in range(24)]), "id": np.arange(24)})
RECIPES = {
    "imagenet": [T.RandomCrop(8), T.Normalize(MEAN, STD), T.ChannelsFirst()],
    "layout first": [T.ChannelsFirst(), T.ToDtype("float32", scale=True), T.Normalize(MEAN, STD)],
    "bfloat16": [T.Normalize(MEAN, STD), T.ChannelsFirst(), T.ToDtype(torch.bfloat16)],
    "float16": [T.ToDtype("float16", scale=True)],
    "only layout": [T.ChannelsFirst()],
}


class SimulatedStream:
    """Runs its copies only when something waits for them, as late as a real device may."""

    def __init__(self):
        self.queued, self.events, self.hosts, self.recorded = [], [], [], []

    def record_event(self):
        self.events.append(SimulatedEvent(self.queued))
        self.queued = []
        return self.events[-1]

    def wait_event(self, event):
        event.finish()


class SimulatedEvent:
    def __init__(self, checks):
        self.checks, self.done = checks, False

    def query(self):
        return self.done

    def finish(self):
        for read, expected in () if self.done else self.checks:
            assert read() == expected, "host memory was reused before its copy ran"
        self.done = True

    synchronize = finish


@pytest.fixture
def device(monkeypatch):
    import ctypes

    stream, created = SimulatedStream(), []

    def to_device(target, tensor):
        address, size = tensor.data_ptr(), tensor.nbytes
        stream.hosts.append((tensor.dtype, address))
        stream.queued.append((lambda: ctypes.string_at(address, size), ctypes.string_at(address, size)))
        return tensor.clone()

    blocks = stream.blocks = []
    monkeypatch.setattr(cuda.CudaTarget, "_to_device", to_device)
    monkeypatch.setattr(
        cuda.CudaTarget, "_pinned_block", lambda _, size: blocks.append(np.empty(size, np.uint8)) or blocks[-1]
    )
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, _: stream.recorded.append(tensor.data_ptr()))
    replacements = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "Stream": lambda _: created.append(stream) or stream,
        "stream": lambda _: nullcontext(),
        "device": lambda _: nullcontext(),
        "current_stream": lambda _: stream,
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    stream.created = created
    return stream


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
@pytest.mark.parametrize("recipe", RECIPES)
def test_trailing_ops_move_to_the_device_and_agree_with_the_host(device, recipe, memory_format):
    dataset = PHOTOS.transform("x", *RECIPES[recipe]).rename_columns(x="image").shuffle().batch(5)
    loader = dataset.to_torch(("image", "id"), device="cuda", memory_format=memory_format, threads=1)
    for (image, id), expected in zip(loader, dataset.to_torch(), strict=True):
        torch.testing.assert_close(image, expected["image"])
        assert image.is_contiguous(memory_format=memory_format or torch.contiguous_format)
        assert {image.data_ptr(), id.data_ptr()} <= set(device.recorded)
    assert {dtype for dtype, _ in device.hosts} == {torch.uint8, torch.int64}
    assert "on the device" in dataset.explain(device="cuda")


@pytest.mark.parametrize(
    "dataset",
    [
        PHOTOS.transform("x", T.Normalize(), T.RandomCrop(8)).batch(4),
        PHOTOS.transform("x", T.Normalize()).map(dict).batch(4),
        PHOTOS.transform("x", T.Normalize()).batch(4).map_batches(dict),
        PHOTOS.transform("x", T.Normalize()).batch(4, pad=0),
        PHOTOS.transform("x", T.Normalize()).transform(["x", "id"], lambda x, id: (x, id)).batch(4),
    ],
    ids=["crop", "map", "map_batches", "pad", "joint"],
)
def test_ops_that_something_follows_stay_on_the_host(device, dataset):
    assert "on the device" not in dataset.explain(device="cuda")
    assert plain(list(dataset.to_torch(device="cuda", threads=1))) == plain(list(dataset))


def test_every_copy_is_from_pinned_memory_that_outlives_it(device):
    tokens = hr.from_arrays({"tokens": [[id] * (id % 3) for id in range(24)], "name": ["text"] * 24})
    dataset = hr.zip([PHOTOS, tokens]).shuffle().repeat(20).batch(4)
    loader = dataset.to_torch(device="cuda", threads=1, prefetch=6, remainder="mask")
    for _ in range(2):
        expected = dataset.to_torch(epoch=loader.state_dict()["epoch"] + bool(device.events), remainder="mask")
        assert plain(list(loader)) == plain(list(expected))
    spans = [(block.ctypes.data, block.ctypes.data + block.nbytes) for block in device.blocks]
    assert all(any(start <= address < end for start, end in spans) for _, address in device.hosts if address)
    assert len(device.created) == 1
    assert all(event.done for event in device.events)
    assert len(device.blocks) < len(device.hosts) / 10


def test_a_cuda_loader_can_be_sent_to_another_process(device):
    loader = PHOTOS.batch(4).to_torch("id", device="cuda", threads=1)
    next(iter(loader))
    assert next(iter(pickle.loads(pickle.dumps(loader)))).tolist() == [0, 1, 2, 3]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_where_there_is_none():
    with pytest.raises(RuntimeError, match="Leave device out"):
        numbers(3).to_torch(device="cuda")


def test_other_devices_get_a_plain_copy():
    batch = next(iter(hr.from_arrays({"x": [1, 2], "t": [[1], []], "s": ["a", "b"]}).batch(2).to_torch(device="meta")))
    assert (batch["x"].is_meta, batch["t"].values.is_meta, batch["t"].offsets.is_meta) == (True,) * 3
    assert batch["s"] == ["a", "b"]


def test_on_device_runs_in_order_in_the_consumers_thread():
    import threading

    calls = []

    def double(batch):
        calls.append((threading.get_ident(), batch["id"][0].item()))
        return {"twice": batch["id"] * 2}

    assert torch.cat(list(numbers(6).batch(2).to_torch("twice", on_device=double))).tolist() == [0, 2, 4, 6, 8, 10]
    assert calls == [(threading.get_ident(), first) for first in (0, 2, 4)]


def test_bfloat16_and_channels_last_on_the_cpu():
    ours = PHOTOS.transform("x", *RECIPES["bfloat16"]).batch(24).to_torch("x", memory_format=torch.channels_last)
    floats = PHOTOS.transform("x", *RECIPES["bfloat16"][:2]).batch(24).to_torch("x")
    (images,) = ours
    assert torch.equal(images, next(iter(floats)).to(torch.bfloat16))
    assert images.is_contiguous(memory_format=torch.channels_last)


def test_plain_columns_are_written_straight_into_pinned_memory(device):
    loader = PHOTOS.transform("x", *RECIPES["imagenet"]).shuffle().batch(6).to_torch(device="cuda", threads=1)
    target, staged = loader._output.target, []
    target._pinned = lambda array: staged.append(not target._pool.holds(array)) or array
    list(loader)
    assert staged == [False] * 8
