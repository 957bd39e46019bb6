"""WebDataset inside a DataLoader. Resampling its shards keeps every worker busy, however few the shards are."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import webdataset as wds
from torch.utils import data

from headrace._cli.bench.loaders.data_loader import Collate
from headrace._cli.bench.work import Work


def batches(work: Work, workers: int, buffer: int) -> Iterable[Any]:
    collate = Collate(work)
    shards = wds.SimpleShardList(work.paths) if work.is_check else wds.ResampledShards(work.paths)
    shuffle = [] if work.is_check else [wds.shuffle(buffer, initial=buffer)]
    # Only what Headrace decodes too, so that nothing is unpickled.
    coded = [name for name, feature in work.columns.items() if feature.dtype != "bytes" or name.endswith(".gz")]
    decode = [wds.map(partial(_decoded, wds.Decoder([]), coded))] if coded else []
    batch = wds.batched(work.batch_size, collation_fn=collate.rows)
    pipeline = wds.DataPipeline(shards, wds.tarfile_to_samples(), *shuffle, *decode, batch)
    return data.DataLoader(pipeline, batch_size=None, num_workers=0 if work.is_check else workers, collate_fn=dict)


def _decoded(decoder: Any, names: list[str], sample: dict[str, Any]) -> dict[str, Any]:
    return sample | decoder({name: sample[name] for name in names})
