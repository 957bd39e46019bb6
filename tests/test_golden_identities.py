"""Cache keys and fingerprints as they were released: a change here orphans users' caches and checkpoints."""

import hashlib
import json

import identity_cases
import pytest
from support import ROOT, run_python

import headrace as hr
import headrace.transforms as T
from headrace._ops.naming_axes import NameAxes
from headrace._ops.renumbering import Renumber
from headrace._sample_cache.stored_names import BUILT_IN_OPS

RELEASED = json.loads((ROOT / "tests" / "golden" / "identities_v1.json").read_text())

# For the cases whose op is past version 1: its text as released, and its text now.
LATER_VERSIONS = {
    "DecodeImage": ("uint16'>)", "uint16'>)@2"),
    "DecodeImage as a draft": ("(draft=True)", "(draft=True)@2"),
    "DecodeImage as a draft with no resize": ("(draft=True)", "(draft=True)@2"),
    "GaussianBlur": ("GaussianBlur(3, sigma=1.5)", "GaussianBlur(3, sigma=1.5)@2"),
    "Grayscale": ("Grayscale(3)", "Grayscale(3)@2"),
    "Grayscale subclass": (".Luma()", ".Luma()@2"),
}

# The released key was the same for every shard, so its file may hold another shard's samples.
CORRECTED = {"zip of parts": (".shard(2)", ".shard(1, 2)")}

# With the least arguments that make each.
NEVER_CACHED = {
    "ColorJitter": (),
    "CutMix": (),
    "GaussianNoise": (),
    "FrequencyMasking": (2,),
    "MixUp": (),
    "Mosaic": (4,),
    "Pillow": (repr,),
    "RandAugment": (),
    "RandomAffine": (0,),
    "RandomApply": ([T.Pad(0)],),
    "RandomChoice": ([T.Pad(0)],),
    "RandomClip": (1,),
    "RandomCrop": (2,),
    "RandomErasing": (),
    "RandomGrayscale": (),
    "RandomHorizontalFlip": (),
    "RandomIoUCrop": (),
    "RandomResizedCrop": (2,),
    "RandomRot90": (),
    "RandomRotation": (0,),
    "RandomSolarize": (1,),
    "RandomVerticalFlip": (),
    "RandomZoomOut": (),
    "ScaleJitter": (4,),
    "TimmRandAugment": ("rand",),
    "SpecAugment": (1, 2, 1, 2),
    "TimeMasking": (2,),
    "TrivialAugmentWide": (),
}

WITH_OTHER_NAMES = """
    import gc, json, sys
    from pathlib import Path

    import identity_cases

    import headrace as hr

    folder = Path(sys.argv[1])
    identity_cases.identities(folder)  # It imports the modules that are loaded on demand.
    for kind in gc.get_objects():
        if isinstance(kind, type) and str(kind.__module__).partition(".")[0] == "headrace":
            kind.__name__ = kind.__qualname__ = "Renamed"
            kind.__repr__ = kind.__str__ = lambda self: "reworded"
    assert type(hr.transforms.Pad(1)).__name__ == "Renamed"
    assert repr(hr.Feature("int8")) == str(identity_cases.numbers(1)) == "reworded"
    print(json.dumps(identity_cases.identities(folder)))
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    identity_cases.write_inputs(folder)
    return folder


@pytest.fixture(scope="module")
def identities(inputs):
    return identity_cases.identities(inputs)


def expected_keys(later_versions=LATER_VERSIONS):
    keys = dict(RELEASED["cache keys"])
    for name, (released, now) in (later_versions | CORRECTED).items():
        assert released in keys[name]
        keys[name] = keys[name].replace(released, now)
    return keys


def test_cache_keys_are_as_released_apart_from_later_versions(identities):
    assert identities["cache keys"] == expected_keys()


def test_fingerprints_are_as_released(identities):
    assert identities["fingerprints"] == RELEASED["fingerprints"]


def test_version_1_of_every_op_has_the_released_key(inputs, monkeypatch):
    for kind, stored in BUILT_IN_OPS.items():
        monkeypatch.setitem(BUILT_IN_OPS, kind, stored._replace(version=1))
    assert identity_cases.identities(inputs) == {**RELEASED, "cache keys": expected_keys({})}


def test_a_later_version_starts_a_new_file(tmp_path, monkeypatch):
    def fill():
        padded = identity_cases.images().transform("x", T.Pad(2, fill=(1, 2, 3)))
        list(padded.cache(tmp_path, version="1"))
        return {path.stem for path in tmp_path.glob("*.samples-v1")}

    released = hashlib.sha256(RELEASED["cache keys"]["Pad"].encode()).hexdigest()[:32]
    monkeypatch.setitem(BUILT_IN_OPS, T.Pad, BUILT_IN_OPS[T.Pad]._replace(version=1))
    assert fill() == {released}
    monkeypatch.setitem(BUILT_IN_OPS, T.Pad, BUILT_IN_OPS[T.Pad]._replace(version=2))
    assert fill() > {released}


def test_no_identity_depends_on_display_text_or_a_class_name(inputs):
    result = run_python(WITH_OTHER_NAMES, inputs, cwd=ROOT / "tests")
    assert json.loads(result.stdout) == {"cache keys": expected_keys(), "fingerprints": RELEASED["fingerprints"]}


def test_every_source_is_pinned():
    readers = {name for name in hr.__all__ if name.startswith(("from_", "read_"))}
    assert readers - RELEASED["fingerprints"].keys() == set()
    assert readers - RELEASED["cache keys"].keys() == {"from_iterable"}  # A stream cannot be cached.


def test_every_op_is_pinned_or_never_cached():
    pinned = {*RELEASED["cache keys"], "DecodeVideo"}  # Its key is in test_decode_video.py.
    assert set(T.__all__) - pinned == NEVER_CACHED.keys()


@pytest.mark.parametrize("name", NEVER_CACHED)
def test_an_op_without_a_pinned_key_is_refused(name, tmp_path):
    op = getattr(T, name)(*NEVER_CACHED[name])
    dataset = hr.from_arrays({"x": identity_cases.PIXELS, "label": [[0.0, 1.0]] * 4})
    if name in ("FrequencyMasking", "SpecAugment", "TimeMasking"):
        dataset = identity_cases.waveforms().transform("x", T.MelSpectrogram(8, 4, n_mels=2))
    elif name == "RandomClip":
        dataset = identity_cases.files().transform("x", T.DecodeAudio(16000))
    elif name == "RandomIoUCrop":
        dataset = identity_cases.with_instances(T.DrawMasks())
    if name in ("CutMix", "MixUp"):
        transformed, refusal = dataset.batch(2).transform(["x", "label"], op), "before batch"
    else:
        transformed, refusal = dataset.transform("x", op), "would repeat its first draws"
    with pytest.raises(ValueError, match=refusal):
        transformed.cache(tmp_path)


def test_every_built_in_op_has_a_stored_name_of_its_own():
    built_in = {getattr(T, name) for name in T.__all__} - {T.Op, T.Pillow, T.Torchvision} | {NameAxes, Renumber}
    assert built_in == BUILT_IN_OPS.keys()
    assert len({stored.name for stored in BUILT_IN_OPS.values()}) == len(built_in)
