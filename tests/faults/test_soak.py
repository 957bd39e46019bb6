from collections import Counter
from pathlib import Path

import pytest
import soak
from faults.children import result_of


def one_round(folder):
    counts = Counter()
    return len(soak.soak(Path(folder), 0, ["threads"], counts, rounds=1)), counts


def test_a_round_uses_every_chain_in_every_way(tmp_path):
    rounds, counts = result_of(one_round, tmp_path)
    assert [counts[way.__name__] for way in soak.WAYS] == [6 * rounds] * 5


@pytest.mark.parametrize("name", soak.Held._fields)
def test_growth_fails_it(name):
    early = soak.Held(500, 400, 20, 20, 4)
    soak.require_flat(early, early)
    with pytest.raises(soak.NotFlat, match=name):
        soak.require_flat(early, early._replace(**{name: 1.25 * getattr(early, name)}))
