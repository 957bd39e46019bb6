"""Lightning and Hugging Face's Trainer. test_trainers.py runs these apart, as they clash with TensorFlow."""

import json
import re
import runpy

import lightning
import numpy as np
import pytest
import torch
from docstrings import run_examples
from frameworks.examples import accuracy_of
from lightning.pytorch.callbacks import ModelCheckpoint
from support import ROOT, ids, numbers
from transformers import LlamaConfig, LlamaForCausalLM, Seq2SeqTrainer, Seq2SeqTrainingArguments, TrainingArguments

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


QUIET = {"report_to": "none", "use_cpu": True, "disable_tqdm": True}


@pytest.mark.parametrize("accumulation", [1, 2])
def test_the_trainer_trains_evaluates_and_resumes(tmp_path, accumulation):
    dataset = hr.from_arrays({"id": np.arange(22), "label": np.zeros(22, np.float32), "unused": ["text"] * 22})

    def train(checkpoint=None, size=4):
        arguments = TrainingArguments(
            tmp_path,
            num_train_epochs=3,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=accumulation,
            save_steps=1 if checkpoint is None else 100,
            **QUIET,
        )
        trainer = hr.hf_trainer()(Model(), arguments, train_dataset=dataset.shuffle(), eval_dataset={"all": dataset})
        trainer.train(checkpoint and str(tmp_path / f"checkpoint-{checkpoint}"))
        assert trainer.evaluate()["eval_all_loss"] < 0
        return trainer.model.trained

    stream = [id for epoch in range(3) for id in ids(SHUFFLED.to_numpy(seed=42, epoch=epoch))]
    assert train() == stream
    for updates in (2, 6, 7):
        assert train(updates) == stream[samples_in(updates * accumulation) :]

    # A checkpoint of the plain Trainer has no note of the size of a step.
    path = tmp_path / "checkpoint-2/trainer_state.json"
    state = json.loads(path.read_text())
    del state["stateful_callbacks"]["CheckResume"]
    path.write_text(json.dumps(state))
    assert train(2) == stream[samples_in(2 * accumulation) :]
    with pytest.raises(ValueError, match="product of ranks"):
        train(2, size=12)


def test_the_trainer_resumes_an_endless_dataset_with_steps_of_the_same_size_only(tmp_path, monkeypatch):
    endless = hr.from_arrays({"id": np.arange(22), "labels": np.zeros(22, np.float32)}).repeat()

    def train(checkpoint=None, size=4):
        arguments = TrainingArguments(tmp_path, max_steps=4, per_device_train_batch_size=size, save_steps=3, **QUIET)
        trainer = hr.hf_trainer()(Model(), arguments, train_dataset=endless)
        trainer.train(checkpoint)
        return trainer.model.trained

    assert train() == list(range(16))
    assert train(str(tmp_path / "checkpoint-3")) == list(range(12, 16))
    with pytest.raises(ValueError, match="product of ranks"):
        train(str(tmp_path / "checkpoint-3"), size=5)
    monkeypatch.setattr(hr.hf_trainer(), "get_sp_size", lambda _: 2)
    with pytest.raises(NotImplementedError, match="sequence parallelism"):
        train(str(tmp_path / "checkpoint-3"))


class Mean(Model):
    def forward(self, labels):
        return {"loss": labels.mean(), "logits": labels}


def test_the_trainer_keeps_its_base_its_collator_and_other_datasets(tmp_path):
    def doubled(samples):
        return {"labels": torch.tensor([2.0 * sample["labels"] for sample in samples])}

    def count_of_batches(prediction, compute_result):
        results_wanted.append(compute_result)
        return {"batches": len(results_wanted)}

    arguments = Seq2SeqTrainingArguments(tmp_path, per_device_eval_batch_size=4, batch_eval_metrics=True, **QUIET)
    trainer = hr.hf_trainer(Seq2SeqTrainer)(Mean(), arguments, data_collator=doubled, compute_metrics=count_of_batches)
    assert isinstance(trainer, Seq2SeqTrainer)
    samples = [{"labels": float(number)} for number in range(12)]
    for dataset, mean in ((hr.from_sequence(samples[:9]), 8), (samples, 11)):
        results_wanted = []
        assert trainer.evaluate(dataset)["eval_loss"] == pytest.approx(mean)
        assert results_wanted == [False, False, True]
    with pytest.raises(ValueError, match=r"use batch\(4\)"):
        trainer.evaluate(hr.from_sequence(samples).batch(3))
    with pytest.raises(ValueError, match="takes none of the columns"):
        trainer.evaluate(numbers(3))
    with pytest.raises(TypeError, match=r"subclass of transformers\.Trainer"):
        hr.hf_trainer(lightning.Trainer)


@pytest.mark.parametrize("script", ["lightning_module.py", "hugging_face.py"])
def test_example(records, script):
    assert accuracy_of(script, records) > 90


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@torch.no_grad()
def test_a_llamas_loss_on_packed_documents_is_its_loss_on_them_apart(attention):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=50, initializer_range=0.5, attn_implementation=attention, **sizes))
    documents = [torch.randint(50, (length,)) for length in (5, 2, 9, 3, 20, 7)]
    pieces = [piece[None] for document in documents for piece in document.split(16)]
    losses = [model(piece, labels=piece).loss for piece in pieces]
    apart = np.average(losses, weights=[piece.numel() - 1 for piece in pieces])

    dataset = hr.from_arrays({"input_ids": [document.numpy() for document in documents]})
    (batch,) = dataset.pack(16, overflow="split", labels="input_ids").batch(8).map_batches(hr.add_cu_seqlens).to_torch()
    given = {name: batch[name] for name in ("input_ids", "position_ids", "labels")}
    assert model(**given, use_cache=False).loss.item() == pytest.approx(apart, rel=1e-5)
    assert model(batch["input_ids"], labels=batch["labels"]).loss.item() != pytest.approx(apart, rel=1e-3)

    # As a kernel for varying lengths sees the batch: in one row, with nothing but `cu_seqlens` to part it.
    lengths = batch["cu_seqlens"].diff()
    sequences = torch.arange(len(lengths)).repeat_interleave(lengths)
    may_attend = (sequences[:, None] == sequences).tril()
    mask = torch.where(may_attend, 0, -torch.inf)[None, None]
    flat = {name: batch[name].reshape(1, -1) for name in ("input_ids", "labels")}
    assert model(**flat, attention_mask=mask).loss.item() == pytest.approx(apart, rel=1e-4)


def test_the_language_model_learns(tmp_path, monkeypatch, capsys):
    chats = [[{"role": "user", "content": "?" * n}, {"role": "assistant", "content": "yes"}] for n in range(16)]
    (tmp_path / "chats.jsonl").write_text("".join(f"{json.dumps({'messages': chat})}\n" for chat in chats))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["language_model.py", "chats.jsonl", "--length", "64"])
    runpy.run_path(str(ROOT / "examples/language_model.py"), run_name="__main__")
    first, _, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < first - 0.5


def test_the_example_in_the_docstring_of_hf_trainer(tmp_path):
    run_examples(hr.hf_trainer, tmp_path)
