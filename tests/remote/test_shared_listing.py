"""The ranks of a machine share a long listing. Threads stand in for them, as each takes the lock by itself."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace._storage.remote import Remote
from headrace._storage.stores import shared_listing
from headrace._storage.transfers import Transfer

PAGES = 20


@pytest.fixture
def names(store):
    store.page_size = 5
    store.objects = {f"p/{n:03}": b"x" for n in range(5 * PAGES)}

    def names(folder="p"):
        contents = Remote(store.s3).listing(f"s3://bucket/{folder}", Transfer(print), deep=True)
        return [file.path.removeprefix("s3://bucket/") for file in contents.files]

    return names


@pytest.fixture
def held(store, monkeypatch):
    """The first listing stops before its fourth page until `held.released` is set. `held.waiting` counts the others."""
    held = threading.Event()
    held.released, held.waiting, held.answer = threading.Event(), threading.Semaphore(0), None
    lock = shared_listing._lock

    def hold(request):
        if request.query.get("continuation-token") == "p/014" and not held.is_set():
            held.set()
            held.released.wait(60)
            return held.answer

    def counted_lock(file, transfer):
        if held.is_set():
            held.waiting.release()
        return lock(file, transfer)

    store.hook = hold
    monkeypatch.setattr(shared_listing, "_lock", counted_lock)
    return held


def test_late_ranks_list_only_what_was_listed_before_they_came(store, names, held, cache):
    with ThreadPoolExecutor(8) as pool:
        first = pool.submit(names)
        assert held.wait(60)
        store.objects["p/007-new"] = b"x"
        del store.objects["p/012"]
        others = [pool.submit(names) for _ in range(7)]
        assert all(held.waiting.acquire(timeout=60) for _ in others)
        held.released.set()
    assert len(first.result()) == 5 * PAGES
    assert [other.result() for other in others] == [sorted(store.objects)] * 7
    assert len(store.seen) <= PAGES + 7 * 5
    assert not list((cache / "listings-v1").iterdir())
    store.objects["p/099-new"] = b"x"
    assert names() == sorted(store.objects)


def test_a_rank_lists_by_itself_if_the_first_fails(store, names, held):
    held.answer = 403, {}, b""
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(names)
        assert held.wait(60)
        second = pool.submit(names)
        assert held.waiting.acquire(timeout=60)
        held.released.set()
    assert isinstance(first.exception(), PermissionError)
    assert second.result() == sorted(store.objects)


def test_nobody_waits_for_another_folder_or_for_long_for_a_rank_that_is_stuck(store, names, held, monkeypatch):
    store.objects |= {f"q/{n}": b"x" for n in range(7)}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(names)
        assert held.wait(60)
        assert len(names("q")) == 7
        monkeypatch.setattr(shared_listing, "_SILENCE_SECONDS", 0.03)
        assert len(names()) == 5 * PAGES
        held.released.set()
