"""Chains whose states of version 1 are in golden/window_states_v1.json. The release saved them."""

import numpy as np

import headrace as hr


def records():
    return hr.from_arrays({"id": np.arange(40)})


def with_draws(dataset):
    return dataset.map(lambda sample, rng: {"id": sample["id"] * 100 + rng.integers(100)})


def used_twice():
    shuffled = records().shuffle(window=8)
    return hr.zip([shuffled, shuffled.rename_columns(id="other")]).map(lambda row: {"id": row["id"] + row["other"]})


# Each has its steps_per_epoch, and whether later epochs get another order than the release gave them.
CASES = {
    "plain": (lambda: with_draws(records().shuffle(window=8)), None, True),
    "steps": (lambda: with_draws(records().shuffle(window=8)), 12, True),
    "endless": (lambda: records().shuffle(window=8).repeat(), 12, True),
    "filter": (lambda: with_draws(records().shuffle(window=8)).filter(lambda sample: sample["id"] % 5), None, True),
    "used twice": (used_twice, None, True),
    "fixed part": (lambda: records().shuffle(window=8, reshuffle=False).skip(12), None, False),
    "shard": (lambda: records().shuffle(window=8, seed=1).shard(0, 2), None, False),
}
