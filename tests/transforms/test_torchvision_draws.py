"""torchvision's transforms draw apart from the model, and keep axes and boxes right."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import applied, picture
from torchvision import datasets, transforms
from torchvision.transforms import v2

import headrace as hr
import headrace.transforms as T
from headrace._users_code.torch_draws import OwnDraws

IMAGES = hr.from_arrays({"x": np.stack([picture(16, 16)] * 24)})
ARGUMENTS = {
    **dict.fromkeys(["RandomCrop", "RandomResizedCrop", "RandomRotation", "RandomAffine"], (8,)),
    **dict.fromkeys(["RandomPosterize", "RandomSolarize", "RandomAdjustSharpness", "GaussianBlur"], (3,)),
    "ColorJitter": (0.3, 0.3, 0.3, 0.1),
    "RandomResize": (8, 12),
    "RandomShortestSize": ([8, 12],),
    "ScaleJitter": ((16, 16),),
    "JPEG": ((5, 90),),
    "RandomApply": ([v2.RandomInvert()],),
    "RandomChoice": ([v2.RandomInvert(), v2.Identity()],),
    "RandomOrder": ([v2.RandomInvert(), v2.RandomCrop(8)],),
}
OTHERS = {"AugMix", "AutoAugment", "RandAugment", "TrivialAugmentWide", "ElasticTransform", "GaussianNoise"}
RANDOM = sorted({name for name in dir(v2) if name.startswith("Random")} - {"RandomIoUCrop"} | OTHERS | {*ARGUMENTS})


@pytest.mark.filterwarnings("ignore:The image decoding:DeprecationWarning")
def test_own_draws_are_those_of_the_seeded_global_generator():
    image = torch.from_numpy(picture(24, 24)).permute(2, 0, 1)
    for name in RANDOM:
        for library in (v2, transforms) if name not in ("RandomChoice", "RandomOrder") else (v2,):
            if not hasattr(library, name):
                continue
            op = getattr(library, name)(*ARGUMENTS.get(name, ()))
            torch.default_generator.manual_seed(3)
            expected, state = op(image), torch.get_rng_state()
            with OwnDraws(3):
                assert torch.equal(op(image), expected), op
            assert torch.equal(state, torch.get_rng_state()), op


def pixels(dataset, size=8, **options):
    return np.concatenate(list(dataset.batch(size).to_numpy("x", **options)))


def require_keyed_draws(dataset):
    state, first = torch.get_rng_state(), pixels(dataset, threads=4)
    assert "take turns" not in dataset.explain()
    assert np.array_equal(first, pixels(dataset, 5, threads=0))
    assert not np.array_equal(first, pixels(dataset, epoch=1))
    assert len(np.unique(first, axis=0)) > 12
    assert torch.equal(state, torch.get_rng_state())


def test_a_transform_goes_by_the_position():
    require_keyed_draws(IMAGES.transform("x", v2.Compose([v2.RandomCrop(8), v2.RandomHorizontalFlip()])))


def test_a_data_set_of_torchvisions_goes_by_the_position(tmp_path):
    (tmp_path / "a").mkdir()
    Image.fromarray(picture(16, 16)).save(tmp_path / "a/0.png")
    folder = datasets.ImageFolder(tmp_path, transforms.RandomCrop(8))
    crops = hr.from_sequence(torch.utils.data.Subset(folder, [0] * 24), ("x", "y")).select_columns("x")
    require_keyed_draws(crops)
    views = next(iter(hr.zip([crops, crops.rename_columns(x="z")]).batch(24)))
    assert not np.array_equal(views["x"], views["z"])
    folder.transform = transforms.Compose([transforms.Lambda(lambda image: image)])
    assert "take turns" in crops.explain()


def test_seeding_twice_keeps_pairs_together_beside_a_model_that_draws():
    crop = v2.RandomCrop(8)

    def pair(sample):
        image, seed = torch.from_numpy(sample["x"]).permute(2, 0, 1), int(torch.randint(2**31, ()))
        torch.default_generator.manual_seed(seed)
        first = crop(image)
        torch.default_generator.manual_seed(seed)
        return {"x": first, "mask": crop(image)}

    for x, mask in IMAGES.map(pair).batch(4).to_torch(("x", "mask"), threads=4):
        assert torch.equal(x, mask)
        for _ in range(100):
            torch.rand(1)


def test_a_clip_keeps_its_axes():
    clip = np.stack([picture(32, 40, seed=frame) for frame in range(8)])
    assert np.array_equal(applied(clip, v2.Identity()), clip)
    assert np.array_equal(applied(clip, v2.CenterCrop(10)), clip[:, 11:21, 15:25])
    planes = clip.transpose(0, 3, 1, 2)
    assert np.array_equal(applied(planes, v2.CenterCrop(10)), planes[..., 11:21, 15:25])
    with pytest.raises(hr.RecordError, match="images or clips"):
        applied(np.arange(5), v2.Identity())


@pytest.mark.parametrize("wrap", [lambda op: op, lambda op: v2.Compose([op]), torch.nn.Sequential])
def test_a_conversion_of_boxes_is_refused(wrap):
    boxed = hr.from_arrays({"x": picture(16, 16)[None], "boxes": np.array([[[1, 2, 5, 6]]], np.float32)})
    with pytest.raises(TypeError, match="converts the format"):
        boxed.transform({"x": hr.Image(), "boxes": hr.Boxes("xywh")}, wrap(v2.ConvertBoundingBoxFormat("XYXY")))


def test_a_transform_of_single_values_takes_a_volume():
    volume = np.arange(40**3).reshape(40, 40, 40).astype(np.uint8)
    assert np.array_equal(applied(volume, v2.Compose([v2.RandomInvert(1), v2.ToDtype(torch.float32)])), 255 - volume)
    with pytest.raises(TypeError, match="may be frames"):
        applied(volume, v2.Compose([v2.CenterCrop(4), v2.ToDtype(torch.float32)]))


def test_a_setting_of_a_built_in_op_cannot_be_changed():
    class Named(T.RandomCrop):
        def __init__(self, name):
            super().__init__(8)
            self.name = name

    with pytest.raises(AttributeError, match=r"RandomCrop\(8\) cannot be changed.*'size'"):
        T.RandomCrop(8).size = 4
    with pytest.raises(AttributeError, match="cannot be changed"):
        T.Torchvision(v2.RandomHorizontalFlip(0)).p = 1
    assert applied(picture(16, 16), Named("mine")).shape == (8, 8, 3)
