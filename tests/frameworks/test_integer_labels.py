"""Labels reach each framework in a type that its losses and layers take, and pixels keep theirs."""

import numpy as np
import pytest
import torch
from support import tensorflow

import headrace as hr

WIDTHS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"]


@pytest.mark.parametrize("dtype", WIDTHS)
def test_labels_of_any_width_fit_losses_and_layers(dtype):
    labels = (np.arange(600) % 3).astype(dtype)
    seen = list(hr.from_arrays({"label": labels}).batch(4).to_torch("label"))
    assert {batch.dtype for batch in seen} == {torch.int64}
    assert torch.cat(seen).tolist() == labels.tolist()
    assert torch.nn.functional.cross_entropy(torch.zeros(4, 3), seen[0]) == pytest.approx(np.log(3))
    assert torch.nn.functional.one_hot(seen[0], 3).shape == torch.nn.Embedding(3, 3)(seen[0]).shape


COLUMNS = {
    "digit": (np.ones(4, np.uint8), torch.int64),
    "input_ids": (np.ones((4, 5), np.uint16), torch.int64),
    "objects/category": ([np.ones(length, np.int16) for length in range(1, 5)], torch.int64),
    "target": (np.ones((4, 5, 5), np.uint8), torch.uint8),
    "pixels": (np.ones((4, 25), np.uint8), torch.uint8),
    "sound": ([np.ones(length, np.int16) for length in range(1, 5)], torch.int16),
    "hash": (np.full(4, 2**63, np.uint64), torch.uint64),
    "cu_seqlens": (np.ones(4, np.int32), torch.int32),
    "keep_mask": (np.ones(4, np.uint8), torch.uint8),
    "flag": (np.ones(4, bool), torch.bool),
}
DATASET = hr.from_arrays({name: values for name, (values, _) in COLUMNS.items()})
EXPECTED = {name: dtype for name, (_, dtype) in COLUMNS.items()}


def dtypes_of(batch):
    return {name: (value.values if isinstance(value, hr.Ragged) else value).dtype for name, value in batch.items()}


def test_only_labels_are_widened_and_not_for_numpy():
    assert dtypes_of(next(iter(DATASET.batch(2).to_torch()))) == EXPECTED
    assert dtypes_of(next(iter(DATASET.to_torch()))) == EXPECTED
    assert next(iter(DATASET.batch(2).to_numpy("digit"))).dtype == np.uint8


@pytest.mark.usefixtures("simulated")
def test_on_cuda_too():
    assert dtypes_of(next(iter(DATASET.batch(2).to_torch(device="cuda")))) == EXPECTED


def test_a_label_that_int64_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="'label' holds 9223372036854775808"):
        list(DATASET.rename_columns(hash="label").batch(2).to_torch("label"))


@pytest.mark.parametrize("dtype", WIDTHS)
def test_jax_and_tensorflow_take_them_too(dtype):
    import jax

    tf = tensorflow()
    dataset = hr.from_arrays({"label": np.array([1, 2], dtype)}).batch(2)
    (labels,) = dataset.to_jax("label")
    assert jax.nn.one_hot(labels, 300).sum() == 2
    (labels,) = dataset.to_tensorflow("label")
    assert tf.argmax(tf.one_hot(labels, 300), 1).numpy().tolist() == [1, 2]
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.zeros((2, 300)))
    assert losses.numpy() == pytest.approx(np.log(300))


def test_tensorflow_widens_lists_of_labels_and_no_pixels():
    batch = next(iter(DATASET.batch(2).to_tensorflow(("objects/category", "input_ids", "pixels"))))
    assert [column.dtype.name for column in batch] == ["int32", "int32", "uint8"]
