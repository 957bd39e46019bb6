"""How long a failing store is waited for. Time is simulated: a pause moves the clock."""

import threading
from types import SimpleNamespace

import pytest
from scripted_store import ScriptedStore
from support import free_port

import headrace as hr
from headrace._order.request import Cancelled
from headrace._storage.remote import Remote
from headrace._storage.stores import patience
from headrace._storage.transfers import Transfer


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def pause(transfer, seconds=0):
        clock.now += max(seconds, 0)

    monkeypatch.setattr(patience, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(patience, "_addresses_that_answered", set())
    monkeypatch.setattr(Transfer, "pause", pause)
    return clock


@pytest.fixture
def store(cache):
    """With the pauses that users get."""
    with ScriptedStore() as running:
        running.objects["a"] = b"content"
        yield running


def opened(url, **options):
    return hr.read_files({"x": [f"{url}/bucket/a"]}, storage_options=options)


@pytest.mark.parametrize("fault", [(503, {}, b""), (429, {}, b""), "no answer"], ids=str)
def test_five_minutes_are_ridden_out_and_reported(store, clock, caplog, fault):
    dataset = opened(store.url)
    store.hook = lambda request: clock.now < 300 and fault  # The server hangs up if it gets no tuple.
    assert dataset[0]["x"] == b"content"
    assert 300 <= clock.now <= 320
    assert len(store.seen) < 60
    assert caplog.messages[0].startswith(("Headrace has waited 10 s", "Headrace has waited 11 s"))
    assert f"{store.url}/bucket/a" in caplog.messages[0]
    assert len(caplog.messages) in (5, 6)


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": 120},
        {"Date": "Mon, 01 Jan 2024 00:00:00 GMT", "Retry-After": "Mon, 01 Jan 2024 00:02:00 GMT"},
        {"RateLimit": '"resolvers";r=0;t=120'},
    ],
)
def test_a_store_is_left_alone_for_as_long_as_it_asks(store, clock, headers):
    store.hook = lambda request: clock.now < 120 and (429, headers, b"")
    opened(store.url)
    assert len(store.seen) == 2
    assert clock.now < 121


@pytest.mark.parametrize("where", ["option", "variable"])
def test_the_patience_can_be_set_and_is_spent_once(store, clock, monkeypatch, where):
    monkeypatch.setenv("HEADRACE_STORE_PATIENCE", "20" if where == "variable" else "1h")
    dataset = opened(store.url, patience="20s" if where == "option" else None)
    store.hook = lambda request: (503, {}, b"")
    monkeypatch.setattr("headrace._engine.recovery._RETRY_PAUSES", (0, 0, 0))
    with pytest.raises(hr.ReadError, match=r"503.*waited for 20 s.*HEADRACE_STORE_PATIENCE"):
        dataset[0]
    assert clock.now == pytest.approx(20)


def test_a_wait_beyond_the_patience_is_not_begun(store, clock):
    store.hook = lambda request: (429, {"Retry-After": 3600}, b"")
    with pytest.raises(OSError, match="request to wait 3600 s"):
        opened(store.url)
    assert clock.now == 0


def test_a_host_that_has_never_answered_fails_within_seconds(cache, clock):
    with pytest.raises(OSError, match="has never answered"):
        opened(f"http://127.0.0.1:{free_port()}")
    assert clock.now <= 5


def test_a_long_wait_can_be_stopped(store):
    stopped = threading.Event()
    store.hook = lambda request: stopped.set() or (429, {"Retry-After": 300}, b"")
    with pytest.raises(Cancelled):
        Transfer(lambda transfer: Remote(None).stat(f"{store.url}/bucket/a", transfer), stopped).start().result()
