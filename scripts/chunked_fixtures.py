"""Writes `tests/chunked_fixtures` again with MosaicML Streaming and LitData, which the tests do not need.

The committed files are from mosaicml-streaming 0.13.0 and litdata 0.2.78. With those installed, run

    PYTHONPATH=tests python scripts/chunked_fixtures.py
"""

import shutil

import chunked_samples as samples
import numpy as np
import torch
from chunked_samples import COUNT, FIXTURES, TYPED_COUNT
from litdata import TokensLoader, types
from litdata.streaming.writer import BinaryWriter
from streaming import MDSWriter
from streaming.base.util import merge_index

ROW_COLUMNS = {"id": "int", "text": "str", "x": "ndarray:uint8:2,3", "steps": "ndarray:int32"}


def write_mds(name, columns, rows, **options):
    with MDSWriter(out=str(FIXTURES / "mds" / name), columns=columns, **options) as writer:
        for row in rows:
            writer.write(row)


def write_litdata(name, rows, chunk_size=9, **options):
    writer = BinaryWriter(str(FIXTURES / "litdata" / name), chunk_size=chunk_size, **options)
    for number, row in enumerate(rows):
        writer[number] = row
    writer.done()
    writer.merge()


def write_all_mds():
    rows = [samples.row(number) for number in range(COUNT)]
    write_mds("rows", ROW_COLUMNS, rows, size_limit=700, hashes=["sha1"])
    for compression in samples.MDS_COMPRESSIONS:
        write_mds(compression.partition(":")[0], ROW_COLUMNS, rows, size_limit=1000, compression=compression)
    write_mds("merged/0", ROW_COLUMNS, rows[:10])
    write_mds("merged/1", ROW_COLUMNS, rows[10:], compression="gz")
    merge_index(str(FIXTURES / "mds/merged"), keep_local=True)

    columns = {name: encoding for name, (encoding, _) in samples.mds_values(0).items()}
    typed = [{name: value for name, (_, value) in samples.mds_values(n).items()} for n in range(TYPED_COUNT)]
    write_mds("types", columns, typed)


def litdata_values(number):
    return {
        "int": -number,
        "float": number / 3,
        "bool": number == 1,
        "str": "日本語" * number,
        "text": types.Text(text=f"thé {number}"),
        "bytes": b"\0\xff" * number,
        "jpeg": types.Jpeg(bytes=samples.jpeg(number)),
        "image": types.Image(bytes=samples.jpeg(number)),
        "audio": types.Audio(bytes=b"RIFF%d" % number),
        "video": types.Video(bytes=b"film%d" % number),
        "pil": samples.image(number),
        "jpegs": types.JpegArray(images=[samples.jpeg(number)]),
        "numpy": np.full((number + 1, 2), number, np.float16),
        "vector": np.full(4, number, np.float32),
        "tensor": torch.full((2, 3), -number, dtype=torch.int16),
        "scalar tensor": torch.tensor(number),
        "tensor vector": torch.arange(number),
        "numbers": list(range(number)),
        "json": [samples.nested(number)],
        "meta": samples.nested(number),
        "pickle": {number},
    }


def write_all_litdata():
    rows = [samples.row(number) for number in range(COUNT)]
    write_litdata("rows", rows)
    for level in samples.LITDATA_LEVELS:
        write_litdata(level, rows, 12, compression="zstd", compression_level=level, compression_batch_size=5)
    write_litdata("tuples", [(row["x"], row["id"]) for row in rows], COUNT)
    write_litdata("values", [row["text"] for row in rows], COUNT)
    table_rows = [samples.table_row(number) for number in range(COUNT)]
    write_litdata("table", table_rows)
    write_litdata("zstd-table", table_rows, 12, compression="zstd")
    write_litdata("tokens", map(samples.document, range(COUNT)), 40, item_loader=TokensLoader())
    typed = [litdata_values(number) for number in range(TYPED_COUNT)]
    for values in typed:
        del values["meta"]["huge"]  # As a field of its own, it would have to be an int64.
    write_litdata("types", typed)


if __name__ == "__main__":
    shutil.rmtree(FIXTURES, ignore_errors=True)
    write_all_mds()
    write_all_litdata()
