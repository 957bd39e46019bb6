import pytest
from slow_server import SlowServer

from headrace._storage import remote


@pytest.fixture
def server(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0.001,) * len(remote._PAUSES))
    (tmp_path / "served" / "bucket").mkdir(parents=True)
    with SlowServer(tmp_path / "served") as running:
        running.bucket = running.folder / "bucket"
        yield running
