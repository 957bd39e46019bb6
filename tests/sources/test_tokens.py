import gzip
import io
import pickle
import struct

import numpy as np
import pytest
import torch
from support import headrace_command, plain

import headrace as hr

TOKENS = np.random.default_rng(0).integers(50_257, size=101)


def windows_of(runs, length, stride=None):
    starts = [(run, start) for run in runs for start in range(0, len(run) - length, stride or length)]
    return plain([{"input": np.int64(r[s:][:length]), "target": np.int64(r[s + 1 :][:length])} for r, s in starts])


def read(*arguments, **options):
    return plain(list(hr.read_tokens(*arguments, **options)))


def written(path, content):
    path.write_bytes(content)
    return path


def saved(array, save=np.save):
    save(file := io.BytesIO(), array)
    return file.getvalue()


def stored(dtype):
    return TOKENS.astype(dtype).tobytes()


def llmc(magic, version, dtype):
    return np.int32([magic, version, len(TOKENS)] + [0] * 253).tobytes() + stored(dtype)


def megatron_index(code, width, has_documents=True):
    header = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, code, 2) + struct.pack("<Q", 3) * has_documents
    sequences = np.int32([40, 61]).tobytes() + np.int64([0, 40 * width]).tobytes()
    return header + sequences + np.int64([0, 1, 2]).tobytes() * has_documents


@pytest.mark.parametrize(
    ("length", "stride"), [(1, None), (10, None), (100, None), (7, 1), (7, 3), (7, 20), (7, 2**70)]
)
def test_windows(tmp_path, length, stride):
    path = written(tmp_path / "a.bin", stored("<u2"))
    assert read(path, length, stride=stride) == windows_of([TOKENS], length, stride)


SAME_TOKENS = {
    "nanoGPT": ("a.bin", stored("<u2"), None),
    "raw uint32": ("a.bin", stored("<u4"), "uint32"),
    "torch's dtype": ("a.bin", stored("<i4"), torch.int32),
    "big-endian": ("a.bin", stored(">u2"), ">u2"),
    "big-endian dtype": ("a.bin", stored(">i8"), np.dtype(">i8")),
    "Dolma": ("a.npy", stored("<u4"), np.uint32),
    "npy": ("a.npy", saved(TOKENS), None),
    "npy by content": ("a.bin", saved(TOKENS.astype("<u8")), None),
    "big-endian npy": ("a.npy", saved(TOKENS.astype(">u4")), "uint32"),
    "npy 2.0": ("a.npy", saved(TOKENS, lambda file, array: np.lib.format.write_array(file, array, (2, 0))), None),
    "llm.c": ("a.bin", llmc(20240520, 1, "<u2"), None),
    "llm.c for Llama": ("a.bin", llmc(20240801, 7, "<u4"), None),
    "a fork of llm.c": ("a.bin", llmc(20240520, 1, "<u4"), "uint32"),
    "LitGPT": ("a.bin", b"LITPKDS" + struct.pack("<QBQ", 1, 4, len(TOKENS)) + stored("<i4"), None),
}


@pytest.mark.parametrize("case", SAME_TOKENS)
def test_containers_give_the_same_windows_and_take_the_same_state(tmp_path, case):
    name, content, dtype = SAME_TOKENS[case]
    dataset = hr.read_tokens(written(tmp_path / name, content), 8, dtype=dtype)
    assert plain(list(dataset)) == windows_of([TOKENS], 8)
    other = hr.read_tokens(written(tmp_path / "other.bin", stored("<u2")), 8)
    dataset.to_numpy().load_state_dict(other.to_numpy().state_dict())


@pytest.mark.parametrize("has_documents", [True, False], ids=["Megatron", "fairseq"])
@pytest.mark.parametrize(("code", "dtype"), [(8, "<u2"), (4, "<i4"), (5, "<i8")])
def test_an_index_gives_the_dtype_and_the_size(tmp_path, code, dtype, has_documents):
    written(tmp_path / "a.idx", megatron_index(code, np.dtype(dtype).itemsize, has_documents))
    written(tmp_path / "a.bin", stored(dtype))
    assert read(tmp_path, 8) == windows_of([TOKENS], 8)
    with pytest.raises(ValueError, match=r"should hold 101 tokens.*truncated"):
        read(written(tmp_path / "a.bin", stored(dtype)[:-8]), 8)


def test_indexes_that_say_nothing(tmp_path):
    path = written(tmp_path / "a.bin", stored("<u2"))
    for index, message in {megatron_index(7, 4): "type code 7", megatron_index(8, 2)[:40]: "truncated"}.items():
        written(tmp_path / "a.idx", index)
        with pytest.raises(ValueError, match=message):
            read(path, 8)
    written(tmp_path / "a.idx", b"0 40\n")
    with pytest.raises(ValueError, match="Pass dtype="):
        read(path, 8)
    assert read(path, 8, dtype="uint16") == windows_of([TOKENS], 8)


def test_windows_cross_no_file_and_no_row(tmp_path):
    rows = TOKENS[:60].reshape(3, 20)
    contents = [stored("<u2")[:50], b"", saved(rows), stored("<u2")[:16], saved(TOKENS[:0]), saved(-TOKENS[:9])]
    for number, content in enumerate(contents):
        written(tmp_path / f"{number}.bin", content)
    written(tmp_path / "meta.pkl", pickle.dumps({"vocab_size": 65}))
    with pytest.warns(UserWarning, match=r"nothing is read from 3\.bin\.$"):
        dataset = hr.read_tokens(tmp_path, 8)
    expected = windows_of([TOKENS[:25], *rows, -TOKENS[:9]], 8)
    assert plain(list(dataset)) == expected
    order = np.random.default_rng(0).permutation(len(expected))
    assert plain(list(pickle.loads(pickle.dumps(dataset)).subset(order))) == [expected[n] for n in order]


REFUSED = {
    "no whole number of uint16": ("a.bin", stored("<u2") + b"\1", None),
    "no whole number of uint32": ("a.bin", stored("<u2"), "uint32"),
    "32 bits or more": ("a.bin", np.int32(TOKENS * 5).tobytes(), None),
    "every second uint16": ("a.bin", np.int64([-100, *TOKENS % 5]).tobytes(), None),
    "looks like text": ("a.bin", b"To be, or not to be\n" * 10, None),
    "has no header": ("a.npy", stored("<u2"), None),
    "stored as int64, but dtype is uint16": ("a.npy", saved(TOKENS), "uint16"),
    "truncated": ("a.npy", saved(TOKENS)[:-8], None),
    "longer than its header": ("a.npy", saved(TOKENS) * 2, None),
    "damaged .npy header": ("a.npy", saved(TOKENS)[:30], None),
    "float32, and tokens must be integers": ("a.npy", saved(np.float32(TOKENS)), None),
    "pickled objects": ("a.npy", saved(np.array([[1], [2, 3]], object)), None),
    "has the shape": ("a.npy", saved(np.ones((2, 2, 20), int)), None),
    "Fortran order": ("a.npy", saved(np.ones((20, 20), int).T), None),
    "each row of .* has only 8": ("a.npy", saved(np.ones((20, 8), int)), None),
    "takes 9 tokens.* has only 0": ("a.bin", b"", None),
    "should hold 101 tokens of uint32": ("a.bin", llmc(20240801, 7, "<u2"), None),
    "not that of a token file": ("a.bin", llmc(20240520, 3, "<f4"), None),
    "compressed": ("a.bin", gzip.compress(stored("<u2")), "uint16"),
    "zip archive": ("a.bin", saved(torch.arange(99), lambda file, tensor: torch.save(tensor, file)), "uint16"),
    "a pickle": ("a.bin", pickle.dumps(TOKENS), "uint8"),
    "Pass the .bin": ("a.idx", megatron_index(8, 2), "uint16"),
    "LitData": ("chunk-0-0.bin", np.uint32([1, 12, 416]).tobytes() + stored("<u4"), "uint32"),
    "does not fit int64": ("a.bin", np.full(9, 2**63, np.uint64).tobytes(), "uint64"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_be_misread_is_refused(tmp_path, message):
    name, content, dtype = REFUSED[message]
    with pytest.raises(ValueError, match=message) as raised:
        read(written(tmp_path / name, content), 8, dtype=dtype)
    assert name in str(raised.value)


@pytest.mark.parametrize("vocabulary", [1, 2, 4, 65, 256])
def test_small_vocabularies_are_not_taken_for_wider_tokens(tmp_path, vocabulary):
    assert read(written(tmp_path / "a.bin", np.uint16(TOKENS % vocabulary).tobytes()), 8)


def test_wrong_arguments(tmp_path):
    path = written(tmp_path / "a.dat", stored("<u2"))
    for options in ({"length": 0}, {"length": 8.0}, {"length": 8, "stride": 0}, {"length": 8, "dtype": "float32"}):
        with pytest.raises((TypeError, ValueError), match=f"{list(options)[-1]} must be"):
            hr.read_tokens(path, **options)
    with pytest.raises(FileNotFoundError, match=r"holds no \.bin or \.npy"):
        hr.read_tokens(tmp_path, 8, dtype="uint16")


def test_batches_go_into_a_model_and_share_no_memory(tmp_path):
    dataset = hr.read_tokens(written(tmp_path / "a.bin", stored("<u2")), 8).shuffle().batch(4)
    x, y = next(iter(dataset.to_torch(columns=("input", "target"))))
    logits = torch.nn.Embedding(50_257, 2)(x)
    assert torch.nn.functional.cross_entropy(logits.view(-1, 2), y.view(-1) % 2).isfinite()
    y.fill_(-100)
    assert x.min() >= 0


def test_a_file_that_shrinks_is_an_error(tmp_path):
    dataset = hr.read_tokens(path := written(tmp_path / "a.bin", stored("<u2")), 8)
    written(path, b"")
    with pytest.raises(hr.ReadError, match=r"a\.bin, record 3 at offset 48"):
        dataset[3]


def test_states_of_other_windows_or_tokens_are_refused(tmp_path):
    path, other = written(tmp_path / "a.bin", stored("<u2")), written(tmp_path / "b.npy", saved(TOKENS + 1))
    state = hr.read_tokens(path, 30).to_numpy().state_dict()
    for dataset in (hr.read_tokens(path, 31), hr.read_tokens(path, 30, stride=31), hr.read_tokens(other, 30)):
        with pytest.raises(ValueError, match="different dataset"):
            dataset.to_numpy().load_state_dict(state)


def test_the_commands_say_that_they_take_no_token_files(tmp_path):
    code, output = headrace_command("index", written(tmp_path / "a.bin", stored("<u2")))
    assert code == 1
    assert "no token files" in output
