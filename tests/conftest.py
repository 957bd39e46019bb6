import gc
import os
import signal
import sys
from collections import Counter

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_OFFLINE="1")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", TFDS_DISABLE_GCS="1", NO_GCE_CHECK="true")

import pytest
from hypothesis import HealthCheck, settings

from headrace import _native

# A shell starts background jobs with SIGINT ignored, which the programs that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Files with few tests start whole programs. Run last, they would keep one process busy and the other idle."""
    if hasattr(config, "workerinput"):
        counts = Counter(item.path for item in items)
        items.sort(key=lambda item: counts[item.path])


def pytest_collection_finish():
    gc.freeze()  # Or each collection of garbage would walk through all objects of the frameworks.


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["HEADRACE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _no_threads_for_later_tests():
    """A loader that awaits the garbage collector may have begun its next epoch."""
    yield
    if workers := sys.modules.get("headrace._engine.workers"):
        workers._stop_all()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache folder that starts empty."""
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["simd", "portable"])
def kernels(request):
    """Runs a test on both sets of kernels."""
    if request.param == "simd" and not _native.use_simd():
        pytest.skip("this CPU has no AVX2")
    _native.allow_simd(request.param == "simd")
    yield
    _native.allow_simd(True)


@pytest.fixture
def simulated():
    """`device="cuda"` is a simulated GPU, whose kernels have passed their trial."""
    from simulated_cuda import SimulatedCuda

    with SimulatedCuda().installed() as gpu:
        yield gpu
