"""What was chosen among packs before they were blended. The release wrote the states."""

import json

import numpy as np
import pytest
from support import ROOT

import headrace as hr

GOLDEN = ROOT / "tests" / "golden" / "chosen_packs_v1.json"


def packs():
    lengths = [1 + id * id % 11 for id in range(90)]
    return hr.from_arrays({"id": np.arange(90), "tokens": [[1] * length for length in lengths], "n": lengths}).pack(24)


def has_many(pack):
    return len(pack["id"]) > 3


def counted():
    return packs().map(lambda pack: {"id": pack["id"], "k": len(pack["id"])})


CHAINS = {
    "split": lambda: packs().split(0.7, 0.3)[1],
    "filtered": lambda: packs().filter(has_many, columns=["id"]).shuffle(),
    "filtered and split": lambda: packs().filter(has_many, columns=["id"]).split(0.7, 0.3)[0],
    "filtered twice": lambda: packs().filter(has_many, columns=["id"]).filter(bool),
    "skipped and filtered": lambda: packs().skip(2).filter(has_many, columns=["id"]),
    "bucketed": lambda: counted().bucket(2, by="k"),
    "packed again": lambda: counted().pack(30, "id", lengths="k"),
}


def ids_in(loader):
    return [pack["id"].tolist() for pack in loader]


@pytest.mark.parametrize("name", CHAINS)
def test_a_state_goes_on_and_can_be_saved_again(name):
    case = json.loads(GOLDEN.read_text())[name]
    first, second = CHAINS[name]().to_numpy(), CHAINS[name]().to_numpy()
    first.load_state_dict(case["state"])
    assert next(iter(first))["id"].tolist() == case["rest"][0]
    second.load_state_dict(first.state_dict())
    assert ids_in(second) == case["rest"][1:]


@pytest.mark.parametrize("name", ["split", "filtered and split"])
def test_a_part_keeps_its_sequences_with_no_state(name):
    assert ids_in(CHAINS[name]())[2:] == json.loads(GOLDEN.read_text())[name]["rest"]


def test_parts_share_nothing_with_packs_that_were_taken_before():
    parts = [packs().take(5), *packs().skip(5).split(0.5, 0.5)]
    assert sorted(id for part in parts for ids in ids_in(part) for id in ids) == list(range(90))


def test_counts_from_the_length_of_filtered_packs_are_taken():
    kept = packs().filter(has_many, columns=["id"])
    assert [len(part) for part in kept.split(len(kept) - 2, 2)] == [len(kept) - 2, 2]
