"""`read_tokens(boundaries=True)`, and Megatron's prefixes."""

import struct

import numpy as np
import pytest

import headrace as hr

END = 0
DOCUMENTS = [[*range(1, length), END] for length in (3, 1, 9, 2, 4, 1, 1, 6)]


def write_megatron(prefix, sequences, first_sequences=None):
    """Without `first_sequences`, the index is fairseq's."""
    lengths = np.int32([len(sequence) for sequence in sequences])
    np.int32([token for sequence in sequences for token in sequence]).tofile(f"{prefix}.bin")
    index = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, 4, len(sequences))
    if first_sequences is not None:
        index += struct.pack("<Q", len(first_sequences))
    index += lengths.tobytes() + np.int64(4 * (lengths.cumsum() - lengths)).tobytes()
    prefix.with_name(f"{prefix.name}.idx").write_bytes(index + np.int64(first_sequences or []).tobytes())
    return prefix


def expected_windows(documents, length, stride):
    tokens = [token for document in documents for token in document]
    for start in range(0, len(tokens) - length, stride):
        window = {"input": [], "target": [], "position_ids": [], "segment_ids": []}
        position, segment = 0, 1
        for token, following in zip(tokens[start : start + length], tokens[start + 1 :], strict=False):
            values = token, -100 if token == END else following, position, segment
            for column, value in zip(window.values(), values, strict=True):
                column.append(value)
            position, segment = (0, segment + 1) if token == END else (position + 1, segment)
        yield window


@pytest.mark.parametrize(("length", "stride"), [(1, 1), (4, 4), (5, 1)])
@pytest.mark.parametrize("end_token", [None, END])
def test_documents_come_from_either_index_or_from_an_end_token(tmp_path, length, stride, end_token):
    sentences = [part for document in DOCUMENTS for part in (document[:2], document[2:])]
    megatron = write_megatron(tmp_path / "a_text_document", sentences, list(range(0, len(sentences) + 1, 2)))
    fairseq = write_megatron(tmp_path / "b.en", DOCUMENTS[::-1])
    windows = hr.read_tokens([megatron, fairseq], length, stride=stride, boundaries=True, end_token=end_token)
    expected = [*expected_windows(DOCUMENTS, length, stride), *expected_windows(DOCUMENTS[::-1], length, stride)]
    assert [{name: column.tolist() for name, column in window.items()} for window in windows] == expected
    assert windows.select_columns("target")[1]["target"].tolist() == expected[1]["target"]


def test_what_leaves_the_documents_unknown_is_refused(tmp_path):
    np.arange(99, dtype=np.uint16).tofile(tmp_path / "raw.bin")
    with pytest.raises(ValueError, match=r"raw\.bin has no index.*end_token="):
        hr.read_tokens(tmp_path / "raw.bin", 4, boundaries=True)
    with pytest.raises(ValueError, match="end_token=128001 cannot occur"):
        hr.read_tokens(tmp_path / "raw.bin", 4, boundaries=True, end_token=128001)
    with pytest.raises(ValueError, match="without boundaries=True"):
        hr.read_tokens(tmp_path / "raw.bin", 4, end_token=0)
    with pytest.raises(FileNotFoundError):
        hr.read_tokens(tmp_path / "raw", 4)


@pytest.mark.parametrize(
    ("first_sequences", "cut", "message"), [([0, 5, 2, 8], 0, "damaged"), ([0, 9], 0, "damaged"), ([0, 8], 1, "trunc")]
)
def test_a_damaged_index_is_named(tmp_path, first_sequences, cut, message):
    prefix = write_megatron(tmp_path / "a", DOCUMENTS, first_sequences)
    content = (tmp_path / "a.idx").read_bytes()
    (tmp_path / "a.idx").write_bytes(content[: len(content) - cut])
    with pytest.raises(ValueError, match=rf"a\.idx is {message}"):
        hr.read_tokens(prefix, 4, boundaries=True)
