"""Damaged or unknown Deep Lake data gives an error that names it, and edits of any kind find the right rows."""

import json
import pickle
import random
import shutil
import struct

import lz4.block
import lz4.frame
import numpy as np
import pytest
from deeplake_files import unpack_deeplake
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from headrace._sources.deeplake import version4
from headrace._sources.deeplake.headers import CutShort, header_of
from headrace._sources.deeplake.layout import NO_SAMPLE, Chunk, Framing
from headrace._sources.deeplake.lz4_data import inflated
from headrace._storage.file import File


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {major: unpack_deeplake(major, tmp_path_factory.mktemp("lake"), "rows") for major in (3, 4)}


@pytest.fixture
def lake3(originals, tmp_path):
    return shutil.copytree(originals[3], tmp_path / "rows")


@pytest.fixture
def lake4(originals, tmp_path):
    return shutil.copytree(originals[4], tmp_path / "rows")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def first_commit(lake):
    return next(lake.glob("_deeplake_log/[!_]*/0000000001*"))


def edit_log(lake, old, new):
    path = first_commit(lake)
    text = lz4.block.decompress(path.read_bytes()).decode()
    assert old in text
    path.write_bytes(lz4.block.compress(text.replace(old, new).encode()))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"addBlock"', '"heavyRemap"', "the action 'heavyRemap'"),
        ('"hs":', '"fo":[3],"hs":', "The column 'id' .* has files .* unknown key 'fo'"),
        ('"c":[""]', '"c":["other"]', "another data set"),
        ('"c":"lz4"', '"c":"zstd"', "The column 'text' .* has chunks that are compressed as zstd"),
        ('"f":{"t":"1"', '"f":{"t":"9"', "unknown format '9'"),
        ('"x":"', '"x":"../', "no name of a file inside it"),
        ('"n":[9]', '"n":[4000000000]', "too small for its 4,000,000,000 samples"),
        ('"n":[9]', '"n":[9e99]', "no count of rows"),
        ('"n":[9]', '"n":[10]', "it has 9 samples, and should have 10"),
    ],
)
def test_an_unknown_or_impossible_log_is_refused_by_name(lake4, old, new, message):
    edit_log(lake4, old, new)
    with pytest.raises(ValueError, match=message):
        list(hr.read_deeplake(lake4))


def test_a_lost_commit_and_a_newer_release_are_named(lake4):
    first_commit(lake4).unlink()
    with pytest.raises(ValueError, match="lacks commit 1"):
        hr.read_deeplake(lake4)
    (lake4 / "_deeplake_log/_meta/0000000002m00000000.jsonl").write_text('{"setMinReader":{"minReader":5}}')
    with pytest.raises(ValueError, match="reader of version 5"):
        hr.read_deeplake(lake4)


def test_a_pickled_history_is_never_loaded(lake3):
    (lake3 / "version_control_info.json").unlink()
    (lake3 / "version_control_info").write_bytes(pickle.dumps(SystemExit))
    assert len(hr.read_deeplake(lake3)) == 23
    (lake3 / "versions/abc").mkdir(parents=True)
    with pytest.raises(ValueError, match="is pickled in version_control_info"):
        hr.read_deeplake(lake3)


def test_class_names_are_not_lost_silently(lake3):
    (lake3 / "label/tensor_info.json").write_bytes(b"")
    with pytest.raises(ValueError, match=r"label/tensor_info\.json is damaged"):
        hr.read_deeplake(lake3)


def test_a_tensor_of_objects_is_refused_and_the_others_read(lake3):
    edit_json(lake3 / "id/tensor_meta.json", dtype="object")
    with pytest.raises(ValueError, match=r"The column 'id' .* holds values of the type object"):
        hr.read_deeplake(lake3)[0]
    with pytest.raises(ValueError, match="The column 'id'"):
        hr.read_deeplake(lake3, columns="id")
    assert len(list(hr.read_deeplake(lake3, columns=["label", "text"]))) == 23


def test_a_cut_chunk_spoils_only_its_rows_and_a_lost_one_is_named(lake3):
    chunk = max((lake3 / "image/chunks").iterdir(), key=lambda path: path.stat().st_size)
    chunk.write_bytes(chunk.read_bytes()[:-1])
    dataset = hr.read_deeplake(lake3)
    with pytest.raises(hr.RecordError, match=f"column 'image': its chunk .*{chunk.name} .* shorter than its header"):
        list(dataset)
    assert len(list(dataset.select_columns("id"))) == 23
    chunk.unlink()
    with pytest.raises(FileNotFoundError, match=chunk.name):
        hr.read_deeplake(lake3)


@pytest.mark.parametrize("major", [3, 4])
def test_any_changed_byte_gives_rows_or_an_error_that_names_the_data(request, major):
    lake = request.getfixturevalue(f"lake{major}")
    files = sorted(path for path in lake.rglob("*") if path.is_file() and path.stat().st_size)
    files = [path for path in files if not path.relative_to(lake).parts[0].endswith(("_id", "_shape"))]
    rng = random.Random(0)
    errors = []
    for path in rng.choices(files, k=25):
        content = path.read_bytes()
        place = rng.randrange(min(len(content), 60))
        path.write_bytes(content[:place] + rng.randbytes(1) + content[place + 1 :])
        try:
            list(hr.read_deeplake(lake).batch(23).to_numpy(threads=0))
        except (ValueError, OSError) as error:
            errors.append(str(error))
        path.write_bytes(content)
    assert errors
    assert [error for error in errors if str(lake) not in error] == []


def test_lz4_of_both_forms_is_read_within_its_limit():
    for compress in (lz4.block.compress, lz4.frame.compress):
        assert inflated(compress(bytes(5000))) == bytes(5000)
        with pytest.raises(ValueError, match="100"):
            inflated(compress(bytes(5000)), limit=100)
    with pytest.raises(ValueError, match="claims 2,000,000,000 bytes"):
        inflated(struct.pack("<I", 2 * 10**9) + b"\0")


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 4)), min_size=1, max_size=6), st.data())
def test_runs_in_a_header_give_each_sample_its_place(runs, data):
    sizes = [size for size, count in runs for _ in range(count)]
    lasts = np.cumsum([count for _, count in runs]) - 1
    shapes = [(size, last) for (size, _), last in zip(runs, lasts, strict=True)]
    places = [(size, sum(sizes[: last + 1 - count]), last) for (size, count), last in zip(runs, lasts, strict=True)]
    numbers = [len(runs), 2, *np.ravel(shapes), len(runs), *np.ravel(places)]
    head = b"\x053.9.1" + np.array(numbers, "<u4").tobytes()
    chunk = Chunk(File("chunk", len(head) + sum(sizes), ""), len(sizes))

    header = header_of(chunk, head, 1)
    assert header.size == len(head)
    assert header.lengths.tolist() == header.shapes[:, 0].tolist() == sizes
    assert header.starts.tolist() == [sum(sizes[:number]) for number in range(len(sizes))]
    with pytest.raises(CutShort):
        header_of(chunk, head[: data.draw(st.integers(0, len(head) - 1))], 1)


@settings(max_examples=60)
@given(st.sampled_from([Framing.TABLES, Framing.SEQUENCE_TABLES, Framing.ARRAY]), st.lists(st.integers(-2, 4)))
def test_any_header_has_a_row_for_each_sample_or_is_refused(framing, numbers):
    if framing is Framing.ARRAY:
        head = b"\3\0\0\0%c\1\0" % (len(numbers) % 2) + np.array(numbers, "<i8").tobytes()
    else:
        head = b"\x014" + np.array(numbers, "<i4").tobytes()
    try:
        header = header_of(Chunk(File("chunk", len(head), ""), 2, framing), head, 1)
    except ValueError as error:
        assert str(error).startswith(("it", "a "))  # noqa: PT017
    else:
        assert len(header.starts) == len(header.lengths) == len(header.shapes) == 2


SPANS = st.lists(st.tuples(st.integers(0, 15), st.integers(0, 5)).map(lambda pair: version4._Span(*pair)), max_size=6)


@settings(max_examples=60)
@given(SPANS, SPANS)
def test_each_row_has_its_latest_value_whatever_was_written_and_deleted(written, deleted):
    values = [NO_SAMPLE] * 20
    rows = [row for start, count in written for row in range(start, start + count)]
    for sample, row in enumerate(rows):
        values[row] = sample
    gone = {row for start, count in deleted for row in range(start, start + count)}
    expected = [value for row, value in enumerate(values) if row not in gone]

    table = version4._Table(None)
    table.rows_ever, table.deleted = 20, deleted
    runs, length = version4._row_runs(written, table)
    numbers = np.arange(length)
    assert (numbers if runs is None else runs.samples_of(numbers)).tolist() == expected
