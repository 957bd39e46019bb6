"""Released states of episodes, mixtures and sequences. A change here breaks users' checkpoints."""

import json

import numpy as np
import pytest
from support import ROOT, numbers

import headrace as hr
from headrace._order.hierarchy import Hierarchy

STATES = ROOT / "tests" / "golden" / "grouped_states_v1.json"


def labelled(hierarchy=None):
    dataset = hr.from_arrays({"id": np.arange(900), "label": np.sqrt(np.arange(900) * 7 % 900 // 6).astype(int)})
    dataset._node.source.hierarchy = hierarchy
    return dataset


def sequences():
    return hr.from_arrays({"id": np.arange(60), "tokens": [[1] * (1 + id * id % 7) for id in range(60)]}).shuffle()


def tasks(dataset, **sizes):
    noisy = dataset.transform("id", lambda id, rng: id * 10 + rng.bit_generator.random_raw() % 10)
    episodes = noisy.episodes(6, min_ways=2, max_ways_upper_bound=3, max_num_query=1, max_support_set_size=7, **sizes)
    return episodes.map(lambda episode: {"id": np.r_[episode["support_id"], episode["query_id"]]})


def is_odd(sample):
    return sample["id"] % 2


GROUPS = {"low": np.arange(2), "high": np.arange(4, 12)}
CHAINS = {
    "fixed episodes": lambda: tasks(labelled(), ways=2, shots=(1, 2), queries=1),
    "variable episodes": lambda: tasks(labelled(), episode_description_switch_frequency=2),
    "superclasses": lambda: tasks(labelled(Hierarchy(GROUPS, False)), ignore_hierarchy_probability=0.4),
    "graph": lambda: tasks(labelled(Hierarchy(GROUPS, True))),
    "mix": lambda: hr.mix([numbers(3).shuffle(), numbers(90).skip(10), numbers(7)], [0.5, 0.3, 0.2], 230).batch(23),
    "balanced": lambda: labelled().resample(count=20).batch(4),
    "weighted": lambda: numbers(9).resample(np.arange(9), 20).batch(4),
    "filter": lambda: numbers(40).shuffle().filter(is_odd, "id").batch(4),
    "pack": lambda: sequences().pack(24),
    "bucket": lambda: sequences().bucket(8, window=24),
    "streamed filter": lambda: sequences().filter(is_odd).take(7).repeat(3).batch(3),
    "streamed pack": lambda: sequences().filter(is_odd).pack(12),
    "streamed bucket": lambda: sequences().bucket(max_tokens=30, window=20),
}


def rest_of(loader):
    return [batch["id"].tolist() for batch in loader]


@pytest.mark.parametrize("name", CHAINS)
def test_states_of_version_1_resume(name):
    case, loader = json.loads(STATES.read_text())[name], CHAINS[name]().to_numpy()
    loader.load_state_dict(case["state"])
    assert rest_of(loader) == case["rest"]
