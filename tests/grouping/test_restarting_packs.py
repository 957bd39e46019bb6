"""An indexed `pack` starts without sorting, copying or scanning again, and its packs are those of plain best-fit."""

import json
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import plain

import headrace as hr
from headrace._engine import lengths as finding
from headrace._engine import stored_lengths
from headrace._order.keys import permute
from headrace._plan.best_fit import count_packs, packs_of


def plain_best_fit(lengths, capacity):
    packs, waiting = [], []
    for position in sorted(range(len(lengths)), key=lambda position: -lengths[position]):
        fitting = [entry for entry in waiting if entry[0] >= lengths[position]]
        if fitting:
            room, number = min(fitting, key=lambda entry: entry[0])
            waiting.remove((room, number))
        else:
            room, number = capacity, len(packs)
            packs.append([])
        packs[number].append(position)
        waiting.append((room - lengths[position], number))
    return packs


@settings(max_examples=40)
@given(st.lists(st.integers(0, 12), max_size=60), st.integers(12, 30), st.sampled_from([1, 10**6]))
def test_packs_are_those_of_plain_best_fit(lengths, capacity, scale):
    expected = plain_best_fit(lengths, capacity)
    scaled = np.array(lengths, np.int64) * scale
    assert hr.Ragged(*packs_of(scaled, capacity * scale)).tolist() == expected
    assert count_packs(scaled, capacity * scale) == len(expected)


@pytest.mark.parametrize("length", [257, 1024, 5003])
def test_a_permutation_is_the_same_for_few_positions_as_for_all(length):
    key, positions = np.array([-7]), np.arange(length)
    in_pieces = [permute(key, positions[start : start + 50], length) for start in range(0, length, 50)]
    assert np.array_equal(permute(key, positions, length), np.concatenate(in_pieces))


@pytest.fixture
def scans(monkeypatch, cache):
    """Gets an entry for each scan."""
    made, scan = [], finding.scan_by_record
    monkeypatch.setattr(finding, "scan_by_record", lambda *arguments: made.append(None) or scan(*arguments))
    monkeypatch.setattr(stored_lengths, "_FEWEST_STORED", 1)
    return made


def outcome(groups):
    loader = groups.to_numpy(threads=0)
    return plain(list(loader)), loader.state_dict()


@pytest.mark.parametrize(
    "grouped",
    [
        lambda data: data.shuffle().pack(9),
        lambda data: data.split(0.3, 0.7)[1].repeat(2).rename_columns(tokens="t").shuffle().pack(5, truncate=True),
        lambda data: data.shard(1, 3).bucket(max_tokens=20),
    ],
)
def test_arrays_are_measured_in_place_as_a_scan_would(scans, monkeypatch, grouped):
    lengths = np.arange(50) * 5 % 9
    data = hr.from_arrays({"tokens": hr.Ragged(np.arange(lengths.sum()), np.r_[0, lengths.cumsum()])})
    monkeypatch.setattr(finding, "_STEP", 16)
    in_place = outcome(grouped(data))
    assert not scans
    monkeypatch.setattr(finding, "_columns_in_memory", lambda chain: None)
    assert outcome(grouped(data)) == in_place
    assert scans


def test_a_too_long_array_is_named_unless_it_is_left_out():
    data = hr.from_arrays({"tokens": hr.Ragged(np.arange(12), [0, 1, 3, 12])})
    with pytest.raises(hr.RecordError, match=r"record 2.*its length of 9 is above"):
        data.pack(4)
    assert len(data.take(2).pack(4)) == 1
    assert len(hr.from_arrays({"tokens": hr.Ragged(np.arange(3), [0, 1, 3])}).take(0).pack(4)) == 0


def sequences(path, lengths=None):
    if lengths:
        rows = [{"tokens": [7] * length, "length": length, "other": 1} for length in lengths]
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return hr.read_jsonl(path)


def packs(data, length=6, **options):
    return outcome(data.shuffle().pack(length, **{"lengths": "length", **options}))


def test_files_are_scanned_once_and_again_when_anything_differs(scans, tmp_path, monkeypatch):
    path = tmp_path / "a.jsonl"
    first = packs(sequences(path, [1, 5, 3, 3, 2, 4]))
    assert packs(sequences(path)) == first
    assert len(scans) == 1
    variations = [
        lambda: packs(sequences(path), 7),
        lambda: packs(sequences(path), 4, truncate=True),
        lambda: packs(sequences(path).shard(0, 2)),
        lambda: packs(sequences(path).shard(1, 2)),
        lambda: packs(sequences(path).subset([0, 1])),
        lambda: packs(sequences(path).subset([2, 4])),
        lambda: packs(hr.concat([sequences(path)] * 2)),
        lambda: packs(sequences(path, [5, 5, 5, 1, 1, 1])),  # A file of the same size.
    ]
    with_entries = [variation() for variation in variations]
    with pytest.raises(hr.RecordError, match="above the pack's 4"):
        packs(sequences(path), 4)
    monkeypatch.setattr(stored_lengths, "_FEWEST_STORED", 100)
    sequences(path, [1, 5, 3, 3, 2, 4])
    assert [variation() for variation in variations] == with_entries


def test_lengths_from_code_or_memory_are_not_stored(scans, tmp_path, cache):
    packs(sequences(tmp_path / "a.jsonl", [1, 5]).map(dict))
    packs(hr.from_arrays({"tokens": [[1], [1, 2]]}), lengths=None)
    assert len(scans) == 2
    assert not (cache / "lengths-v1").exists()


def test_an_entry_has_a_fixed_form_and_a_damaged_one_is_replaced(scans, tmp_path, cache):
    path = tmp_path / "a.jsonl"
    expected = packs(sequences(path, [1, 5, 3]))
    (entry,) = cache.glob("lengths-v1/*.index")
    sound = entry.read_bytes()
    assert sound[:8] + sound[40:-4] == b"HRLENS\0\1" + bytes.fromhex("0200000000000000 01000000 05000000 03000000")
    assert sound[-4:] == zlib.crc32(sound[:-4]).to_bytes(4, "little")
    for damaged in (b"", sound[:-1], sound + b"\0", sound[:48] + b"\2" + sound[49:]):
        entry.write_bytes(damaged)
        assert packs(sequences(path)) == expected
        assert entry.read_bytes() == sound


def test_a_cache_folder_that_cannot_be_written_costs_only_the_scan(scans, tmp_path, cache):
    data = sequences(tmp_path / "a.jsonl", [1, 5, 3])
    (cache / "lengths-v1").write_text("not a folder")
    assert packs(data) == packs(data)
    assert len(scans) == 2
