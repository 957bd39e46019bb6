"""The benchmarks for a GPU can seldom be run, so their code is tried on the simulated one."""

import gpu_host
import on_gpu
import pytest
import torch
import training
from support import encoded, picture, write_files


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "photos", {f"{n % 2}/{n}.jpg": encoded(picture(40, 50, seed=n)) for n in range(4)})


@pytest.mark.usefixtures("simulated")
def test_the_loader_alone_and_under_models(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setattr(on_gpu, "keep_to_cores", lambda cores: cores)
    monkeypatch.setattr(on_gpu, "has_dali", lambda: False)
    monkeypatch.setattr(on_gpu, "TRAININGS", {2: [("resnet18", 2)]})
    monkeypatch.setattr(on_gpu, "ALONE_BATCH", 2)
    monkeypatch.setattr(on_gpu, "SKIPPED_STEPS", 1)
    monkeypatch.setattr("gpu_feeds.SIZE", 32)
    monkeypatch.setattr(training, "STEPS", 2)
    monkeypatch.setattr("torch.nn.Module.to", lambda model, *arguments, **options: model)
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: None)  # Optimizers ask it.
    monkeypatch.setattr("torch.autocast", lambda _, dtype, real=torch.autocast: real("cpu", dtype))
    on_gpu.under_resnets(photos, 2, on_gpu.alone(photos, 1, 0.01), 1, 0.01)
    on_gpu.under_a_convnet("torch", tmp_path, 0)
    output = capsys.readouterr().out
    assert output.count("| Headrace |") == 3
    assert output.count("The GPU rendered") == 2


def test_the_hosts_share(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu_host, "SMALLEST_FOLDER_BYTES", 10_000)
    monkeypatch.setattr(gpu_host, "BATCH", 2)
    monkeypatch.setattr(gpu_host, "STEPS", {"cpu": 1, "gpu": 1})
    gpu_host.run(photos, tmp_path / "copies", 1)
    assert "The GPU took 100.0% of the photos" in capsys.readouterr().out
