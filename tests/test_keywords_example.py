"""The example on sound learns to tell two tones apart."""

import runpy
import sys

import numpy as np
import torch
from sound_files import written
from support import ROOT, write_files


def test_it_learns(tmp_path, monkeypatch, capsys):
    files = {}
    for name, step in (("low", 0.1), ("high", 0.9)):
        for number in range(4):
            files[f"{name}/{number}.flac"] = written(
                0.3 * np.sin(step * np.arange(15_000 + 999 * number)), 16000, "FLAC"
            )
    write_files(tmp_path, files)
    torch.manual_seed(0)
    monkeypatch.setattr(sys, "argv", ["keywords.py", str(tmp_path), "--epochs", "8"])
    runpy.run_path(str(ROOT / "examples/keywords.py"), run_name="__main__")
    assert "Epoch 7: 100%" in capsys.readouterr().out
