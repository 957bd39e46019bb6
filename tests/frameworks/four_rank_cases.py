"""distributed_cases.py runs this on four ranks: two that get different data, times two that share each batch."""

import os
import pickle
import socket
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator, ParallelismConfig
from accelerate.data_loader import prepare_data_loader
from accelerate.state import AcceleratorState
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader
from transformers import TrainingArguments

import headrace as hr
from headrace._core.machine import ranks_on_node
from headrace._frameworks import agreement, census

dist.init_process_group("gloo")
RANK = dist.get_rank()
SHARE = RANK // 2
MESH = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
NUMBERS = hr.from_arrays({"id": np.arange(24), "labels": np.arange(24, dtype=np.float32)})
SHUFFLED = NUMBERS.shuffle().batch(4)
# So that every rank hears from the others, however busy the machine is.
agreement._PATIENCE_SECONDS = census._PATIENCE_SECONDS = 60


def ids_of(loader):
    return [id for batch in loader for id in batch["id"].tolist()]


def own_share(**options):
    return ids_of(SHUFFLED.to_numpy(rank=SHARE, world_size=2, **options))


def the_group_counts_the_ranks_of_each_machine():
    """Lightning's launcher sets only these variables. Here it has three ranks on one machine, and one on another."""
    with patch.dict(os.environ, MASTER_ADDR="first"), patch.object(socket, "gethostname", lambda: f"node{RANK // 3}"):
        next(iter(SHUFFLED.to_numpy(rank="auto")))
        assert ranks_on_node() == (3 if RANK < 3 else 1)


def a_group_or_a_mesh_is_a_rank():
    for rank in (MESH["dp"], MESH.get_group("dp")):
        loader = SHUFFLED.to_torch(rank=rank, seed=0)
        copy = pickle.loads(pickle.dumps(loader))
        assert ids_of(loader) == ids_of(copy) == own_share(seed=0)


def what_is_no_rank_is_refused():
    with pytest.raises(ValueError, match=r'one dimension.*mesh\["dp"\]'):
        SHUFFLED.to_numpy(rank=MESH)
    with pytest.raises(ValueError, match="has 2 ranks"):
        SHUFFLED.to_numpy(rank=MESH["dp"], world_size=4)
    first_two = dist.new_group([0, 1])
    if RANK >= 2:
        with pytest.raises(ValueError, match="no member"):
            SHUFFLED.to_numpy(rank=first_two)


def ranks_must_agree_within_their_group_only():
    with pytest.raises(ValueError, match=f"differ in their seed.*rank {RANK} has.*rank {RANK ^ 2} has"):
        next(iter(SHUFFLED.to_numpy(rank=MESH["dp"], seed=SHARE)))
    assert ids_of(SHUFFLED.to_numpy(rank=MESH["dp"], seed=RANK % 2)) == own_share(seed=RANK % 2)


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.trained = torch.nn.Parameter(torch.ones(())), []

    def forward(self, id, labels, **loss_arguments):
        if self.training:
            self.trained += id.tolist()
        return {"loss": labels.sum() / loss_arguments["num_items_in_batch"] + 0 * self.weight, "logits": labels * 2}


def new_trainer():
    arguments = TrainingArguments(
        "runs",
        num_train_epochs=2,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=4,
        save_steps=4,
        parallelism_config=ParallelismConfig(dp_shard_size=2, tp_size=2),
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
        ddp_backend="gloo",
    )
    return hr.hf_trainer()(Recorder(), arguments, train_dataset=NUMBERS.shuffle())


# accelerate shards a model only on GPUs. Here each rank keeps the whole model, and all else is real.
@patch.object(ParallelismConfig, "_validate_accelerator", lambda *_: None)
@patch.object(Accelerator, "_prepare_tp", lambda _, *parts: parts)
@patch.object(Accelerator, "prepare_model", lambda _, model, **options: model)
def the_trainer_is_right_under_tensor_parallelism():
    expected = own_share(seed=42, epoch=0) + own_share(seed=42, epoch=1)
    for checkpoint, samples_done in ((None, 0), ("runs/checkpoint-4", 16)):
        trainer = new_trainer()
        trainer.train(checkpoint)
        assert trainer.model.trained == expected[samples_done:]
        dist.barrier()
    for count in (13, 9):
        result = trainer.predict(NUMBERS.take(count))
        assert result.predictions.tolist() == list(range(0, 2 * count, 2))
        assert result.metrics["test_loss"] == pytest.approx((count - 1) / 2)


def auto_follows_accelerate():
    assert ids_of(SHUFFLED.to_numpy(rank="auto", seed=0)) == own_share(seed=0)
    # The order is the same, but the ranks that share a batch would augment it differently.
    noisy = NUMBERS.transform("labels", lambda label, rng: label + rng.random()).batch(4)
    with pytest.raises(ValueError, match="differ in their seed"):
        next(iter(noisy.to_numpy(rank="auto", seed=RANK % 2)))


def auto_gives_the_batches_of_accelerates_own_loader():
    layouts = {"dp_shard_size": 2, "cp_size": 2}, {"cp_size": 2, "tp_size": 2}, {"dp_shard_size": 2, "sp_size": 2}
    for layout in layouts:
        config = AcceleratorState().parallelism_config = ParallelismConfig(**layout)
        theirs = prepare_data_loader(DataLoader(range(24), 2), torch_device_mesh=config.build_device_mesh("cpu"))
        assert ids_of(NUMBERS.batch(2).to_numpy(rank="auto")) == torch.cat(list(theirs)).tolist()


the_group_counts_the_ranks_of_each_machine()
a_group_or_a_mesh_is_a_rank()
what_is_no_rank_is_refused()
ranks_must_agree_within_their_group_only()
the_trainer_is_right_under_tensor_parallelism()
auto_follows_accelerate()
auto_gives_the_batches_of_accelerates_own_loader()
dist.barrier()
dist.destroy_process_group()
