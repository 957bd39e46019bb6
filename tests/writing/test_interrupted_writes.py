"""At every call to the file system, a write leaves the old data or the new."""

import errno
import os
import shutil
import sys
from contextlib import contextmanager
from itertools import count

import pytest
from support import ids, numbers, write_files, write_tar
from typer.testing import CliRunner

import headrace as hr
from headrace._cli.app import app

OLD, NEW = list(range(4)), list(range(10, 14))
SHARD_BYTES = 60
CHANGING_CALLS = {"mkdir", "rename", "replace", "link", "unlink", "rmdir", "fsync", "write", "sendfile"}


@contextmanager
def at_each_system_call(act):
    """Passes the name of each function of `os`, or of a file, just before this thread calls it."""

    def profile(frame, event, function):
        if event == "c_call":
            owner = function.__module__ or type(function.__self__).__module__
            if owner in ("posix", "io", "_io"):
                act(function.__name__)

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


def states_during(write, parent, into):
    """A copy of each state of `parent`, which is what a kill at that instant would leave."""
    copies, last = [], None

    def copy_if_changed(_):
        nonlocal last
        state = [(path, path.is_file() and path.read_bytes()) for path in sorted(parent.rglob("*"))]
        if state != last:
            last = state
            copies.append(shutil.copytree(parent, into / str(len(copies))))

    with at_each_system_call(lambda name: name in (*CHANGING_CALLS, "open", "close") and copy_if_changed(name)):
        write()
    copy_if_changed("")
    return copies


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(params=["links", "copies"])
def system(request, monkeypatch):
    """What the file system can do."""

    def no_link(*arguments, **options):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "copies":
        monkeypatch.setattr(os, "link", no_link)
    return request.param


@pytest.fixture
def folder(tmp_path):
    numbers(4).write_tfrecord(folder := tmp_path / "parent" / "shards", shard_bytes=SHARD_BYTES)
    return write_files(folder, {"README.md": b"Numbers"})


def overwrite(folder, shard_bytes=SHARD_BYTES):
    numbers(14).skip(10).write_tfrecord(folder, shard_bytes=shard_bytes, overwrite=True)


def assert_is_tidy(folder):
    assert os.listdir(folder.parent) == ["shards"]
    assert sorted(name for name in os.listdir(folder) if not name.endswith(".tfrecord")) == [
        "README.md",
        "headrace.index",
    ]


@pytest.mark.parametrize(
    ("system", "shard_bytes"),
    [("links", SHARD_BYTES), ("copies", 1e6)],  # The same names as before, or others.
    indirect=["system"],
)
def test_a_kill_leaves_the_old_shards_or_the_new(folder, tmp_path, system, shard_bytes):
    seen = []
    for state in states_during(lambda: overwrite(folder, shard_bytes), folder.parent, tmp_path / "states"):
        left = state / "shards"
        seen.append(ids(hr.read_tfrecord(left)))
        assert ids(hr.read_tfrecord(left / "*.tfrecord")) == seen[-1]
        if not (left / ".headrace-new").exists():  # Then other programs find the same.
            assert ids(hr.read_tfrecord(sorted(left.glob("*.tfrecord")))) == seen[-1]
        assert (left / "README.md").read_text() == "Numbers"
    assert seen == [OLD] * seen.count(OLD) + [NEW] * seen.count(NEW)
    assert (seen[0], seen[-1]) == (OLD, NEW)
    assert_is_tidy(folder)


def test_what_a_kill_leaves_can_be_converted_in_place(folder, tmp_path):
    def convert(place):
        return command("convert", place, place, "--overwrite", "--shard-size", "100")

    states = states_during(lambda: convert(folder), folder.parent, tmp_path / "states")
    for left in (state / "shards" for state in states[::2]):
        convert(left)
        assert ids(hr.read_tfrecord(sorted(left.glob("*.tfrecord")))) == OLD
        assert_is_tidy(left)


def test_ctrl_c_leaves_whole_shards_for_any_reader(folder):
    seen = []
    for moment in count():
        calls = count()

        def interrupt(name, moment=moment, calls=calls):
            if name in CHANGING_CALLS - {"write"} and next(calls) == moment:
                raise KeyboardInterrupt

        try:
            with at_each_system_call(interrupt):
                overwrite(folder, 1e6)
            break
        except KeyboardInterrupt:
            seen.append(ids(hr.read_tfrecord(sorted(folder.glob("*.tfrecord")))))
        numbers(4).write_tfrecord(folder, shard_bytes=SHARD_BYTES, overwrite=True)
    assert seen == [OLD] * seen.count(OLD) + [NEW] * seen.count(NEW)
    assert (seen[0], seen[-1]) == (OLD, NEW)


def test_a_first_write_is_absent_or_whole(tmp_path):
    (parent := tmp_path / "parent").mkdir()
    outcomes = []
    for state in states_during(lambda: overwrite(parent / "shards"), parent, tmp_path / "states"):
        try:
            outcomes.append(ids(hr.read_tfrecord(state / "shards")))
        except (FileNotFoundError, ValueError):
            assert not outcomes
    assert outcomes == [NEW] * max(1, len(outcomes))


def test_a_kill_during_index_leaves_the_shards_readable(tmp_path):
    (folder := tmp_path / "parent" / "shards").mkdir(parents=True)
    for number in range(2):
        write_tar(folder / f"{number}.tar", {f"{number}.cls": b"%d" % number})
    command("index", folder / "0.tar")
    states = states_during(lambda: command("index", folder), folder.parent, tmp_path / "states")
    assert any((state / "shards/headrace.index.draft").exists() for state in states)
    for state in states:
        assert [sample["cls"] for sample in hr.read_tar(state / "shards")] == [0, 1]


def test_the_folder_keeps_its_mode_its_links_and_its_subfolders(folder, tmp_path, monkeypatch):
    folder.chmod(0o750)
    (link := tmp_path / "link").symlink_to(folder)
    overwrite(link)
    assert (link.is_symlink(), folder.stat().st_mode & 0o777, ids(hr.read_tfrecord(folder))) == (True, 0o750, NEW)
    monkeypatch.chdir(folder)
    numbers(2).write_tfrecord(".", overwrite=True)
    assert ids(hr.read_tfrecord(".")) == [0, 1]
    monkeypatch.chdir(tmp_path)
    overwrite(write_files(folder, {"notes/a.txt": b"kept"}))
    assert ((folder / "notes/a.txt").read_text(), ids(hr.read_tfrecord(folder))) == ("kept", NEW)


def test_what_others_write_to_the_folder_meanwhile_is_kept(folder):
    """They hold the folder open, as a shell does."""
    inside, names = os.open(folder, os.O_RDONLY), []

    def write_a_note(call):
        if call in CHANGING_CALLS:
            names.append(f"{len(names)}.json")
            os.close(os.open(names[-1], os.O_CREAT, dir_fd=inside))

    with at_each_system_call(write_a_note):
        overwrite(folder)
    os.close(inside)
    assert {path.name for path in folder.glob("*.json")} == set(names) != set()
    assert ids(hr.read_tfrecord(folder)) == NEW


def test_a_shard_that_another_program_wrote_is_never_removed(folder):
    theirs = folder / "data-00000-of-00009.tfrecord"

    def write_theirs(sample):
        theirs.write_bytes(b"theirs")
        return sample

    with pytest.raises(FileExistsError, match=theirs.name):  # It appears during the write.
        numbers(2).map(write_theirs, features=numbers(2).schema).write_tfrecord(folder, overwrite=True)
    with pytest.raises(FileExistsError, match=theirs.name):
        overwrite(folder)
    assert theirs.read_bytes() == b"theirs"
