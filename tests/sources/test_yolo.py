"""`read_yolo`."""

import io
import shutil

import numpy as np
import pytest
from annotated_files import HEIGHT, WIDTH, brightest, photo, spot, yolo_files
from PIL import Image
from pycocotools import mask as coco_masks
from support import encoded, picture, write_files

import headrace as hr
import headrace.transforms as T
from headrace._api.formats.detection import detect
from headrace._cli import app
from headrace._cli.bench.survey import Wishes, survey

pytestmark = pytest.mark.usefixtures("cache")
NAMES = "names: [no, '1', 007]\n"
LABELS = [[], [], [1], [2, 0]]
SPLIT_FIRST = "{split}/images", "{split}/labels"


def labels_of(dataset):
    return [sample["labels"].tolist() for sample in dataset]


def one_image(folder, labels, settings=NAMES, image=None):
    files = {"images/a.jpg": image or photo(0), "labels/a.txt": labels.encode(), "data.yaml": settings.encode()}
    write_files(folder, files)
    return folder


@pytest.mark.parametrize(
    ("folders", "paths"),
    [
        ((), "path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest:\n"),
        ((), "train: /content/pets/images/train\nval: [images/val]\n"),
        ((), "train: train.txt\nval: images/val\n"),
        ((), ""),
        (SPLIT_FIRST, "train: ../train/images\nval: ../val/images\n"),
        (SPLIT_FIRST, ""),
        (("{split}", "{split}"), "train: train\nval: val\n"),
    ],
)
def test_layouts(tmp_path, folders, paths):
    root = tmp_path / "pets"
    listing = "".join(f"./images/train/{number:02}.jpg\r\n" for number in range(4))
    write_files(root, yolo_files(4, *folders) | {"data.yaml": (paths + NAMES).encode(), "train.txt": listing.encode()})
    archive = shutil.make_archive(root, "zip", tmp_path, "pets")
    for place in (root, root / "data.yaml", archive):
        train = hr.read(place, split="train")
        assert (train.classes, labels_of(train)) == (["no", "1", "007"], LABELS)
        assert [sample["image"] for sample in train] == list(map(photo, range(4)))
    assert labels_of(hr.read_yolo(root, split="all")) == LABELS + LABELS[:3]
    with pytest.raises(ValueError, match="has the splits train, val"):
        hr.read_yolo(root)


def test_folders_without_a_description(tmp_path):
    write_files(tmp_path, yolo_files(4))
    assert hr.read(tmp_path, split="val").classes is None
    (tmp_path / "classes.txt").write_text("a\nb\nc\n")
    train = hr.read_yolo(tmp_path / "images/train")
    assert (train.classes, labels_of(train)) == (["a", "b", "c"], LABELS)
    (tmp_path / "labels/train/00.txt").write_text("0 0.5 0.5 1 1")
    (tmp_path / "labels/train/02.txt").write_text("2 0.5 0.5 0.25 0.5\n")
    assert labels_of(hr.read_yolo(tmp_path / "images/train")) == [[0], [], [2], [2, 0]]
    shutil.rmtree(tmp_path / "labels")
    with pytest.raises(FileNotFoundError, match="has a label file"):
        hr.read_yolo(tmp_path, split="train")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_polygons_give_boxes_and_the_masks_of_pycocotools(tmp_path):
    dataset = hr.read_yolo(one_image(tmp_path, "0 0.25 0.25 0.75 0.25 0.25 1\n1 .5 .5 .25 .5"), masks=True)
    sample = dataset.transform("image", T.DecodeImage(), T.DrawMasks(), T.ConvertBoxes("xyxy", normalized=False))[0]
    assert sample["boxes"].tolist() == [[8, 6, 24, 24], [12, 6, 20, 18]]
    expected = coco_masks.decode(coco_masks.frPyObjects([[8, 6, 24, 6, 8, 24]], HEIGHT, WIDTH))[..., 0]
    assert np.array_equal(sample["masks"], [expected, 0 * expected])


@pytest.mark.parametrize(("width", "points"), [(3, ".25 .5 1 .5 .5 0 .125 .25 1"), (2, ".25 .5 -1 -1 .125 .25")])
def test_poses_flip_with_their_partners(tmp_path, width, points):
    one_image(tmp_path, f"0 .25 .5 .5 1 {points}", f"{NAMES}kpt_shape: [3, {width}]\nflip_idx: [0, 2, 1]")
    assert hr.read_yolo(tmp_path)[0]["boxes"].tolist() == [[0.25, 0.5, 0.5, 1]]
    flipped = hr.read_yolo(tmp_path, keypoints=True).transform("image", T.DecodeImage(), T.RandomHorizontalFlip(1))
    assert flipped[0]["keypoints"].tolist() == [[[0.75, 0.5, 1], [0.875, 0.25, 1], [0, 0, 0]]]


def test_photos_are_upright_as_their_labels_are(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    dataset = hr.read_yolo(one_image(tmp_path, "0 .5 .5 1 1", image=encoded(picture(HEIGHT, WIDTH), exif=exif)))
    assert dataset.shuffle().transform("image", T.DecodeImage("GRAY"))[0]["image"].shape == (WIDTH, HEIGHT, 1)
    stored = dataset.transform("image", T.DecodeImage(apply_exif_orientation=False))
    assert stored[0]["image"].shape == (HEIGHT, WIDTH, 3)

    class OwnDecoder(T.DecodeImage):
        pass

    assert dataset.transform("image", OwnDecoder())[0]["image"].shape == (WIDTH, HEIGHT, 3)


def test_a_preview_shows_encoded_photos_upright(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    file = io.BytesIO()
    Image.fromarray(np.arange(HEIGHT * WIDTH, dtype=np.uint8).reshape(HEIGHT, WIDTH)).save(file, "PNG", exif=exif)
    dataset = hr.read_yolo(one_image(tmp_path, "0 .25 .5 .5 .5", image=file.getvalue()))
    assert dataset.preview().tobytes() == dataset.transform("image", T.DecodeImage()).preview().tobytes()


def test_a_point_stays_on_its_spot_through_a_resize_and_a_flip(tmp_path):
    label = f"0 .5 .5 1 1 {5.5 / WIDTH} {7.5 / HEIGHT} 2"
    one_image(tmp_path, label, f"{NAMES}kpt_shape: [1, 3]\nflip_idx: [0]", image=spot(5, 7))
    moves = T.DecodeImage(), T.Resize(3 * HEIGHT), T.CenterCrop(3 * HEIGHT), T.RandomHorizontalFlip(1)
    sample = hr.read_yolo(tmp_path, keypoints=True).transform("image", *moves)[0]
    assert sample["keypoints"][0, 0, :2] * 3 * HEIGHT - 0.5 == pytest.approx(brightest(sample["image"]), abs=1e-3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 .5 .5 .1 .1", "has the class 3"),
        ("0.5 .5 .5 .1 .1", "must start with the number of a class"),
        ("0 0,5 0,5 0,1 0,1", "must be numbers"),
        ("0 .5 .5 .1 .1 .9", "has 5 numbers"),
        ("0 16 12 4 4", "must be in shares"),
        ("0 .5 .5 -.1 .1", "has a box with a negative size"),
        ("0 .5 nan .1 .1", "has a number that is not finite"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(ValueError, match=rf"labels/a.txt, line 3 {message}"):
        hr.read_yolo(one_image(tmp_path, f"0 .5 .5 1 1\n\n{line}\n"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("", "neither names nor nc"),
        ("names: [a", "not valid YAML"),
        ("names: {1: a}", "from 0"),
        ("names: [a]\nnc: 2", "nc is 2"),
        ("nc: 1\nkpt_shape: [3, 3]\nflip_idx: [1, 2, 0]", "flip_idx"),
        ("nc: 1\nkpt_shape: [3, 3]", "kpt_shape asks for 13"),
        ("nc: 1\ntrain: lost", "said to be in lost"),
    ],
)
def test_a_bad_description_is_named(tmp_path, settings, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        hr.read_yolo(one_image(tmp_path, "0 .5 .5 1 1", settings))


def test_the_commands(tmp_path, capsys):
    write_files(tmp_path, yolo_files(4) | {"data.yaml": NAMES.encode()})
    assert app._run(["inspect", str(tmp_path)]) == 0
    assert f"hr.read_yolo({str(tmp_path)!r}, split='val')" in capsys.readouterr().out
    assert app._run(["verify", str(tmp_path)]) == 0
    (tmp_path / "labels/val/02.txt").write_text("9 .5 .5 1 1")
    assert app._run(["verify", str(tmp_path)]) == 1
    assert "val/02.txt, line 1" in capsys.readouterr().out


def test_bench_takes_the_images_of_a_folder_and_refuses_a_zip(tmp_path):
    write_files(tmp_path / "pets", yolo_files(5))
    work, remark = survey(detect([str(tmp_path / "pets")], None), Wishes())
    assert (list(work.columns), work.samples, remark) == (["image"], 5, "split train")
    archive = shutil.make_archive(tmp_path / "pets", "zip", tmp_path / "pets")
    assert detect([archive], None).is_zipped
