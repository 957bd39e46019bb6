import os

import pytest
from scripted_store import ScriptedStore, tar_of
from slow_server import SlowServer

from headrace._storage.stores import patience

NOWHERE = "127.0.0.1:9"


@pytest.fixture(autouse=True)
def _only_loopback(tmp_path, monkeypatch):
    """No test sees the user's credentials, and every search for credentials is off or stays on this machine."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_", "HF_TOKEN", "HF_OIDC")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    environment = {
        "AWS_CONFIG_FILE": tmp_path / "aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "aws-credentials",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": f"http://{NOWHERE}",
        "AWS_ENDPOINT_URL_STS": f"http://{NOWHERE}",
        "AZURE_MSI_ENDPOINT": f"http://{NOWHERE}/metadata/identity/oauth2/token",
        "CLOUDSDK_CONFIG": tmp_path / "gcloud",
        "GCE_METADATA_HOST": NOWHERE,
        "GCE_METADATA_IP": NOWHERE,
        "HF_ENDPOINT": f"http://{NOWHERE}",
        "NO_GCE_CHECK": "true",
        "STORAGE_EMULATOR_HOST": NOWHERE,
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(patience, "_FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(patience, "_LONGEST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(patience, "_BRIEF_SECONDS", 2)


@pytest.fixture
def server(tmp_path, cache, short_pauses):
    (tmp_path / "served" / "bucket").mkdir(parents=True)
    with SlowServer(tmp_path / "served") as running:
        running.bucket = running.folder / "bucket"
        yield running


@pytest.fixture
def store(cache, short_pauses):
    with ScriptedStore() as running:
        running.objects["a.tar"] = tar_of("one", "two")
        yield running


@pytest.fixture
def elsewhere():
    """Another host."""
    with ScriptedStore() as running:
        yield running
