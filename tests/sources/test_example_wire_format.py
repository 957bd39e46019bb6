"""Every legal way of writing an Example gives what protobuf's own parser gives."""

import struct

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from support import example, sequence_example, tensorflow

import headrace as hr
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import HEAP
from headrace._sources.tfrecord.examples import ExampleParser
from headrace._sources.tfrecord.inference import infer_schema

DTYPES = {"bytes_list": "bytes", "float_list": "float32", "int64_list": "int64"}


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number):
    return lambda content: varint(number << 3 | 2) + varint(len(content)) + content


def message(*fields, unknown=True):
    return st.lists(st.one_of(*fields, *fields, *[UNKNOWN] * unknown), max_size=4).map(b"".join)


# Of each wire type, a group, and a known number with a wire type that it cannot have.
UNKNOWN = st.sampled_from(
    [b"\x38\x96\x01", b"\x39" + bytes(8), b"\x3a\x02hi", b"\x3d1234", b"\x3b\x08\x01\x3c", b"\x09" + bytes(8)]
)
INTEGER = st.integers(-(2**63), 2**63 - 1).map(varint)
FLOAT = st.floats(width=32, allow_nan=False).map(lambda value: struct.pack("<f", value))


def numbers(value, tag):
    return message(value.map(tag.__add__), st.lists(value, max_size=3).map(b"".join).map(field(1)))


FEATURE = message(
    message(st.binary(max_size=200).map(field(1))).map(field(1)),
    numbers(FLOAT, b"\x0d").map(field(2)),
    numbers(INTEGER, b"\x08").map(field(3)),
)


def entries(keys, value):
    # Protobuf's parsers disagree about unknown fields inside a map entry, so there are none.
    key = st.sampled_from(keys).map(str.encode).map(field(1))
    return message(message(key, value.map(field(2)), unknown=False).map(field(1)))


RECORD = message(
    entries(["a", "b", "é/x"], FEATURE).map(field(1)),
    entries(["steps", "more"], message(FEATURE.map(field(1)))).map(field(2)),
)


def kind_and_values(feature):
    kind = feature.WhichOneof("kind")
    return DTYPES.get(kind), list(getattr(feature, kind).value) if kind else []


def parsed(record, name, feature):
    column = ExampleParser({name: feature}, inferred=False).parse(Blobs.of([record] * 2), [name], HEAP)[name]
    first, second = column if isinstance(column, list) else column.tolist()
    assert first == second
    return first


@settings(max_examples=500)
@given(RECORD)
def test_follows_protobuf(record):
    theirs = tensorflow().train.SequenceExample.FromString(record)
    for name in ("a", "b", "é/x", ""):
        if name not in theirs.context.feature and name in theirs.feature_lists.feature_list:
            continue
        dtype, values = kind_and_values(theirs.context.feature.get(name, tensorflow().train.Feature()))
        assert parsed(record, name, hr.Feature(dtype or "int64", (None,))) == values
        if dtype:
            assert parsed(record, name, hr.Feature(dtype, (len(values),))) == values
        else:
            assert parsed(record, name, hr.Feature("int64", default=-7)) == -7
    for name in ("steps", "more"):
        steps = [kind_and_values(step) for step in theirs.feature_lists.feature_list[name].feature]
        dtypes = {dtype for dtype, values in steps if values} or {"int64"}
        feature = hr.Feature(min(dtypes), (None, None))
        if len(dtypes) == 1:
            assert parsed(record, name, feature) == [values for _, values in steps]
        else:
            with pytest.raises(RowError):
                parsed(record, name, feature)


@given(st.lists(RECORD, min_size=1, max_size=4))
def test_an_inferred_schema_fits_its_records_unless_kinds_conflict(records):
    kinds = {}
    for theirs in map(tensorflow().train.SequenceExample.FromString, records):
        lists = [((name,), step) for name, steps in theirs.feature_lists.feature_list.items() for step in steps.feature]
        for name, feature in [*theirs.context.feature.items(), *lists]:
            dtype, values = kind_and_values(feature)
            kinds.setdefault(name, set()).update([dtype] * bool(values))
    schema = infer_schema(Blobs.of(records))
    parser = ExampleParser(schema, inferred=True)
    if any(len(dtypes) > 1 for dtypes in kinds.values()):
        with pytest.raises(RowError):
            parser.parse(Blobs.of(records), list(schema), HEAP)
    else:
        assert {len(column) for column in parser.parse(Blobs.of(records), list(schema), HEAP).values()} <= {
            len(records)
        }


def test_damaged_records_are_refused_exactly_when_protobuf_refuses_them():
    rng = np.random.default_rng(0)
    seeds = example(a=[1, -1], b=[0.5, 2.0], c=[b"xy"]), sequence_example({"a": 1}, s=[[1, 2], [3]])
    refused = 0
    for _ in range(3000):
        record = bytearray(seeds[rng.integers(2)])
        record[rng.integers(len(record))] = rng.integers(128)
        record = bytes(record[: len(record) - rng.integers(2) * rng.integers(4)])
        accepted = hr._native.survey_examples(Blobs.of([record]).arrays)[0]
        try:
            tensorflow().train.SequenceExample.FromString(record)
        except DecodeError:
            refused += 1
            assert not accepted, record
        else:
            assert accepted, record
    assert 500 < refused < 2500
