"""Later runs and other ranks share it, and nothing makes it give a wrong sample."""

import mmap
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
import pytest
from support import encoded, example, numbers, picture, plain, run_python, write_files, write_idx, write_records
from torchvision.transforms import v2

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._sample_cache import file
from headrace._storage import seals

COUNT, PIXELS = 12, 12 * 110 * 120 * 3


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "samples"


@pytest.fixture
def photos(tmp_path):
    """BMPs, so that other pixels keep a file's size."""
    return write_files(
        tmp_path / "photos", {f"{n:02}.bmp": encoded(picture(110, 120, seed=n), "BMP") for n in range(COUNT)}
    )


@pytest.fixture
def reads(monkeypatch):
    counts, read_files = [], _native.read_files
    monkeypatch.setattr(
        _native, "read_files", lambda paths, into: counts.append(len(paths[1])) or read_files(paths, into)
    )
    return counts


def decoded(photos):
    return hr.read_images(photos).transform("image", T.DecodeImage())


def cropped(dataset):
    return plain(list(dataset.shuffle().transform("image", T.RandomCrop(100)).batch(3)))


def stored(folder):
    (path,) = folder.glob("*.samples-v1")
    return path


def test_a_later_run_reads_no_source_and_the_file_is_little_more_than_its_pixels(photos, folder, reads):
    expected = cropped(decoded(photos).cache(folder))
    assert sum(reads) == COUNT
    assert cropped(decoded(photos).cache(str(folder))) == expected
    assert plain(list(decoded(photos).split(0.5, 0.5)[1].cache(folder).select_columns("path")))
    assert sum(reads) == COUNT
    assert PIXELS < stored(folder).stat().st_size < 1.01 * PIXELS


def test_even_tiny_images_take_under_five_percent_more(folder):
    list(hr.from_arrays({"x": np.zeros((1000, 28, 28, 1), np.uint8)}).cache(folder).batch(100))
    assert stored(folder).stat().st_size < 1.05 * 1000 * 784


@pytest.mark.skipif(not seals._boot(), reason="the system does not tell its boots apart")
def test_a_crop_in_a_later_run_maps_only_its_own_rows(tmp_path, folder):
    write_files(tmp_path / "tall", {"0.png": encoded(np.zeros((20_000, 1000), np.uint8), "PNG")})
    list(decoded(tmp_path / "tall").cache(folder))
    loader = decoded(tmp_path / "tall").cache(folder).transform("image", T.CenterCrop(100)).to_numpy()
    list(loader)
    touched = sum(part.rss for part in psutil.Process().memory_maps() if part.path == str(stored(folder)))
    assert 0 < touched < stored(folder).stat().st_size / 5


def rewrite_unnoticeably(path, content):
    before = path.stat()
    assert len(content) == before.st_size
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "read",
    [
        lambda photos: hr.read_images(photos),
        lambda photos: hr.read_files({"image": photos}),
        lambda photos: hr.from_arrays({"image": np.arange(COUNT)}).transform("image", T.ReadFile(photos / "{:02}.bmp")),
        lambda photos: hr.concat([hr.read_images(photos).take(3), hr.read_images(photos).skip(3).shuffle()]),
        lambda photos: hr.zip([numbers(COUNT), hr.read_images(photos)]),
    ],
)
def test_one_changed_file_is_computed_again_even_with_its_size_and_time_kept(photos, folder, reads, read):
    chain = read(photos).transform("image", T.DecodeImage())
    cached = chain.cache(folder)
    before = cropped(cached)
    rewrite_unnoticeably(photos / "05.bmp", encoded(picture(110, 120, seed=99), "BMP"))
    expected = cropped(chain)
    reads.clear()
    assert cropped(cached) == cropped(cached) == expected != before
    assert sum(reads) == 1


def test_changes_that_a_fingerprint_misses_are_seen(tmp_path, folder):
    values = np.zeros((2000, 600), np.uint8)
    for values[1, 1] in (0, 1):
        sources = [
            hr.from_arrays({"x": values}),
            hr.from_sequence(list(values), "x"),
            hr.read_idx({"x": write_idx(tmp_path / "idx", values)}),
            hr.read_tfrecord(write_records(tmp_path / "shard", [example(x=row.tolist()) for row in values[:3]])),
        ]
        assert [source.cache(folder)[1]["x"][1] for source in sources] == [values[1, 1]] * 4


def test_other_ops_arguments_roles_and_versions_never_share_samples(folder):
    source = hr.from_arrays({"x": picture(20, 20)[None], "y": picture(20, 20, seed=1)[None]})
    chains = [
        source.transform("x", T.Resize(8)),
        source.transform("y", T.Resize(8)),
        source.transform("x", T.Resize(8, "nearest")),
        source.transform({"x": hr.Image(scale=2)}, T.Resize(8)),
        source.transform("x", T.Normalize(np.array([0.5]), np.array([1e-9]))),
        source.transform("x", T.Normalize(np.array([0.5000001]), np.array([1.000000004e-9]))),
        source.rename_columns(x="y", y="x"),
        source.select_columns("x"),
        source,
    ]
    assert [plain(chain.cache(folder)[0]) for chain in chains] == [plain(chain[0]) for chain in chains]
    for version in (1, 2):
        changing = source.map(lambda sample, version=version: {"x": version})
        assert changing.cache(folder, version=version)[0]["x"] == version
        assert changing.cache(version=version).cache(folder, version="outer")[0]["x"] == version


class Mine(T.Resize):
    pass


@pytest.mark.parametrize(
    "chain",
    [
        lambda d: d.map(dict),
        lambda d: d.map_batches(dict),
        lambda d: d.transform("x", abs),
        lambda d: d.transform("x", Mine(4)),
        lambda d: hr.from_sequence(d),
    ],
)
def test_code_of_the_users_needs_a_version(folder, chain):
    dataset = chain(hr.from_arrays({"x": np.zeros((1, 8, 8), np.uint8)}))
    with pytest.raises(ValueError, match="Pass version="):
        dataset.cache(folder)
    assert plain(dataset.cache(folder, version="1")[0]) == plain(dataset.cache()[0])


def test_a_file_of_mostly_outdated_records_is_started_afresh(photos, folder):
    for _ in range(6):
        for path in photos.iterdir():
            rewrite_unnoticeably(path, path.read_bytes())
        cropped(decoded(photos).cache(folder))
    assert stored(folder).stat().st_size < 3.1 * PIXELS


WRITER = """
    import os, sys, numpy as np, headrace as hr
    def make(sample):
        print(sample["id"], flush=True)
        return {"id": sample["id"], "x": np.full((200, 200), sample["id"] % 251, np.uint8)}
    cached = hr.from_arrays({"id": np.arange(400)}).map(make).cache(sys.argv[1], version="1", check=False)
    crops = cached.shuffle().transform("x", hr.transforms.RandomCrop(199)).batch(4)
    def check(**options):
        assert all((b["x"] == b["id"][:, None, None] % 251).all() for b in crops.to_numpy(**options))
"""


def computed(folder, call="check(threads=1)"):
    result = run_python(f"{WRITER}    {call}", folder)
    return [int(line) for line in result.stdout.split()], result.stderr


def test_ranks_fill_it_together_and_nothing_is_stored_twice(folder):
    calls = [f"check(rank={rank}, world_size=2, threads=1)" for rank in range(2)] + ["check(threads=1)"] * 2
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call: computed(folder, call), calls))
    assert computed(folder) == ([], "")
    assert stored(folder).stat().st_size < 1.01 * 400 * 200 * 200


@pytest.mark.parametrize("moment", ["append", "enter"])
def test_a_writer_killed_under_the_lock(folder, moment):
    dying = f"""
    from headrace._sample_cache.file import Writer
    real, calls = Writer.{moment}, []
    def die_halfway(self, *arrays):
        calls.append(1)
        if len(calls) == 5:
            real(self, *(array[: (len(array) + 1) // 2] for array in arrays))
            os.kill(os.getpid(), 9)
        return real(self, *arrays)
    Writer.{moment} = die_halfway
    check(threads=1, prefetch=1)"""
    killed = subprocess.run([sys.executable, "-c", f"if True:{WRITER}{dying}", folder], capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    assert 0 < len(computed(folder)[0]) < 400
    assert computed(folder) == ([], "")


@pytest.mark.parametrize("room", [100, 1_000_000])
def test_a_full_disk_warns_once_and_a_later_run_goes_on(folder, room):
    full = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room})); check(threads=1)"
    assert computed(folder, full)[1].count("The other samples are computed each time") == 1
    assert len(computed(folder)[0]) > 370
    assert computed(folder) == ([], "")


def test_the_default_leaves_the_disk_some_room(photos, folder, monkeypatch, caplog):
    size = 20 * PIXELS
    monkeypatch.setattr(file.Writer, "disk_bytes", lambda writer: (size // 20 + PIXELS // 2 - writer.size, size))
    assert cropped(decoded(photos).cache(folder)) == cropped(decoded(photos))
    assert PIXELS / 3 < stored(folder).stat().st_size <= PIXELS / 2
    assert "to leave the disk some room" in caplog.text


@pytest.mark.parametrize("kept", [0, 0.0001, 0.3, 0.999])
def test_a_file_that_was_cut_short(photos, folder, kept):
    expected = cropped(decoded(photos).cache(folder))
    os.truncate(stored(folder), int(kept * stored(folder).stat().st_size))
    assert [cropped(decoded(photos).cache(folder)) for _ in range(2)] == [expected] * 2


@pytest.mark.parametrize("seed", range(12))
def test_any_damage_is_found_after_a_restart_of_the_machine(photos, folder, monkeypatch, seed):
    expected, rng = cropped(decoded(photos).cache(folder)), np.random.default_rng(seed)
    content = np.fromfile(stored(folder), np.uint8)
    starts = content[32 : 32 + 8 * COUNT].view(np.int64).copy()
    for at in [*rng.integers(0, 400, seed % 3), *(rng.choice(starts, 4) + rng.integers(0, 32, 4))]:
        content[at] ^= 1 << rng.integers(8)
    content[rng.integers(1, len(content) // 4096) * 4096 :][:4096] = 0
    content.tofile(stored(folder))
    monkeypatch.setattr(seals, "_boot", lambda: "another")
    assert [cropped(decoded(photos).cache(folder)) for _ in range(2)] == [expected] * 2


def test_records_that_are_read_whole_are_always_checked(photos, folder, reads):
    expected = plain(list(decoded(photos).cache(folder)))
    with stored(folder).open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as content:
        content[PIXELS // 2 + 9000] ^= 1
    assert plain(list(decoded(photos).cache(folder))) == expected
    assert sum(reads) == COUNT + 1


def test_deleting_it_while_in_use_does_no_harm_and_truncating_it_is_an_error(photos, folder):
    chain = decoded(photos)
    loaders = [d.transform("image", T.RandomCrop(9)).to_numpy(threads=0) for d in (chain, chain.cache(folder))]
    assert plain(list(loaders[0])) == plain(list(loaders[1]))
    shutil.rmtree(folder)
    assert plain(list(loaders[0])) == plain(list(loaders[1]))
    code = """
        import os, sys, pathlib, headrace as hr, headrace.transforms as T
        images = hr.read_images(sys.argv[1]).transform("image", T.DecodeImage()).cache(sys.argv[2])
        loader = images.transform("image", T.RandomCrop(9)).to_numpy()
        list(loader), list(loader)
        os.truncate(next(pathlib.Path(sys.argv[2]).glob("*.samples-v1")), 10_000)
        try:
            list(loader)
        except hr.ReadError as error:
            print(error)
    """
    assert "truncated" in run_python(code, photos, folder).stdout


def test_a_path_that_is_no_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"cache\(\) cannot use the folder .*file"):
        numbers(3).cache(tmp_path / "file")[0]


def test_visible_arguments_of_the_users_code_keep_chains_apart(folder):
    def scaled(factor):
        return lambda x: x * factor

    source = hr.from_arrays({"x": np.ones((1, 8, 8), np.uint8)})
    ops = [v2.Resize(4), v2.Resize(6), v2.Compose([v2.Resize(2)]), v2.Compose([v2.Resize(3)]), scaled(2), scaled(3)]
    ops += [partial(np.add, 1), partial(np.add, 2), lambda x: x + 7, lambda x: x - 7]
    chains = [source.transform("x", op) for op in ops]
    assert [plain(chain.cache(folder, version=1)[0]) for chain in chains] == [plain(chain[0]) for chain in chains]


def test_a_cache_in_memory_passes_nothing_stale_to_the_disk(photos, folder):
    held = hr.read_images(photos).cache()
    list(held)
    rewrite_unnoticeably(photos / "05.bmp", encoded(picture(110, 120, seed=99), "BMP"))
    list(held.transform("image", T.DecodeImage()).cache(folder))
    assert cropped(decoded(photos).cache(folder)) == cropped(decoded(photos))


def test_a_loader_goes_on_caching_after_its_file_was_deleted(photos, folder, reads):
    loader = decoded(photos).cache(folder).to_numpy(threads=0, prefetch=0)
    next(iter(loader))
    shutil.rmtree(folder)
    list(loader), list(loader)
    reads.clear()
    assert (len(list(loader)), reads) == (COUNT, [])
