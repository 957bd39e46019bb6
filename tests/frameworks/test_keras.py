from pathlib import Path

import pytest
from support import run_pytest


@pytest.mark.parametrize("backend", ["torch", "jax", "tensorflow"])
def test_on_each_backend(backend):
    run_pytest(Path(__file__).with_name("keras_cases.py"), KERAS_BACKEND=backend)
