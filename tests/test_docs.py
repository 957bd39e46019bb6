"""Runs the Python examples of each page, in order, beside stand-ins for their files, and follows its links."""

import gzip
import re

import numpy as np
import pytest
from meta_dataset_files import write_meta_dataset
from support import ROOT, encoded, example, picture, write_files, write_idx, write_records

import headrace as hr

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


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
    write_meta_dataset(tmp_path / "records/omniglot", [15] * 5, superclasses=[5])
    write_meta_dataset(tmp_path / "records/dtd", [2] * 5)


@pytest.mark.usefixtures("named_files")
@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)], ids=lambda page: page.name)
def test_examples_run(page):
    names = {}
    for code in examples_in(page):
        exec(compile(code, page.name, "exec"), names)
    datasets = [value for value in names.values() if isinstance(value, hr.Dataset)]
    assert datasets
    assert all(next(iter(dataset)) for dataset in datasets)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        linked = page.parent / path if path else page
        return linked.exists() and (not anchor or anchor in anchors_of(linked))

    links = re.findall(r"""(?:\]\(|\b(?:src|srcset|href)=")([^\s)"]+)""", prose_of(page))
    assert [link for link in links if ":" not in link and not leads_somewhere(link)] == []
