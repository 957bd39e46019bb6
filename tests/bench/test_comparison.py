"""The checks and the report of scripts/compare, without its peers."""

import sys

import comparison
import pytest
from comparison_checks import crops_of, look_of, write_probe
from comparison_entries import Entry
from PIL import Image

import headrace as hr
import headrace.transforms as T

CROP, FLIP = T.RandomResizedCrop(32), T.RandomHorizontalFlip()


@pytest.fixture
def probe(tmp_path):
    Image.new("RGB", (160, 120)).save(photo := tmp_path / "photo.jpg")
    return write_probe([photo] * 8, tmp_path / "probe")


def batches(probe, *ops, seed=0):
    photos = hr.read_images(probe).shuffle().repeat().transform("image", T.DecodeImage(), *ops)
    return iter(photos.batch(64).to_numpy(("image", "label"), seed=seed))


def swap_channels(image):
    return image[..., ::-1]


@pytest.mark.parametrize(
    ("ops", "agrees"),
    [
        ((CROP, FLIP), True),
        ((CROP, FLIP, T.ChannelsFirst()), True),
        ((CROP,), False),
        ((T.Resize((32, 32)), FLIP), False),
        ((T.RandomResizedCrop(32, scale=(0.08, 0.4)), FLIP), False),
        ((CROP, FLIP, swap_channels), False),
    ],
)
def test_the_probe_tells_other_work_from_other_random_numbers(probe, ops, agrees):
    ours, theirs = crops_of(batches(probe, CROP, FLIP), 15), crops_of(batches(probe, *ops, seed=1), 15)
    assert (theirs.difference_from(ours) is None) == agrees


def test_another_dtype_is_other_work(probe):
    ours, theirs = look_of(batches(probe, CROP), 1), look_of(batches(probe, CROP, T.Normalize()), 1)
    assert "float32" in theirs.difference_from(ours)


def test_a_peer_that_was_not_installed_is_named_with_the_cause(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setitem(comparison.PACKAGES, "Peer", "absent-peer")
    (tmp_path / "absent-peer.log").write_text("error: it failed\n  Exception: no opencv\nnote: not an error of pip\n")
    ours, peer = Entry("Headrace", "Defaults", print), Entry("Peer", "Defaults", print)
    results = [comparison.Result(ours, [2, 3]), comparison.Result(peer, failure=comparison.why_missing(peer))]
    comparison.print_results("Photos", results)
    assert (
        "Peer (Defaults) is left out: pip could not install absent-peer. Exception: no opencv"
        in capsys.readouterr().out
    )
    pytest.importorskip("matplotlib")
    comparison.draw({"Photos": results}, "2 cores", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
