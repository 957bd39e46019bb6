"""`DecodeNpy` gives what `np.load` gives."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import headrace as hr
import headrace.transforms as T


def saved(*values, save=np.save, **named):
    file = io.BytesIO()
    save(file, *values, **named)
    return file.getvalue()


def decoded(files, *arguments, **options):
    return hr.from_arrays({"x": files}).transform("x", T.DecodeNpy(*arguments, **options)).batch(len(files))[0]["x"]


DTYPES = arrays.integer_dtypes() | arrays.floating_dtypes() | arrays.complex_number_dtypes() | arrays.boolean_dtypes()


@settings(max_examples=30, deadline=None)
@given(
    arrays.arrays(DTYPES, arrays.array_shapes(min_side=0, max_side=3)),
    st.lists(st.sampled_from([np.save, np.savez, np.savez_compressed]), min_size=1, max_size=4),
    st.booleans(),
)
def test_it_equals_what_was_saved(array, savers, is_transposed):
    array = array.T if is_transposed else array
    batch = decoded([saved(array, save=save) for save in savers])
    assert batch.dtype == array.dtype.newbyteorder("=")
    np.testing.assert_array_equal(batch, np.stack([array] * len(savers)))


def test_files_of_one_size_keep_their_own_layouts_and_order():
    square = np.arange(4, dtype=np.int16).reshape(2, 2)
    files = [saved(square), saved((square + 1).astype(">i2"), save=np.savez), saved(np.asfortranarray(square + 2))]
    np.testing.assert_array_equal(decoded(files), [square, square + 1, square + 2])
    assert decoded([saved(np.arange(n)) for n in (2, 0, 1)]).tolist() == [[0, 1], [], [0]]


@pytest.mark.parametrize(
    "ops",
    [
        [],
        [T.RandomResizedCrop(8), T.RandomHorizontalFlip()],
        [T.GaussianNoise()],
        [T.RandomErasing(1)],
        [T.RandomApply([T.ColorJitter(0.5)]), T.Normalize((0.4, 0.5, 0.6), (1, 2, 3)), T.ChannelsFirst()],
        [np.flipud],
    ],
)
def test_photos_that_are_not_copied_first_give_the_same(ops):
    """Files in Fortran's order are always copied."""
    photos = np.random.default_rng(0).integers(0, 256, (6, 12, 15, 3), np.uint8)

    def transformed(order):
        files = hr.from_arrays({"x": [saved(np.array(photo, order=order)) for photo in photos]})
        return files.transform("x", T.DecodeNpy(), *ops).batch(6)[0]["x"]

    np.testing.assert_array_equal(transformed("C"), transformed("F"), strict=True)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_versions(version):
    assert decoded([saved(np.arange(3), save=np.lib.format.write_array, version=version)]).tolist() == [[0, 1, 2]]


def test_a_key_reads_its_array_beside_a_pickled_one():
    file = saved(save=np.savez, label=np.uint8(7), notes=np.array([{}]))
    assert decoded([file], "label").dtype == np.int64
    assert decoded([file], "label", dtype="uint8").dtype == np.uint8
    with pytest.raises(hr.RecordError, match="pickled"):
        decoded([file], "notes")


GOOD = saved(np.zeros(4, np.float32))


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        (GOOD[:-1], {}, "truncated"),
        (GOOD + GOOD, {}, "several arrays"),
        (GOOD[:40], {}, "header is damaged"),
        (GOOD.replace(b"(4,), ", b"(-4,),"), {}, "invalid"),
        (b"", {}, "too few"),
        (b"not an array", {}, "not in NumPy"),
        (saved(np.array(["text"])), {}, "only numbers"),
        (saved(np.uint64(2**63)), {}, "does not fit int64"),
        (saved(np.zeros(4)), {"dtype": "float32"}, "float64 of shape"),
        (saved(np.zeros(5, np.float32)), {"shape": (4,)}, r"shape \(5,\)"),
        (saved(save=np.savez, a=1, b=2), {}, r"\['a', 'b'\]. Choose one"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named(file, options, message):
    with pytest.raises(hr.RecordError, match=f"record 1, column 'x'.*{message}"):
        decoded([GOOD, file], **options)


def test_a_key_that_is_not_there():
    with pytest.raises(hr.RecordError, match=r"no array 'b', but only \['a'\]"):
        decoded([saved(save=np.savez, a=1)], "b")
    with pytest.raises(hr.RecordError, match=r"no \.npz file"):
        decoded([GOOD], "b")
