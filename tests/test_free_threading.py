"""What threads share must hold without the GIL. scripts/free-threaded runs these on a Python that has none."""

import gzip
import json
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import encoded, picture, plain, run_python, write_files, write_tar

import headrace as hr
import headrace.transforms as T
from headrace._engine.pool import BufferPool

pytestmark = pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free-threaded Python")

THREADS, COUNT = 6, 96


def all_at_once(work):
    start = threading.Barrier(THREADS)

    def after_the_others(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(after_the_others, range(THREADS)))


def test_the_gil_stays_off():
    code = """
        import sys, numpy as np, headrace as hr, headrace.transforms as T
        images = hr.from_arrays({"image": np.zeros((8, 9, 9, 3), np.uint8)}).transform("image", T.RandomResizedCrop(4))
        print(len(list(images.batch(2).to_numpy())), sys._is_gil_enabled())
    """
    assert run_python(code).stdout.split() == ["4", "False"]


def test_the_pool_never_leases_a_block_twice():
    pool = BufferPool(max_idle=3, pools_everything=True)

    def fill_and_check(number):
        for _ in range(5000):
            block = pool.allocate(256)
            block[:] = number
            if (block != number).any():
                return False
        return True

    assert all(all_at_once(fill_and_check))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared-by-threads")
    photos = [encoded(picture(40, 48, seed=seed), "PNG" if seed % 3 else "JPEG") for seed in range(COUNT)]
    write_files(folder, {f"images/{id % 4}/{id}.jpg": photo for id, photo in enumerate(photos)})
    write_tar(folder / "a.tar.gz", {f"{id}.jpg": photo for id, photo in enumerate(photos)}, "w:gz")
    rows = [json.dumps({"tokens": [id] * (1 + id % 7), "length": 1 + id % 7}) for id in range(COUNT)]
    (folder / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(rows).encode()))
    hr.from_arrays({"id": np.arange(COUNT), "x": np.arange(COUNT * 8).reshape(COUNT, 8)}).write_tfrecord(folder / "ids")
    return folder


def cropped(images):
    return images.shuffle().transform("image", T.RandomResizedCrop(16), T.RandAugment())


CHAINS = {
    "images": lambda folder: cropped(hr.read_images(folder / "images").transform("image", T.DecodeImage())),
    "inflated shards": lambda folder: hr.read_tar(folder / "a.tar.gz").shuffle(),
    "small records": lambda folder: hr.read_tfrecord(folder / "ids").shuffle().repeat(20),
    "a cache in memory": lambda folder: cropped(
        hr.read_images(folder / "images").transform("image", T.DecodeImage()).cache()
    ),
    "a cache on disk": lambda folder: hr.read_tfrecord(folder / "ids").cache(folder / "cache").shuffle(),
    "packs": lambda folder: hr.read_jsonl(folder / "a.jsonl.gz").shuffle().pack(16, lengths="length"),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_loaders_that_share_a_dataset_give_what_one_thread_does(folder, cache, chain):
    def two_epochs(dataset, threads):
        with dataset.batch(8).to_numpy(threads=threads) as loader:
            return plain([*loader, *loader])

    shared = CHAINS[chain](folder)
    results = all_at_once(lambda _: two_epochs(shared, threads=4))
    assert results == [two_epochs(CHAINS[chain](folder), threads=0)] * THREADS
    assert not sys._is_gil_enabled()
