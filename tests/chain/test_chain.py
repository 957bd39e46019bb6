"""Columns, functions, batching and looking at a dataset."""

import numpy as np
import pytest
import torch
from support import ids, numbers, plain

import headrace as hr
import headrace.transforms as T

TABLE = hr.from_arrays({"image": np.zeros((5, 4, 4), np.uint8), "label": np.arange(5)})


def test_methods_leave_their_dataset_alone():
    dataset = numbers(4)
    dataset.shuffle().take(1).batch(2)
    assert ids(dataset) == [0, 1, 2, 3]


def test_indexing():
    assert (numbers(5)[-1], ids([numbers(5).batch(2)[-1]])) == ({"id": 4}, [4])
    with pytest.raises(IndexError):
        numbers(5)[5]
    with pytest.raises(TypeError, match="select_columns"):
        numbers(5)["id"]


def test_a_last_batch_of_one_keeps_its_axis_or_is_dropped():
    assert [batch["image"].shape for batch in TABLE.batch(2)] == [(2, 4, 4), (2, 4, 4), (1, 4, 4)]
    assert (len(TABLE.batch(2)), len(TABLE.batch(2, drop_last=True)), len(TABLE.batch(9, True))) == (3, 2, 0)


def test_order_methods_after_batch_count_batches():
    assert ids(numbers(7).batch(2).skip(1).take(2)) == [2, 3, 4, 5]
    assert ids(numbers(5).batch(2, drop_last=True).repeat(2)) == [0, 1, 2, 3] * 2


@pytest.mark.parametrize(
    "call",
    [
        lambda d: d.shuffle(),
        lambda d: d.repeat(),
        lambda d: d.map(dict),
        lambda d: d.split(0.5, 0.5),
        lambda d: hr.concat([d]),
        lambda d: d.map_batches(dict).transform("id", abs),
    ],
)
def test_what_cannot_follow_batch_says_where_it_belongs(call):
    with pytest.raises(ValueError, match=r"before batch\(\)"):
        call(numbers(5).batch(2))


@pytest.mark.parametrize(
    "use",
    [
        lambda d: d.transform("imgae", T.Normalize())[0],
        lambda d: d.select_columns("imgae")[0],
        lambda d: d.rename_columns({"imgae": "x"})[0],
        lambda d: list(d.batch(2).to_numpy(("imgae", "label"))),
        lambda d: list(d.batch(2).map_batches(dict).to_numpy("imgae")),
    ],
)
@pytest.mark.parametrize("dataset", [TABLE, TABLE.map(dict)], ids=["known columns", "after a function"])
def test_a_misspelt_column_is_named(dataset, use):
    with pytest.raises(ValueError, match=r"no column 'imgae'.*Did you mean 'image'"):
        use(dataset)


def test_columns_choose_the_form_of_a_batch():
    assert next(iter(TABLE.batch(2).to_numpy("label"))).tolist() == [0, 1]
    labels, images = next(iter(TABLE.batch(2).to_torch(["label", "image"])))
    assert (labels.dtype, images.shape) == (torch.int64, (2, 4, 4))


def test_renaming_may_swap_but_not_collide():
    swapped = TABLE.rename_columns(image="label", label="image")
    assert list(swapped.to_numpy("image")) == list(range(5))
    with pytest.raises(ValueError, match="same name"):
        TABLE.rename_columns(image="label")


def test_dropping_unused_columns_never_confuses_the_rest():
    pair = hr.from_arrays({"a": [1], "b": [2]}).transform(["a", "b"], lambda a, b: (a + b, a - b))
    assert list(pair.rename_columns(a="c", b="a").to_numpy("a")) == [-1]
    assert list(hr.concat([pair, hr.from_arrays({"b": [7], "a": [8]})]).batch(2).to_numpy("a"))[0].tolist() == [3, 8]  # noqa: RUF015
    assert list(hr.zip([pair.rename_columns(b="c"), hr.from_arrays({"b": [9]})]).to_numpy(("a", "b"))) == [(3, 9)]


def test_unused_columns_are_not_transformed():
    assert list(TABLE.transform("image", lambda image: 1 / 0).to_numpy("label")) == list(range(5))


def test_map_batches_gets_whole_batches_before_or_after_batch():
    def size(batch):
        return {"id": np.full(len(batch["id"]), len(batch["id"]))}

    for dataset in (numbers(500).map_batches(size).batch(3), numbers(500).batch(3).map_batches(size)):
        assert ids(dataset) == [3] * 498 + [2] * 2
    with pytest.raises(ValueError, match="must return 3 rows"):
        numbers(5).map_batches(lambda batch: {"id": batch["id"][1:]}).batch(3)[0]


def test_map_batches_may_return_any_array():
    dataset = numbers(4).batch(4).map_batches(lambda b: {"id": b["id"][::-1], "sum": torch.tensor(b["id"]).sum()})
    batch = next(iter(dataset.rename_columns(sum="total").to_torch()))
    assert (batch["id"].tolist(), batch["total"].item()) == ([3, 2, 1, 0], 6)


def test_a_function_that_returns_no_columns_is_told_so():
    with pytest.raises(hr.RecordError, match="must return a dict of columns, not NoneType"):
        numbers(2).map(lambda sample: None)[0]
    with pytest.raises(hr.RecordError, match="must return a tuple"):
        TABLE.transform(["image", "label"], lambda image, label: image)[0]
    with pytest.raises(hr.RecordError, match="record 1, column 'k0': it lacks this column"):
        numbers(2).map(lambda sample: {f"k{sample['id']}": 0}).batch(2)[0]


def test_declared_results_of_map_are_converted_and_always_ragged():
    def tokens(sample):
        return {"tokens": list(range(sample["id"]))}

    dataset = numbers(3).map(tokens, features={"tokens": hr.Feature("int32", (None,))})
    assert [(type(b["tokens"]), b["tokens"].values.dtype) for b in dataset.batch(1)] == [(hr.Ragged, np.int32)] * 3
    with pytest.raises(hr.RecordError, match=r"record 0: .*does not fit"):
        numbers(3).map(tokens, features={"tokens": hr.Feature("int32", (2,))})[0]


def test_an_empty_list_fits_declared_rows_of_any_width():
    features = {"boxes": hr.Feature("float32", (None, 4))}
    boxes = numbers(2).map(lambda sample: {"boxes": [[1, 2, 3, 4]] * int(sample["id"])}, features=features)
    assert boxes.batch(2)[0]["boxes"].tolist() == [[], [[1, 2, 3, 4]]]


def test_the_schema_after_a_function_is_observed():
    dataset = numbers(9).map(lambda s: {"x": np.zeros((s["id"], 2), np.float32), "name": "n"})
    assert dataset.schema == {"x": hr.Feature("float32", (None, 2)), "name": hr.Feature("str")}


def test_images_of_unequal_size_are_named_padded_or_collated():
    images = hr.from_arrays({"x": [np.ones((2, 2, 3)), np.ones((2, 2, 3)), np.ones((2, 2, 3)), np.ones((1, 3, 3))]})
    delivered = []
    with pytest.raises(hr.RecordError, match=r"record 3, column 'x': its shape is \(1, 3, 3\).*batch\(pad=0\)"):
        delivered.extend(images.batch(2))
    assert len(delivered) == 1
    assert images.batch(2, pad=-1)[1]["x"][..., 0].tolist() == [[[1, 1, -1], [1, 1, -1]], [[1, 1, 1], [-1, -1, -1]]]
    assert images.batch(4, collate=lambda samples: {"n": len(samples)})[0] == {"n": 4}


@pytest.mark.parametrize("group", [hr.Dataset.batch, hr.Dataset.bucket])
def test_padding_by_column_follows_its_column_through_selecting_and_renaming(group):
    rows = [[1], [2, 3], [4, 5, 6], [7, 8, 9, 10]]
    padded = group(hr.from_arrays({"a": rows, "b": rows, "c": rows}), 2, pad={"a": -1, "b": -2})
    renamed = padded.select_columns("a", "c").rename_columns(a="x", c="b")
    assert renamed.schema == dict.fromkeys("xb", hr.Feature("int64", (None,)))
    assert "skips b" in renamed.explain()
    for before, after in zip(padded, renamed, strict=True):
        assert plain(after) == plain({"x": before["a"], "b": before["c"]})


def test_numpy_types_of_text_declare_text():
    declared = {"name": hr.Feature(np.str_), "data": hr.Feature(np.bytes_)}
    batch = numbers(2).map(lambda sample: {"name": "a", "data": b"b\0"}, features=declared).batch(2)[0]
    assert (batch, type(batch["name"][0])) == ({"name": ["a", "a"], "data": [b"b\0", b"b\0"]}, str)


def test_a_padding_value_must_fit():
    with pytest.raises(ValueError, match="cannot be padded with -1"):
        hr.from_arrays({"x": [np.uint8([1]), np.uint8([1, 2])]}).batch(2, pad=-1)[0]


def test_concat_and_zip_refuse_what_does_not_line_up():
    floats = hr.from_arrays({"id": np.zeros(3)})
    for combine, datasets, message in [
        (hr.concat, [numbers(2), TABLE], "same columns"),
        (hr.concat, [numbers(2), floats], "'id' is both"),
        (hr.zip, [numbers(2), TABLE], r"take\(2\)"),
        (hr.zip, [numbers(3), floats], "rename_columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            combine(datasets)


def test_concat_in_a_loop_and_of_different_lengths():
    dataset = numbers(0)
    for _ in range(1200):
        dataset = hr.concat([dataset, numbers(1)])
    assert ids(dataset.shuffle().batch(500)) == [0] * 1200
    mixed = hr.concat([hr.from_arrays({"x": np.ones((2, n))}) for n in (1, 3)]).subset([2, 0, 1, 3])
    assert [batch["x"].lengths.tolist() for batch in mixed.batch(2)] == [[3, 1], [1, 3]]


def test_raggeds_that_use_only_a_part_of_their_values_keep_their_rows():
    windows = numbers(2).map(lambda sample: {"steps": hr.Ragged(np.arange(9), np.array([2, 4, 5]) + sample["id"])})
    assert windows.batch(2)[0]["steps"].tolist() == [[[2, 3], [4]], [[3, 4], [5]]]


def test_ragged_rows_slices_and_tensors():
    ragged = hr.Ragged([1, 2, 3], [0, 2, 2, 3])
    assert (len(ragged), ragged[-1].tolist(), ragged[1:].tolist(), ragged[2:1].tolist()) == (3, [3], [[], [3]], [])
    tensors = next(iter(hr.from_arrays({"x": ragged}).batch(3).to_torch("x")))
    assert isinstance(tensors.values, torch.Tensor)
    assert plain(tensors) == plain(ragged)


@pytest.mark.parametrize("prefetch", [None, 1])
def test_the_form_of_a_batch_does_not_depend_on_grouping(prefetch):
    rows = hr.from_arrays({"t": [[0] * (9 if index % 50 == 0 else 3) for index in range(2000)]})
    clipped = rows.map(lambda sample: {"t": sample["t"][:8]} if len(sample["t"]) > 8 else sample).map(dict)
    assert {type(batch) for batch in clipped.batch(4).to_numpy("t", prefetch=prefetch)} == {hr.Ragged}
    padded = rows.map(lambda sample: {"t": np.resize(sample["t"], 5)})
    assert {type(batch) for batch in padded.batch(4).to_numpy("t", prefetch=prefetch)} == {np.ndarray}


@pytest.mark.parametrize("prefetch", [None, 1])
def test_an_odd_column_fails_only_its_own_batch(prefetch):
    dataset, delivered = numbers(700).map(lambda s: {**s, "extra": 1} if s["id"] == 642 else s).batch(8), []
    with pytest.raises(hr.RecordError, match="record 642, column 'extra': it has this column, unlike"):
        delivered.extend(dataset.to_numpy(prefetch=prefetch))
    assert [list(batch) for batch in delivered] == [["id"]] * 80


def test_pixels_of_two_ranges_do_not_share_a_batch():
    dataset = TABLE.transform(["image", "label"], lambda image, label: (image / 255 if label == 3 else image, label))
    with pytest.raises(hr.RecordError, match=r"record 3, .*float64, but the batch began with uint8"):
        dataset.batch(5)[0]


def test_an_augmented_dataset_used_twice_gives_two_views_or_stays_aligned():
    grid = np.arange(20 * 81).reshape(20, 9, 9)
    crops = hr.from_arrays({"a": grid, "b": grid}).shuffle().transform(["a", "b"], T.RandomCrop(2))
    aligned = hr.zip([crops.select_columns("a"), crops.select_columns("b")]).batch(20)[0]
    views = hr.zip([crops.select_columns("a"), crops.select_columns("a").rename_columns(a="b")]).batch(20)[0]
    assert (aligned["a"] == aligned["b"]).all()
    assert (views["a"] // 81 == views["b"] // 81).all()
    assert (views["a"] != views["b"]).any()
