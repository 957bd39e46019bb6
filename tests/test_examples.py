"""Each example learns something from a few made-up records."""

import re

import numpy as np
import pytest
from support import ROOT, example, run, torchrun, write_records


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    stripes = [(np.arange(784) // 78 == label).astype(np.uint8) * 255 for label in range(10)]
    for name, count in (("train-0", 2600), ("test-0", 101)):
        write_records(folder / name, [example(image=stripes[n % 10].tobytes(), label=n % 10) for n in range(count)])
    return folder


def accuracy_in(output):
    return float(re.findall(r"test accuracy ([\d.]+)%", output)[-1])


@pytest.mark.parametrize(
    ("script", "backend"),
    [
        ("keras_any_backend.py", "jax"),
        ("keras_torch_module.py", "torch"),
        ("jax_sharded.py", ""),
        ("lightning_module.py", ""),
        ("hugging_face.py", ""),
    ],
)
def test_example(records, tmp_path, script, backend):
    environment = {"KERAS_BACKEND": backend, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    assert accuracy_in(run(ROOT / "examples" / script, records, environment=environment, cwd=tmp_path).stdout) > 90


def test_ddp_example_trains_and_then_resumes(records, tmp_path):
    for epochs in (1, 2):
        output = torchrun(2, ROOT / "examples/torch_ddp.py", records, epochs, cwd=tmp_path).stdout
        assert accuracy_in(output) > 90
        assert re.findall(r"epoch (\d)", output) == [str(epochs - 1)]
