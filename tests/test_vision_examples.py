"""Each vision example learns something from a few made-up files, which it could not if their partners were wrong."""

import re
import runpy

import numpy as np
import pytest
from PIL import Image, ImageFilter
from support import ROOT, encoded, picture, write_files

COLOURS = np.array([[120, 120, 120], [220, 30, 30], [30, 30, 220]])


@pytest.fixture
def last_score(tmp_path, monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr("sys.argv", [script, str(tmp_path), "--preview", str(tmp_path / "batch.png"), *arguments])
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        assert np.asarray(Image.open(tmp_path / "batch.png")).std() > 10
        return float(re.findall(r"^epoch .* ([-+\d.]+)(?:%| dB)$", capsys.readouterr().out, re.MULTILINE)[-1])

    return run


def test_deblur(tmp_path, last_score):
    for index in range(40):
        sharp = Image.fromarray(picture(48, 64, seed=index))
        pair = {"sharp": sharp, "blur": sharp.filter(ImageFilter.GaussianBlur(0.6))}
        write_files(tmp_path, {f"GOPR{index % 3}/{kind}/{index}.png": encoded(x, "PNG") for kind, x in pair.items()})
    assert last_score("deblur.py", "--size=32", "--epochs=25", f"--cache={tmp_path / 'cache'}") > 1


def test_imagenet(tmp_path, last_score):
    for index in range(150):
        photo = np.uint8(picture(40, 50, seed=index) // 8 + COLOURS[index % 3])
        write_files(tmp_path, {f"{'val' if index < 21 else 'train'}/{index % 3}/{index}.JPEG": encoded(photo)})
    assert last_score("imagenet.py", "--size=28", "--batch=16", "--epochs=5") > 90


def test_segmentation(tmp_path, last_score):
    for index in range(48):
        mask = picture(40 + index, 60, 1, seed=index)[..., 0]
        mask = np.asarray(Image.fromarray(mask).filter(ImageFilter.GaussianBlur(3))) // 50 % 3
        palette = Image.fromarray(mask).convert("P")
        palette.putpalette(COLOURS.ravel().tolist())
        files = {
            "JPEGImages/{}.jpg": encoded(np.uint8(COLOURS[mask])),
            "SegmentationClass/{}.png": encoded(palette, "PNG"),
        }
        write_files(tmp_path, {name.format(index): content for name, content in files.items()})
    lists = {"train": range(8, 48), "val": range(8)}
    for split, names in lists.items():  # As Notepad saves them.
        text = "".join(f"{name}\r\n" for name in names).encode("utf-8-sig")
        write_files(tmp_path, {f"ImageSets/Segmentation/{split}.txt": text})
    assert last_score("segmentation.py", "--size=32", "--epochs=8") > 85
