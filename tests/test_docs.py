"""Runs the Python examples of each page, in order, beside stand-ins for their files, and follows its links."""

import gzip
import re
import tomllib

import numpy as np
import pytest
from annotated_files import coco_document, write_coco, yolo_files
from meta_dataset_files import write_meta_dataset
from sound_files import sound_file
from support import (
    FASHION_MNIST,
    ROOT,
    encoded,
    example,
    needs_fashion_mnist,
    picture,
    write_files,
    write_idx,
    write_records,
)
from video_files import video

import headrace as hr

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
# Their examples must run as pasted, so they get no stand-ins.
FIRST_PAGES = [ROOT / "README.md", ROOT / "docs/index.md"]
GUIDES = [page for page in PAGES if page not in (TUTORIAL, *FIRST_PAGES)]


def title_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_examples(page):
    """Returns the variables that they have set."""
    names = {}
    for code in examples_in(page):
        exec(compile(code, page.name, "exec"), names)
    return names


@pytest.fixture
def named_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train-0", "train-1", "test-0"):
        write_records(f"{name}.tfrecord", [example(image=bytes(784), label=n % 10) for n in range(50)])
    for name, shape in (("images-idx3", (5, 28, 28)), ("labels-idx1", 5)):
        content = write_idx(tmp_path / "idx", np.zeros(shape, np.uint8)).read_bytes()
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    for folder in ("train/cat", "train/dog", "val/dog"):
        (tmp_path / "photos" / folder).mkdir(parents=True)
        (tmp_path / "photos" / folder / "1.jpg").write_bytes(encoded(picture(60, 80)))
    frame, small, mask = (encoded(picture(*size), "PNG") for size in ((260, 280), (65, 70), (260, 280, 1)))
    frames = dict.fromkeys(
        ["gopro/a/blur/1.png", "gopro/a/sharp/1.png", "DIV2K/HR/0001.png", "VOC/JPEGImages/a.jpg"], frame
    )
    others = {"DIV2K/X4/0001x4.png": small, "VOC/SegmentationClass/a.png": mask, "VOC/train.txt": b"a\n"}
    write_files(tmp_path, frames | others)
    write_files(tmp_path, {"commands/yes/1.wav": sound_file("wav"), "commands/no/1.flac": sound_file("flac", 0.8)})
    write_files(tmp_path, dict.fromkeys(["videos/run/1.mp4", "videos/swim/1.mp4"], video()))
    write_coco(tmp_path / "coco", coco_document(4))
    write_files(tmp_path / "pets", yolo_files(4) | {"data.yaml": b"names: [cat, dog, fox]"})
    write_meta_dataset(tmp_path / "records/omniglot", [15] * 5, superclasses=[5])
    write_meta_dataset(tmp_path / "records/dtd", [2] * 5)


@pytest.mark.usefixtures("named_files")
@pytest.mark.parametrize("page", [page for page in GUIDES if examples_in(page)], ids=title_of)
def test_examples_run(page):
    datasets = [value for value in run_examples(page).values() if isinstance(value, hr.Dataset)]
    assert datasets
    assert all(next(iter(dataset)) for dataset in datasets)


@pytest.mark.parametrize("page", FIRST_PAGES, ids=title_of)
def test_a_first_example_prints_what_it_says_in_an_empty_folder(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_examples(page)
    (said,) = re.findall(r"print\(.*\)  # (.*)", page.read_text())
    assert set(capsys.readouterr().out.splitlines()) == {said}


@needs_fashion_mnist
def test_the_tutorial_trains_crashes_and_resumes(tmp_path, monkeypatch, capsys):
    """The page itself asserts that the resumed model equals an uninterrupted one."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fashion-mnist").symlink_to(FASHION_MNIST)
    assert run_examples(TUTORIAL)["accuracy"] == pytest.approx(0.84, abs=0.02)
    printed = capsys.readouterr().out.splitlines()
    said = re.findall(r"^.*(?:print|train)\(.*\)  # (?!About)(.*)", TUTORIAL.read_text(), re.MULTILINE)
    assert len(said) == 4
    assert set(said) <= set(printed)


def test_the_diagram_of_the_layers_is_the_one_that_is_enforced():
    (contract,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    diagram = re.search(r"^```text\n(.*?)^```", (ROOT / "docs/contributing.md").read_text(), re.DOTALL | re.MULTILINE)
    rows = re.findall(r"^\|(.*)\|", diagram[1], re.MULTILINE)
    assert ["__main__", *(" ".join(row.split()) for row in rows)] == contract["layers"]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=title_of)
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        linked = page.parent / path if path else page
        return linked.exists() and (not anchor or anchor in anchors_of(linked))

    links = re.findall(r"""(?:\]\(|\b(?:src|srcset|href)=")([^\s)"]+)""", prose_of(page))
    assert [link for link in links if ":" not in link and not leads_somewhere(link)] == []
