import numpy as np
import pytest
from support import applied, encoded, picture, plain, tensorflow

import headrace as hr
import headrace.transforms as T

DTYPES = [
    *("float16", "float32", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "bool", "complex64", "complex128"),
]


def values(dtype, shape):
    return np.asarray(np.random.default_rng(0).integers(-99, 99, shape)).astype(dtype)


def batch(payloads, op):
    return hr.from_arrays({"x": payloads}).transform("x", op).batch(len(payloads))[0]["x"]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize("little_endian", [True, False])
@pytest.mark.parametrize("shape", [None, (4, 2, 3), (4, -1, 3), 24])
def test_decode_raw_matches_tensorflow(dtype, little_endian, shape):
    payload = values(dtype, 24).tobytes()
    theirs = tensorflow().io.decode_raw(payload, dtype, little_endian).numpy().reshape(shape or -1)
    assert plain(batch([payload] * 2, T.DecodeRaw(dtype, shape, little_endian=little_endian))[1]) == plain(theirs)


@pytest.mark.parametrize("dtype", [">u2", np.dtype(">u2")], ids=["name", "dtype"])
def test_a_big_endian_dtype_gives_the_stored_values(dtype):
    decoded = hr.from_arrays({"x": [bytes([0, 1, 2, 3])]}).transform("x", T.DecodeRaw(dtype))[0]["x"]
    assert (decoded.tolist(), decoded.dtype) == ([1, 515], np.uint16)


def test_decode_raw_of_varying_lengths_is_ragged():
    rows = [np.int32([[1, 2]]), np.int32([[3, 4], [5, 6]]), np.empty((0, 2), np.int32)]
    for chosen in (rows, rows[:1], rows[2:]):
        ragged = batch([row.tobytes() for row in chosen], T.DecodeRaw("int32", (-1, 2)))
        assert isinstance(ragged, hr.Ragged)
        assert plain(ragged) == plain(chosen)


def test_decode_raw_names_a_wrong_size():
    with pytest.raises(hr.RecordError, match=r"record 1, column 'x': the value has 5 bytes, but .* takes 4"):
        batch([b"1234", b"12345"], T.DecodeRaw("uint8", (2, 2)))
    with pytest.raises(hr.RecordError, match=r"use T\.DecodeImage"):
        applied(encoded(picture(28, 28, 1), "PNG"), T.DecodeRaw("uint8", (28, 28, 1)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (2, 0, 3)])
def test_decode_tensor_matches_tensorflow(dtype, shape):
    tf, array = tensorflow(), values(dtype, shape)
    for payload in (tf.io.serialize_tensor(array).numpy(), tf.make_tensor_proto(array).SerializeToString()):
        assert plain(batch([payload] * 2, T.DecodeTensor())) == plain(np.stack([array] * 2))


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "float16"])
def test_one_value_fills_the_shape(dtype):
    tf = tensorflow()
    payload = tf.make_tensor_proto(np.array(-1).astype(dtype), shape=(2, 3)).SerializeToString()
    assert plain(applied(payload, T.DecodeTensor(dtype, (2, None)))) == plain(tf.io.parse_tensor(payload, dtype))


def test_strings_bfloat16_and_varying_shapes():
    tf = tensorflow()

    def decoded(*tensors):
        return batch([tf.io.serialize_tensor(tensor).numpy() for tensor in tensors], T.DecodeTensor())

    assert decoded([[b"a", b""]], b"scalar") == [[[b"a", b""]], b"scalar"]
    assert plain(decoded(tf.constant([1.5, -3], tf.bfloat16))) == plain(np.float32([[1.5, -3]]))
    assert decoded([[1, 2]], [[3, 4], [5, 6]]).tolist() == [[[1, 2]], [[3, 4], [5, 6]]]


def test_decode_tensor_refuses_what_does_not_fit():
    tf = tensorflow()
    payload = tf.io.serialize_tensor(np.float32([1, 2])).numpy()
    short, huge = tf.make_tensor_proto(np.float32([1, 2])), tf.make_tensor_proto(1.0)
    short.tensor_content = short.tensor_content[:-1]
    huge.tensor_shape.dim.add(size=2**40)
    for bad, op, message in [
        (payload, T.DecodeTensor("int32"), "is float32 of shape"),
        (payload, T.DecodeTensor(shape=(3,)), "is float32 of shape"),
        (payload[:-1], T.DecodeTensor(), "not a valid protobuf"),
        (b"", T.DecodeTensor(), "not a serialized tensor"),
        (short.SerializeToString(), T.DecodeTensor(), "has 7 bytes"),
        (huge.SerializeToString(), T.DecodeTensor(), "over 2 GiB"),
    ]:
        with pytest.raises(hr.RecordError, match=f"record 0, column 'x': .*{message}"):
            applied(bad, op)
