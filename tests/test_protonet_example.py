"""The prototypical network learns to tell apart classes that it never trained on."""

import re
import runpy
from functools import partial

import numpy as np
import torch
from meta_dataset_files import write_meta_dataset
from support import ROOT, encoded


def faint_pattern_in_loud_noise(label, number):
    """Only the green channel tells the class. An untrained network is led by the other two."""
    image = np.random.default_rng([label, number]).integers(0, 256, (4, 4, 3))
    image[..., 1] = np.random.default_rng([label, 1000]).integers(96, 160, (4, 4))
    return encoded(np.uint8(image).repeat(4, 0).repeat(4, 1), "PNG")


def test_protonet(tmp_path, monkeypatch, capsys, request):
    # On busy cores, threads make so small a network several times slower.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    write_meta_dataset(tmp_path, [12] * 50, (40, 0, 10), image=faint_pattern_in_loud_noise)
    options = "--epochs=5", "--episodes=40", "--size=16", "--width=16"
    monkeypatch.setattr("sys.argv", ["protonet.py", str(tmp_path), *options])
    runpy.run_path(str(ROOT / "examples/protonet.py"), run_name="__main__")
    untrained, *_, trained = map(float, re.findall(r"test accuracy ([\d.]+)%", capsys.readouterr().out))
    assert untrained < 40
    assert trained > 80
