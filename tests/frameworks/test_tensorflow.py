import numpy as np
import pytest
from docstrings import run_examples
from support import ids, numbers, plain, tensorflow

import headrace as hr
import headrace.transforms as T

COLUMNS = {
    "image": np.arange(5 * 16, dtype=np.uint8).reshape(5, 4, 4),
    "tokens": [[1], [], [2, 3], [4], [5]],
    "name": list("abcde"),
    "words": [[b"x"], [], [b"y", b""], [b"z"], []],
}


def test_signature_cardinality_and_values():
    tf = tensorflow()
    dataset = hr.from_arrays(COLUMNS).transform("image", T.Normalize()).batch(3).to_tensorflow()
    assert dataset.element_spec == {
        "image": tf.TensorSpec((None, 4, 4), tf.float32),
        "tokens": tf.RaggedTensorSpec((None, None), tf.int64, 1),
        "name": tf.TensorSpec((None,), tf.string),
        "words": tf.RaggedTensorSpec((None, None), tf.string, 1),
    }
    first, _ = dataset
    assert len(dataset) == 2
    assert plain(first["image"]) == plain(COLUMNS["image"][:3] / np.float32(255))
    assert [first[name].to_list() for name in ("tokens", "words")] == [COLUMNS["tokens"][:3], COLUMNS["words"][:3]]
    assert first["name"].numpy().tolist() == [b"a", b"b", b"c"]


def test_tuples_padding_masks_and_single_samples():
    tf = tensorflow()
    padded = hr.from_arrays(COLUMNS).batch(3, pad=0).to_tensorflow(("tokens", "valid"), remainder="mask")
    assert padded.element_spec == (tf.TensorSpec((3, None), tf.int64), tf.TensorSpec((3,), tf.bool))
    assert [valid.numpy().sum() for _, valid in padded] == [3, 2]
    assert [row.numpy().tolist() for row in hr.from_arrays(COLUMNS).to_tensorflow("tokens")] == COLUMNS["tokens"]
    assert numbers(3).repeat().batch(2).to_tensorflow().cardinality() == tf.data.INFINITE_CARDINALITY


def test_each_pass_is_a_new_epoch_even_in_a_graph_and_a_peek_is_none():
    tf, shuffled = tensorflow(), numbers(12).shuffle()
    dataset = shuffled.batch(2).to_tensorflow("id")
    next(iter(dataset))
    joined = tf.function(lambda: dataset.unbatch().batch(12).get_single_element())
    assert [joined().numpy().tolist() for _ in range(2)] == [ids(shuffled.to_numpy(epoch=epoch)) for epoch in range(2)]
    assert dataset.loader.state_dict()["epoch"] == 1


def test_a_resumed_pass_is_shorter_and_the_cardinality_stays():
    tf, shuffled = tensorflow(), numbers(12).shuffle()
    epochs = [ids(shuffled.to_numpy(epoch=epoch)) for epoch in range(2)]
    pipeline = shuffled.batch(2).to_tensorflow("id")
    assert len(pipeline) == len(pipeline.prefetch(1)) == 6
    pipeline.loader.seek(4)
    assert [np.ravel(list(pipeline)).tolist() for _ in range(2)] == [epochs[0][8:], epochs[1]]
    pipeline.loader.load_state_dict(pipeline.loader.state_dict() | {"epoch": 0, "delivered": 2})
    assert tf.function(lambda: pipeline.reduce(0, lambda steps, _: steps + 1))() == 5


def test_a_state_that_leaves_a_short_batch_needs_a_signature_for_it():
    saved = numbers(12).batch(3).to_numpy()
    saved.seek(3)
    fixed, varying = (numbers(12).batch(2).to_tensorflow("id", remainder=remainder) for remainder in (None, "short"))
    for pipeline in (fixed, varying):
        pipeline.loader.load_state_dict(saved.state_dict())
    assert [batch.numpy().tolist() for batch in varying] == [[9, 10], [11]]
    with pytest.raises(tensorflow().errors.OpError, match='remainder="short"'):
        list(fixed)


def test_an_epoch_of_no_steps_is_refused():
    with pytest.raises(ValueError, match="no steps"):
        numbers(3).batch(4, drop_last=True).to_tensorflow()


def test_an_iterable_keeps_its_form():
    pairs = hr.from_iterable([({"x": np.ones((2, 3))}, np.arange(2))] * 3, batched=True).to_tensorflow()
    assert [(x["x"].shape, y.numpy().tolist()) for x, y in pairs] == [((2, 3), [0, 1])] * 3


def test_a_set_of_columns_has_no_order_to_deliver_them_in():
    with pytest.raises(ValueError, match="in the order wanted"):
        hr.from_arrays({"x": [1], "y": [2]}).to_tensorflow({"x", "y"})


def test_a_column_that_tensorflow_cannot_take():
    with pytest.raises(TypeError, match=r"column 'meta'.*Leave it out"):
        hr.from_arrays({"meta": [{"a": 1}]}).batch(1).to_tensorflow()


def test_dense_batches_of_varying_width_stay_dense():
    tf, widths = tensorflow(), [3] * 9 + [4]
    padded = tf.data.Dataset.from_tensor_slices(widths).map(lambda width: tf.ones((2, width, 5)))
    for batches in (padded, [np.ones((2, width, 5), np.float32) for width in widths[::-1]]):
        dataset = hr.from_iterable(batches, batched=True).to_tensorflow()
        assert dataset.element_spec == tf.TensorSpec((None, None, 5), tf.float32)
        assert sorted(batch.shape[1] for batch in dataset) == widths


def test_the_example_in_the_docstring(tmp_path):
    tensorflow()
    run_examples(hr.Dataset.to_tensorflow, tmp_path)


def test_one_number_for_a_whole_batch():
    packs = hr.from_arrays({"tokens": [[7, 8], [9]]}).pack(8).batch(1).map_batches(hr.add_cu_seqlens, concurrent=True)
    batch = next(iter(packs.to_tensorflow()))
    assert (batch["cu_seqlens"].numpy().tolist(), batch["max_seqlen"].numpy().tolist()) == ([0, 2, 3, 8], 5)


@pytest.mark.parametrize("is_batched", [False, True])
def test_the_boxes_of_views_are_ragged(is_batched):
    scenes = hr.from_arrays({"image": np.zeros((2, 4, 4, 3), np.uint8), "boxes": [[[0, 0, 2, 3]], []]})
    views = scenes.views({"image": hr.Image(), "boxes": hr.Boxes()}, {"view": (2, [T.RandomHorizontalFlip(1)])})
    pipeline = (views.batch(2) if is_batched else views).to_tensorflow()
    boxes = [[[[2, 0, 4, 3]]] * 2, [[], []]]
    assert [each["view_boxes"].to_list() for each in pipeline] == ([boxes] if is_batched else boxes)
