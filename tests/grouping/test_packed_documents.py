"""Packs as language models take them: long documents in pieces, masked labels, and boundaries for kernels."""

import json
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, plain

import headrace as hr
from headrace._plan import pack_layout
from headrace._plan.best_fit import count_packs
from headrace._plan.pack_layout import PackLayout


def documents(lengths):
    """A token says which document it is from, and where."""
    tokens = [np.arange(length, dtype=np.uint16) + 100 * (id + 1) for id, length in enumerate(lengths)]
    return hr.from_arrays({"id": np.arange(len(lengths)), "tokens": tokens})


@pytest.fixture(params=["indexed", "streamed"])
def way(request):
    return (lambda dataset: dataset) if request.param == "indexed" else (lambda dataset: dataset.map(dict))


@settings(max_examples=10)
@given(st.lists(st.integers(0, 20), min_size=1, max_size=12))
def test_split_documents_keep_every_token_and_each_piece_is_a_sequence(way, lengths):
    found = []
    for pack in way(documents([*lengths, 12]).shuffle()).pack(6, "tokens", overflow="split", labels="tokens"):
        pieces = hr.Ragged(pack["tokens"], np.r_[0, pack["sequence_lengths"].cumsum()]).tolist()
        padding = 6 - sum(map(len, pieces))
        labels = [token if place else -100 for piece in pieces for place, token in enumerate(piece)]
        assert pack["labels"].tolist() == labels + [-100] * padding
        assert pack["position_ids"].tolist() == [n for piece in pieces for n in range(len(piece))] + [0] * padding
        found += zip(pack["id"].tolist(), pieces, strict=True)
    expected = [
        (sample["id"], sample["tokens"][start : start + 6].tolist())
        for sample in documents([*lengths, 12])
        for start in range(0, len(sample["tokens"]) or 1, 6)
    ]
    assert sorted(found) == expected


def test_a_damaged_document_costs_only_its_own_pieces():
    faulty = documents([9, 3, 1, 2]).transform("id", lambda id: id // int(id != 2 or None))
    packs = list(faulty.pack(4, overflow="split").to_numpy(on_error="replace"))
    assert sorted(id for pack in packs for id in pack["id"].tolist()) == [0, 0, 0, 1, 3]


def test_split_packs_resume_at_every_step(way):
    packs = way(documents([14, 2, 7, 1, 3]).shuffle()).pack(4, overflow="split")
    loader = packs.to_numpy(threads=0)
    steps = [(plain(pack), loader.state_dict()) for pack in loader]
    for done, (_, state) in enumerate(steps[:-1], 1):
        loader.load_state_dict(state)
        assert plain(list(loader)) == [pack for pack, _ in steps[done:]]


def test_a_column_of_labels_is_masked_and_needs_no_other(way):
    chat = way(hr.from_arrays({"input_ids": [[1, 2, 3], [4, 5]], "labels": [[1, -100, 3], [4, 5]]}))
    (labels,) = chat.pack(6, labels="labels").to_numpy("labels")
    assert labels.tolist() == [-100, -100, 3, -100, 5, -100]


def test_cu_seqlens_count_the_padding_of_each_row_and_no_empty_document():
    rows = hr.concat([documents(lengths).pack(8, "tokens") for lengths in ([3, 0, 5], [2], [1, 6])])
    (batch,) = rows.batch(3).map_batches(hr.add_cu_seqlens).to_torch()
    assert batch["cu_seqlens"].tolist() == [0, 5, 8, 10, 16, 22, 23, 24]
    assert str(batch["cu_seqlens"].dtype) == "torch.int32"
    assert (batch["max_seqlen"], type(batch["max_seqlen"])) == (6, int)


@settings(max_examples=40)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=80), st.integers(12, 40), st.sampled_from([3, 2048]))
def test_blending_keeps_each_sequence_and_the_number_of_packs(lengths, capacity, hand):
    lengths = np.array(lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pack_layout, "_PACKS_PER_HAND", hand)
        layout = PackLayout(lengths, capacity)
        packs = hr.Ragged(*layout.chosen(np.arange(len(layout)), is_blended=True)).tolist()
        other = PackLayout(lengths, capacity)
        backwards = [other.chosen(np.array([n]), is_blended=True).members.tolist() for n in range(len(layout))[::-1]]
    assert packs == backwards[::-1]
    assert len(packs) == count_packs(lengths, capacity)
    assert sorted(position for pack in packs for position in pack) == list(range(len(lengths)))
    assert all(pack and lengths[pack].sum() <= capacity for pack in packs)


def test_packs_do_not_gather_sequences_of_one_length(way):
    lengths = np.random.default_rng(0).integers(20, 80, 2000)
    sequences = hr.from_arrays({"tokens": hr.Ragged(np.zeros(lengths.sum(), np.uint8), np.r_[0, lengths.cumsum()])})
    (packs,) = way(sequences.shuffle()).pack(512).batch(1000).to_numpy("sequence_lengths")
    assert np.mean([pack.std() for pack in packs]) > 0.85 * lengths.std()
    assert np.mean([len(set(pack)) / len(pack) for pack in packs]) > 0.85


def test_the_blend_of_several_hands_is_pinned():
    """Saved states depend on it."""
    layout = PackLayout(np.arange(30_000) ** 2 % 101, 256)
    packs = layout.chosen(np.arange(len(layout)), is_blended=True)
    assert (len(layout), zlib.crc32(packs.members.data), zlib.crc32(packs.offsets.data)) == (
        5872,
        599256727,
        1249955492,
    )


def sequences():
    return hr.from_arrays({"id": np.arange(40), "tokens": [[1] * (1 + id * id % 11) for id in range(40)]}).shuffle()


# With each chain, the loader's options, and whether the next epoch is blended.
OLDER = {
    "indexed": (lambda: sequences().pack(24), {}, True),
    "streamed": (lambda: sequences().map(dict).pack(24), {}, True),
    "streamed and repeated": (lambda: sequences().map(dict).pack(24).filter(bool).repeat(2), {}, True),
    "steps": (lambda: sequences().pack(24), {"steps_per_epoch": 9}, True),
    "mixed": (lambda: hr.mix([sequences().pack(24)], count=5), {}, False),
}
GOLDEN = ROOT / "tests" / "golden" / "pack_states_v2.json"


def ids_in(loader):
    return [pack["id"].tolist() for pack in loader]


@pytest.mark.parametrize("name", OLDER)
def test_a_state_of_plain_best_fit_finishes_its_epoch_in_it(name):
    make, options, is_blended_later = OLDER[name]
    case = json.loads(GOLDEN.read_text())[name]
    first = make().to_numpy(**options)
    first.load_state_dict(case["state"])
    assert next(iter(first))["id"].tolist() == case["rest"][0]
    second = make().to_numpy(**options)
    second.load_state_dict(first.state_dict())
    assert ids_in(second) == case["rest"][1:]
    blended = ids_in(make().to_numpy(seed=7, epoch=2, **options))
    assert blended != case["next"]
    assert ids_in(second) == (blended if is_blended_later else case["next"])


def test_a_state_of_blended_packs_resumes():
    case = json.loads(GOLDEN.read_text())["blended"]
    loader = sequences().pack(9, overflow="split").to_numpy()
    loader.load_state_dict(case["state"])
    assert ids_in(loader) == case["rest"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: d.pack(4, overflow="drop"), "overflow must be"),
        (lambda d: d.pack(4, overflow="split", truncate=True), "Pass one of them"),
        (lambda d: d.pack(2), 'Pass overflow="split"'),
        (lambda d: d.pack(4, labels=True), r"one of the packed columns, \['tokens'\]"),
        (lambda d: d.rename_columns(id="labels").pack(4, labels="tokens"), "the data has one too"),
        (lambda d: hr.from_arrays({"x": [[0.5], [1.0, 2.0]]}).pack(4, labels="x"), "column of token ids"),
        (lambda d: hr.add_cu_seqlens(d[0]), "needs the column 'segment_ids'"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(documents([1, 3]))


def test_ranks_share_tokenizing_through_a_cache_and_packs_stay_indexed(tmp_path):
    texts = hr.from_arrays({"text": ["x" * (1 + n % 7) for n in range(40)]})
    calls = []

    def tokenize(sample):
        calls.append(None)
        return {"input_ids": np.arange(len(sample["text"])), "length": len(sample["text"])}

    def tokenized():
        return texts.map(tokenize).cache(tmp_path, version=1, check=False)

    for rank in range(4):
        list(tokenized().batch(5).to_numpy("length", rank=rank, world_size=4))
        assert len(calls) == 10 * (rank + 1)
    packs = tokenized().shuffle().pack(8, lengths="length")
    blend = hr.mix([packs, packs], count=len(packs))
    assert len(list(blend.to_numpy(rank=1, world_size=2))) == -(-len(packs) // 2)
    assert len(calls) == 40


def test_a_long_document_is_computed_once_an_epoch():
    calls = []
    counted = documents([300, 3, 2, 1]).transform("id", lambda id: calls.append(int(id)) or id)
    loader = counted.shuffle().pack(4, overflow="split").batch(5).to_numpy(threads=0, epoch=0)
    calls.clear()
    tokens = np.concatenate([batch["tokens"][batch["segment_ids"] > 0] for batch in loader])
    assert sorted(calls) == [0, 1, 2, 3]
    assert sorted(tokens) == sorted([*range(100, 400), 200, 201, 202, 300, 301, 400])


def test_a_long_document_that_cannot_be_held_is_refused():
    drawn = documents([2100, 3]).transform("id", lambda id, rng: id)
    with pytest.raises(ValueError, match=r"limited to 1,024 times.*shuffle\(window=\)"):
        drawn.pack(2, overflow="split")
    assert len(list(drawn.shuffle(window=2).pack(2, overflow="split"))) == 1052


def test_an_empty_list_takes_the_dtype_of_the_other_sequences():
    samples = [{"tokens": []}, {"tokens": [1, 2]}]
    for dataset in hr.from_iterable(samples), hr.from_arrays({"id": [0, 1]}).map(lambda row: samples[row["id"]]):
        (pack,) = dataset.pack(4)
        assert (pack["tokens"].tolist(), pack["tokens"].dtype) == ([1, 2, 0, 0], np.int64)
    with pytest.raises(TypeError, match="all empty"):
        hr.from_iterable(samples[:1] * 9 + samples).pack(4)


def test_a_pack_after_a_mixture_says_what_keeps_the_index():
    with pytest.raises(ValueError, match="Pack each dataset, and then mix"):
        hr.mix([documents([1, 2])], count=4).pack(4).to_numpy(remainder="mask")
