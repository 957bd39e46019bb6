"""Lightning and Hugging Face's Trainer. test_trainers.py runs these apart, as they clash with TensorFlow."""

import runpy

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from support import ROOT, ids, numbers

import headrace as hr

SHUFFLED = numbers(22).shuffle()
STREAM = [id for epoch in range(3) for id in ids(SHUFFLED.to_numpy(epoch=epoch))]


def samples_in(steps):
    return steps // 6 * 22 + steps % 6 * 4


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.trained, self.validated = torch.nn.Parameter(torch.zeros(())), [], []

    def training_step(self, batch):
        self.trained += batch["id"].tolist()
        return self.weight * 1

    def validation_step(self, batch):
        self.validated += batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(checkpoint=None, callbacks=(), training=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(
        max_epochs=3, callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **quiet, **options
    )
    model = Recorder()
    training = training or SHUFFLED.batch(4).to_torch(seed=0)
    trainer.fit(model, training, numbers(9).batch(2).to_torch(), ckpt_path=checkpoint)
    return model


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    each_step = ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    model = fit(callbacks=[each_step, ModelCheckpoint(folder, "{epoch}", save_top_k=-1)])
    assert model.trained == STREAM
    assert model.validated == [0, 1, 2, 3, *list(range(9)) * 3]
    return folder


@pytest.mark.parametrize(
    ("name", "steps"), [("step=1", 1), ("step=5", 5), ("step=6", 6), ("step=8", 8), ("epoch=0", 6), ("epoch=1", 12)]
)
def test_lightning_resumes_from_any_checkpoint(checkpoints, name, steps):
    assert fit(checkpoints / f"{name}.ckpt").trained == STREAM[samples_in(steps) :]


@pytest.mark.parametrize("size", [2, 12])
@pytest.mark.parametrize(("name", "steps"), [("step=1", 1), ("step=5", 5), ("step=6", 6), ("epoch=0", 6)])
def test_lightning_resumes_with_steps_of_another_size(checkpoints, name, steps, size):
    """To Lightning's count of batches, another batch size is the same as another number of ranks."""
    same, other = (fit(checkpoints / f"{name}.ckpt", training=SHUFFLED.batch(n).to_torch()) for n in (4, size))
    assert other.trained == STREAM[samples_in(steps) :]
    assert other.validated == same.validated


def test_lightning_refuses_steps_of_another_size_for_several_loaders(tmp_path):
    def loaders(size):
        return {name: SHUFFLED.batch(size).to_torch("id", seed=0) for name in ("id", "other")}

    fit(callbacks=[ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=4)], training=loaders(4), max_steps=4)
    assert fit(tmp_path / "step=4.ckpt", training=loaders(4)).trained == STREAM[16:]
    with pytest.raises(ValueError, match="same batch size times the number of ranks"):
        fit(tmp_path / "step=4.ckpt", training=loaders(8))


def test_lightning_saves_no_batch_that_it_only_fetched(tmp_path):
    endless, saver = SHUFFLED.repeat().batch(4), ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2)
    first = fit(callbacks=[saver], training=endless.to_torch(seed=0), max_steps=2)
    second = fit(tmp_path / "step=2.ckpt", training=endless.to_torch(), max_steps=4)
    assert first.trained + second.trained == ids(endless.take(4).to_numpy(seed=0))


def test_lightning_with_limited_epochs_still_reshuffles():
    assert fit(limit_train_batches=1).trained == STREAM[:4] + STREAM[22:26] + STREAM[44:48]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.trained = torch.nn.Parameter(torch.zeros(1)), []

    def forward(self, id, labels):
        self.trained += id.tolist() * self.training
        return {"loss": self.weight.sum(), "logits": labels * self.weight}


@pytest.mark.parametrize("accumulation", [1, 2])
def test_the_hugging_face_recipe_trains_evaluates_and_resumes(tmp_path, accumulation):
    from transformers import TrainingArguments

    trainer_class = runpy.run_path(ROOT / "examples/hugging_face.py")["HeadraceTrainer"]
    dataset = hr.from_arrays({"id": np.arange(22), "labels": np.zeros(22, np.float32)})

    def train(checkpoint=None, size=4):
        arguments = TrainingArguments(
            tmp_path,
            num_train_epochs=3,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=accumulation,
            save_steps=1,
            report_to="none",
            use_cpu=True,
            disable_tqdm=True,
        )
        trainer = trainer_class(Model(), arguments, train_dataset=dataset.shuffle(), eval_dataset=dataset)
        trainer.train(checkpoint and str(tmp_path / f"checkpoint-{checkpoint}"))
        assert trainer.evaluate()["eval_loss"] < 0
        return trainer.model.trained

    stream = [id for epoch in range(3) for id in ids(SHUFFLED.to_numpy(seed=42, epoch=epoch))]
    assert train() == stream
    for updates in (2, 6, 7):
        assert train(updates) == stream[samples_in(updates * accumulation) :]
    with pytest.raises(ValueError, match="product of ranks"):
        train(2, size=12)
