"""The DINO example trains on a few made-up photos, with ten crops of each."""

import re
import runpy

import numpy as np
from PIL import Image
from support import ROOT, encoded, picture, write_files


def test_dino(tmp_path, monkeypatch, capsys):
    write_files(tmp_path / "photos", {f"all/{index}.jpg": encoded(picture(40, 50, seed=index)) for index in range(4)})
    sizes = ["--size=16", "--local-size=10", "--batch=4", "--epochs=1"]
    monkeypatch.setattr("sys.argv", ["dino.py", str(tmp_path / "photos"), f"--preview={tmp_path / 'a.png'}", *sizes])
    example = runpy.run_path(str(ROOT / "examples" / "dino.py"), run_name="__main__")
    losses = [float(loss) for loss in re.findall(r"^epoch .* ([\d.]+)$", capsys.readouterr().out, re.MULTILINE)]
    assert len(losses) == 1
    assert all(0 < loss < 2 * np.log(example["PROTOTYPES"]) for loss in losses)
    sample = example["multi_crop"](tmp_path / "photos", 16, 10)[0]
    assert (sample["global"].shape, sample["local"].shape) == ((2, 3, 16, 16), (8, 3, 10, 10))
    assert np.asarray(Image.open(tmp_path / "a.png")).std() > 10
