"""A plugin for environments that lack the heavy frameworks: `pytest -p without_frameworks` skips what imports one."""

import pytest

HEAVY = {"cv2", "datasets", "jax", "keras", "ray", "scipy", "torch", "torchvision", "webdataset"}
HEAVY |= {"tensorflow", "tensorflow_datasets"}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    error = call.excinfo and call.excinfo.value
    if isinstance(error, ModuleNotFoundError) and error.name in HEAVY:
        report.outcome = "skipped"
        report.longrepr = (str(item.path), 0, f"it needs {error.name}")
    return report
