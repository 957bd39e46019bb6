import re
import subprocess
import sys

import pytest
from support import ROOT, needs_fashion_mnist, run_python

import headrace as hr


@needs_fashion_mnist
def test_a_convnet_learns_from_tensorflows_records_without_tensorflow(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/write_fashion_mnist.py", tmp_path], check=True, timeout=300)
    code = """
        import pathlib, runpy, sys
        sys.path.insert(0, str(pathlib.Path(sys.argv[1]).parent))
        accuracy = runpy.run_path(sys.argv[1])["train"](pathlib.Path(sys.argv[2]), epochs=1)
        print(accuracy, "tensorflow" in sys.modules)
    """
    accuracy, imported = run_python(code, ROOT / "examples/fashion_mnist.py", tmp_path).stdout.split()[-2:]
    assert float(accuracy) > 0.83
    assert imported == "False"


def test_importing_loads_nothing_heavy():
    heavy = '{"torch", "tensorflow", "jax", "keras", "transformers", "PIL", "rich", "typer"}'
    assert run_python(f"import sys; from headrace import *; print(*{heavy} & set(sys.modules))").stdout == "\n"


def test_the_demo_prints_rates_and_leaves_nothing_behind(tmp_path):
    code = """
        import runpy, sys
        sys.modules.update(torch=None, tensorflow=None, jax=None)
        runpy.run_module("headrace", run_name="__main__")
    """
    places = {"TMPDIR": str(tmp_path), "HEADRACE_CACHE": str(tmp_path)}
    output = run_python(code, "demo", "--seconds", "0.1", environment=places, cwd=tmp_path).stdout
    assert len(re.findall(r"[1-9][\d,]* samples a second", output)) == output.count("one native pass") == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow", "keras"])
def test_a_missing_framework_says_what_to_install(framework):
    code = """
        import sys, headrace
        sys.modules[sys.argv[1]] = None
        try:
            getattr(headrace.from_arrays({"x": [1]}).batch(1), f"to_{sys.argv[1]}")("x")
        except ImportError as error:
            print(error)
    """
    assert f"pip install 'headrace[{framework}]'" in run_python(code, framework).stdout


def test_the_version_is_the_packages():
    from importlib import metadata

    assert hr.__version__ == metadata.version("headrace")
