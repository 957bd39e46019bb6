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


def fit(checkpoint=None, callbacks=(), **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(
        max_epochs=3, callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **quiet, **options
    )
    model = Recorder()
    trainer.fit(model, SHUFFLED.batch(4).to_torch(), numbers(9).batch(2).to_torch(), ckpt_path=checkpoint)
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

    def train(checkpoint=None):
        arguments = TrainingArguments(
            tmp_path,
            num_train_epochs=3,
            per_device_train_batch_size=4,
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
