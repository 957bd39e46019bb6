"""Example and SequenceExample, with inferred and declared schemas. An input is records with `_BETWEEN` them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fuzz.checks import clear_errors
from fuzz.encoding import example, feature_lists, field
from headrace import Feature
from headrace._core.blobs import Blobs
from headrace._core.memory import HEAP
from headrace._sources.tfrecord.examples import ExampleParser
from headrace._sources.tfrecord.inference import infer_schema

_BETWEEN = b"<|>"
_DECLARED = [
    ExampleParser({key: Feature(dtype, shape, default)}, inferred=False)
    for key, dtype, value in (
        ("i", "int64", 0),
        ("i", "uint8", 0),
        ("f", "float32", 0),
        ("b", bytes, b""),
        ("b", str, ""),
    )
    for shape, default in (((), None), ((2,), value), ((None,), None), ((None, 2), None), ((None, None), None))
]


def seeds() -> Iterator[bytes]:
    lists = feature_lists(i=[[1, 2], [3, 4]], f=[[0.5], []], b=[[b"x", b"y"]])
    unpacked = field(1, field(1, field(1, b"i") + field(2, field(3, field(1, 5) + field(1, 6)))))
    records = [example(i=[1], f=[0.5], b=[b"x"]), example(i=[-1, 300], f=[1.0, 2.0], b=[b"", b"\xff"], e=[])]
    records += [lists, example(i=[7]) + lists, unpacked, b"\x1b\x23\x24\x1c" + unpacked]
    for choice in range(len(_DECLARED)):
        yield bytes([choice]) + _BETWEEN.join([records[choice % len(records)], records[choice // 5]])


def blobs_of(content: bytes) -> Blobs:
    """In an allocation of just their size, so that reading a byte past the last is seen."""
    rows = Blobs.of(content.split(_BETWEEN))
    return Blobs(np.array(rows.buffer), rows.starts, rows.lengths)


def run(data: bytes, folder: Path) -> None:
    records = blobs_of(data[1:])
    parsers = [_DECLARED[sum(data[:1]) % len(_DECLARED)], ExampleParser(infer_schema(records), inferred=True)]
    if len(records) > 1:
        parsers.append(ExampleParser(infer_schema(records[:1]), inferred=True))
    for parser in parsers:
        with clear_errors(folder):
            columns = parser.parse(records, list(parser._schema), HEAP)
            assert all(len(list(column)) == len(records) for column in columns.values())
