"""distributed_cases.py runs this on two ranks."""

from contextlib import nullcontext
from itertools import islice

import keras
import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import TensorDataset, random_split
from transformers import TrainingArguments

import headrace as hr
from headrace._frameworks import agreement

dist.init_process_group("gloo")
RANK = dist.get_rank()
NUMBERS = hr.from_arrays({"id": np.arange(40)})
SHUFFLED = NUMBERS.shuffle().batch(4)
# With batches of 4, the last step has 3 and 2 samples, or 1 and none. The last count fills no step at all.
COUNTS = (13, 9, 1)


class Files:
    """A user's data set, in the order that the seed gives. Its noise is random, and another on each rank."""

    def __init__(self, seed):
        self.order = np.random.default_rng(seed).permutation(40)
        self.rng = np.random.default_rng(RANK)

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return {"id": self.order[index], "noise": self.rng.random(), "keyed noise": index + RANK}


def random_part(seed):
    torch.manual_seed(seed)
    part, _ = random_split(TensorDataset(torch.arange(50)), [40, 10])
    return hr.from_sequence(part, names="id")


def train(loader):
    """All ranks' ids. Each step waits for the other rank."""
    seen = []
    for batch in loader:
        dist.all_gather_object(shares := [None, None], batch.tolist())
        seen += shares[0] + shares[1]
    return sorted(seen)


def ranks_that_differ_are_refused():
    agreement._PATIENCE_SECONDS = 60  # So that both ranks raise, however busy the machine is.
    loaders = [
        ("seed", SHUFFLED.to_numpy(rank="auto", seed=42 + RANK)),
        ("seed", NUMBERS.resample(np.ones(40)).batch(4).to_numpy(rank=RANK, world_size=2, seed=RANK)),
        ("data", NUMBERS.shuffle(seed=RANK).batch(4).to_numpy(rank="auto")),
        ("data", hr.from_arrays({"id": np.arange(40) + RANK}).batch(4).to_numpy(rank="auto")),
        ("data before shard", NUMBERS.shuffle(seed=RANK).shard(RANK, 2).to_numpy(rank=0, world_size=1)),
        ("data before shard", NUMBERS.shuffle(seed=RANK).shard(RANK, 4).to_numpy(rank=0, world_size=1)),
        ("subsets", random_part(RANK).batch(4).to_numpy(rank="auto")),
        ("items", hr.from_sequence(Files(RANK)).batch(4).to_numpy(rank="auto")),
        ("batch size", NUMBERS.batch(4 + RANK).to_numpy(rank="auto")),
        ("number of steps", SHUFFLED.to_numpy(rank="auto", steps_per_epoch=3 + RANK)),
    ]
    for difference, loader in loaders:
        with pytest.raises(ValueError, match=f"ranks differ in their {difference}"):
            next(iter(loader))


def rank_1_finds_that_it_is_behind(loader, message):
    batches = iter(loader)
    next(batches)
    for rank in (0, 1):
        if rank == RANK:
            with pytest.raises(ValueError, match=message) if RANK else nullcontext():
                next(batches)
        dist.barrier()


def a_state_that_only_one_rank_loads_is_refused():
    loader = SHUFFLED.to_numpy(rank="auto")
    if RANK == 0:
        loader.load_state_dict(loader.state_dict() | {"epoch": 3})
    rank_1_finds_that_it_is_behind(loader, r"position.*epoch 0.*epoch 3.*load_state_dict")


def an_epoch_that_only_one_rank_begins_is_refused():
    loader = SHUFFLED.to_numpy("id", rank="auto")
    assert train(loader) == list(range(40))
    if RANK == 0:
        assert len(list(islice(loader, 2))) == 2
    rank_1_finds_that_it_is_behind(loader, r"position.*epoch 1.*epoch 2.*set_epoch")


def ranks_may_be_in_different_epochs_for_a_while():
    loader = SHUFFLED.to_numpy("id", rank="auto")
    next(iter(loader))
    for rank in (0, 1):
        if rank == RANK:
            assert [len(list(loader)) for _ in range(3)] == [5, 5, 5]
        dist.barrier()


def the_same_records_are_accepted():
    assert train(hr.from_sequence(Files(0)).batch(4).to_numpy("id", rank="auto")) == list(range(40))
    assert len(set(train(random_part(0).batch(4).to_numpy("id", rank="auto")))) == 40
    own_part = NUMBERS.shuffle(seed=1).shard(RANK, 2).shuffle(seed=RANK)
    assert train(own_part.batch(4).to_numpy("id", rank=0, world_size=1)) == list(range(40))


def seeds_may_differ_where_the_order_does_not():
    loader = NUMBERS.shuffle(seed=1).batch(4).to_numpy("id", rank="auto", seed=RANK)
    assert train(loader) == list(range(40))


def one_rank_may_iterate_alone():
    agreement._PATIENCE_SECONDS = 0.05
    if RANK == 0:
        assert len(list(NUMBERS.batch(10).to_numpy(rank="auto"))) == 2
    loader = SHUFFLED.to_numpy("id", rank="auto")
    if RANK == 0:
        assert len(list(islice(loader, 3))) == 3
    dist.barrier()
    loader.load_state_dict(loader.state_dict() | {"epoch": 2, "delivered": 0, "seed": 7})
    assert train(loader) == list(range(40))


def keras_counts_each_sample_once():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.0), "mae", metrics=["mae"], weighted_metrics=["mae"])
    for count in COUNTS:
        table = hr.from_arrays({"x": np.arange(1, count + 1, dtype=np.float32)[:, None], "y": np.zeros(count)})
        for options in ({}, {"remainder": "mask"}):
            data = table.batch(4).to_keras("x", "y", rank="auto", **options)
            results = model.evaluate(data, verbose=0, return_dict=True)
            assert list(results.values()) == pytest.approx([(count + 1) / 2] * 3), results


class Mean(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, labels):
        return {"loss": labels.mean() * self.weight, "logits": labels * 2}


class TokenMean(Mean):
    """Like a language model, it divides by the count of tokens that the Trainer gives it."""

    def forward(self, labels, **loss_arguments):
        return {"loss": labels.sum() * self.weight / loss_arguments["num_items_in_batch"], "logits": labels * 2}


def the_trainer_counts_each_sample_once(model):
    arguments = TrainingArguments(
        "runs", per_device_eval_batch_size=4, report_to="none", use_cpu=True, disable_tqdm=True, ddp_backend="gloo"
    )
    trainer = hr.hf_trainer()(model, arguments)
    for count in COUNTS:
        labels = np.arange(1, count + 1, dtype=np.float32)
        result = trainer.predict(hr.from_arrays({"labels": labels}))
        assert (result.label_ids.tolist(), result.predictions.tolist()) == (labels.tolist(), (labels * 2).tolist())
        assert result.metrics["test_loss"] == pytest.approx(labels.mean())


ranks_that_differ_are_refused()
a_state_that_only_one_rank_loads_is_refused()
an_epoch_that_only_one_rank_begins_is_refused()
ranks_may_be_in_different_epochs_for_a_while()
the_same_records_are_accepted()
seeds_may_differ_where_the_order_does_not()
one_rank_may_iterate_alone()
keras_counts_each_sample_once()
the_trainer_counts_each_sample_once(Mean())
the_trainer_counts_each_sample_once(TokenMean())
dist.barrier()
dist.destroy_process_group()
