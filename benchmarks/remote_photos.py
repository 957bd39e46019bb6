"""The work of `photos` on shards in a distant store, with a cache a tenth of their size."""

import io
import logging
import os
import random
import tarfile
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from harness import in_new_process, print_rates, race
from photos import BATCH, SIZE, listing
from remote import LATENCY, WINDOW_SHARE_OF_CACHE, largest_sizes, size_of, use_cache, write_sidecar
from slow_server import SlowServer

SAMPLES, SHARDS, CACHE_SHARE = 16_000, 80, 0.1
WINDOW = int(SAMPLES * CACHE_SHARE * WINDOW_SHARE_OF_CACHE)
# LitData's guide wants the cache well above workers x chunks fetched ahead x chunk size, so its chunks are smaller.
# With a margin near 1, its workers stall for 30 s at a time, waiting for room.
CHUNKS_AHEAD, CACHE_MARGIN = 4, 3
LITDATA_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "ENABLE_STATUS_REPORT": "0",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
}
# MosaicML's py1s shuffle keeps the fewest shards in use. The cache must hold those that are read ahead too.
MOSAIC_SHARDS_IN_CACHE = 16


def samples(folder: Path) -> list[tuple[str, int]]:
    paths, labels, _ = listing(folder)
    repeated = [(paths[number % len(paths)], labels[number % len(paths)]) for number in range(SAMPLES)]
    random.Random(0).shuffle(repeated)
    return repeated


def write_tars(folder: Path, destination: Path) -> None:
    destination.mkdir(parents=True)
    numbered = list(enumerate(samples(folder)))
    for shard in range(SHARDS):
        with tarfile.open(destination / f"{shard:02}.tar", "w") as tar:
            for number, (path, label) in numbered[shard::SHARDS]:
                for extension, data in {"jpg": Path(path).read_bytes(), "cls": b"%d" % label}.items():
                    member = tarfile.TarInfo(f"{number:06}.{extension}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    write_sidecar(destination)


def write_chunks(folder: Path, destination: Path, chunk_bytes: int) -> None:
    """With the writer that `litdata.optimize` uses. The JPEGs keep their bytes."""
    os.environ.update(LITDATA_ENVIRONMENT)
    import litdata
    from litdata.streaming import Cache

    destination.mkdir()
    chunks = Cache(str(destination), chunk_bytes=chunk_bytes)
    for number, (path, label) in enumerate(samples(folder)):
        chunks[number] = (litdata.Jpeg(path=path), label)
    chunks.done()
    chunks.merge()


def use_local_store(options: dict[str, str]) -> None:
    """MosaicML Streaming takes its endpoint and keys from the environment only. It imports transformers."""
    os.environ.update(
        S3_ENDPOINT_URL=options["endpoint"],
        AWS_ACCESS_KEY_ID=options["access_key_id"],
        AWS_SECRET_ACCESS_KEY=options["secret_access_key"],
        AWS_DEFAULT_REGION=options["region"],
        AWS_EC2_METADATA_DISABLED="true",
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
    )


def write_mds(folder: Path, destination: Path, shard_bytes: int, options: dict[str, str]) -> None:
    """The JPEGs keep their bytes, and are decoded as for WebDataset. Its own `jpeg` type would use Pillow."""
    use_local_store(options)
    from streaming import MDSWriter

    with MDSWriter(out=str(destination), columns={"jpg": "bytes", "cls": "int"}, size_limit=shard_bytes) as writer:
        for path, label in samples(folder):
            writer.write({"jpg": Path(path).read_bytes(), "cls": label})


def headrace(bucket: str, options: dict[str, str], cache: Path, limit: int) -> Any:
    import headrace as hr
    from headrace._cli.bench.loaders.ours import random_crops

    use_cache(cache, limit)
    photos = hr.read_tar(f"s3://{bucket}/", storage_options=options).shuffle(window=WINDOW)
    return random_crops(photos, "jpg", SIZE).batch(BATCH).to_torch(("jpg", "cls"))


def augment(recipe: Any, sample: tuple[Any, int]) -> tuple[Any, int]:
    return recipe(sample[0]), sample[1]


def augmentation() -> Any:
    from torchvision.transforms import v2

    return partial(augment, v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()]))


def decode(sample: dict[str, bytes]) -> tuple[Any, int]:
    """To a uint8 tensor, as LitData does and torchvision advises for speed."""
    import torch
    from torchvision.io import decode_image

    return decode_image(torch.frombuffer(bytearray(sample["jpg"]), dtype=torch.uint8), "RGB"), int(sample["cls"])


def web_dataset(url: str, workers: int, cache: Path | None = None, limit: int = 0) -> Any:
    import webdataset as wds
    from webdataset.cache import FileCache, StreamingOpen

    # By default it enforces the limit only every 30 s, which here would be after the whole data set is cached.
    opener = FileCache(str(cache), cache_size=limit, cache_cleanup_interval=0) if cache else StreamingOpen()
    photos = wds.WebDataset(f"{url}/{{00..{SHARDS - 1}}}.tar", shardshuffle=SHARDS)
    photos.pipeline = [opener if isinstance(stage, StreamingOpen) else stage for stage in photos.pipeline]
    batches = photos.shuffle(WINDOW // workers).map(decode).map(augmentation()).batched(BATCH)
    return wds.WebLoader(batches, batch_size=None, num_workers=workers, persistent_workers=True)


def allow_plain_http(worker: int) -> None:
    """LitData's fast downloader has no option for an endpoint without TLS."""
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


def lit_data(bucket: str, options: dict[str, str], workers: int, cache: Path, limit: int) -> Any:
    os.environ.update(LITDATA_ENVIRONMENT)
    import litdata

    logging.getLogger("litdata.streaming.dataset").setLevel(logging.ERROR)  # It warns of any cache below 25 GB.
    photos = litdata.StreamingDataset(
        f"s3://{bucket}",
        cache_dir=str(cache),
        shuffle=True,
        max_cache_size=limit,
        max_pre_download=CHUNKS_AHEAD,
        transform=augmentation(),
        storage_options={
            "endpoint_url": options["endpoint"],
            "aws_access_key_id": options["access_key_id"],
            "aws_secret_access_key": options["secret_access_key"],
            "region_name": options["region"],
        },
    )
    return litdata.StreamingDataLoader(
        photos, batch_size=BATCH, num_workers=workers, persistent_workers=True, worker_init_fn=allow_plain_http
    )


def decoded_batch(recipe: Any, batch: list[dict[str, bytes]]) -> Any:
    from torch.utils.data import default_collate

    return default_collate([recipe(decode(sample)) for sample in batch])


def mosaic(bucket: str, options: dict[str, str], workers: int, cache: Path, limit: int) -> Any:
    use_local_store(options)
    from streaming import StreamingDataset
    from torch.utils.data import DataLoader

    photos = StreamingDataset(
        remote=f"s3://{bucket}",
        local=str(cache),
        batch_size=BATCH,
        shuffle=True,
        shuffle_algo="py1s",
        num_canonical_nodes=1,
        predownload=max(BATCH, WINDOW // workers),
        cache_limit=limit,
    )
    collate = partial(decoded_batch, augmentation())
    return DataLoader(photos, batch_size=BATCH, num_workers=workers, persistent_workers=True, collate_fn=collate)


def run(photo_folder: Path, folder: Path, cores: int, rounds: int) -> None:
    store, workers = folder / "store", min(cores, SHARDS)
    in_new_process(write_tars, photo_folder, store / "tars")
    size = size_of(store / "tars")
    limit = int(size * CACHE_SHARE)
    in_new_process(write_chunks, photo_folder, store / "chunks", limit // (workers * CHUNKS_AHEAD * CACHE_MARGIN))
    # The same shards under a name for each contender, to tell their requests apart.
    for bucket in ("streamed", "cached"):
        (store / bucket).symlink_to("tars")

    with SlowServer(store, LATENCY) as server:
        url, options = server.url, server.s3_options
        in_new_process(write_mds, photo_folder, store / "mds", limit // MOSAIC_SHARDS_IN_CACHE, options)
        mds = f"MosaicML Streaming {metadata.version('mosaicml-streaming')}, {workers} workers"
        wds, lit = (f"{name} {metadata.version(name)}, {workers} workers" for name in ("WebDataset", "LitData"))
        contenders = {
            "Headrace": partial(headrace, "tars", options, folder / "tars", limit),
            f"{wds}, no cache": partial(web_dataset, f"{url}/streamed", workers),
            f"{wds}, cache": partial(web_dataset, f"{url}/cached", workers, folder / "cached", limit),
            lit: partial(lit_data, "chunks", options, workers, folder / "chunks", limit),
            mds: partial(mosaic, "mds", options, workers, folder / "mds", limit),
        }
        buckets = ("tars", "streamed", "cached", "chunks", "mds")
        with largest_sizes([folder / bucket for bucket in buckets], 0.1) as largest:
            rates = race(contenders, rounds, seconds=1e-9)  # One epoch a turn, so that the epochs can be counted.

    print_rates(f"Photos in {size / 1e6:.0f} MB of remote shards, with a window of {WINDOW}", rates)
    print(f"\n| Loader | Downloaded an epoch | Requests an epoch | Largest cache, MB (limit {limit / 1e6:.1f}) |")
    print("|---|--:|--:|--:|")
    epochs = rounds + 1  # The race begins with an epoch that checks the output.
    for name, bucket, cache in zip(contenders, buckets, largest, strict=True):
        sizes = [request.size for request in server.served if request.path.partition("/")[0] == bucket]
        share = sum(sizes) / epochs / size_of(store / bucket)
        print(f"| {name} | {share:.2f}x | {len(sizes) / epochs:,.0f} | {cache / 1e6:.1f} |", flush=True)
