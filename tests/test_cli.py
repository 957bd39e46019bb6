"""What all commands share: help, and how they fail."""

import os
import subprocess
import sys

import pytest
from support import headrace_command, run_python

from headrace._cli import app as _cli


@pytest.mark.parametrize(
    "name", [command.name or command.callback.__name__ for command in _cli.app.registered_commands]
)
def test_help_has_an_example(name, capsys):
    assert _cli._run([name, "--help"]) == 0
    assert "Example" in capsys.readouterr().out


def test_help_loads_no_numpy():
    assert "numpy" not in run_python("import sys, headrace._cli.app as c; c._run(['-h']); print(*sys.modules)").stdout


def test_a_wrong_option_is_one_line():
    code, output = headrace_command("bench", "data", "--rounds", "0")
    assert (code, output.count("\n"), output.endswith("See `headrace bench --help`.\n")) == (2, 1, True)


def test_a_surprise_is_one_line_unless_its_traceback_is_asked_for():
    def failing(*arguments):
        code = "import headrace._cli.app as c; c.app.command('fail')(lambda: {}['a\\nb']); c.main()"
        return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)

    plain, traced = failing("fail"), failing("--traceback", "fail")
    assert (plain.returncode, plain.stderr) == (1, "headrace: KeyError: 'a\\nb' (HEADRACE_TRACEBACK=1 shows where)\n")
    assert (traced.returncode, "Traceback" in traced.stderr) == (1, True)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("arguments", [["--version"], ["--help"], ["--traceback", "cache"]], ids=" ".join)
def test_a_closed_pipe_ends_a_command_quietly(closed_pipe, arguments):
    result = subprocess.run([sys.executable, "-m", "headrace", *arguments], stdout=closed_pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(("option", "code"), [("--version", 141), ("--wrong", 2)])
def test_standard_error_may_go_to_the_closed_pipe_too(closed_pipe, option, code):
    result = subprocess.run([sys.executable, "-m", "headrace", option], stdout=closed_pipe, stderr=closed_pipe)
    assert result.returncode == code


def test_another_broken_pipe_is_a_failure():
    code = """if True:
        import os, headrace._cli.app as c
        reader, writer = os.pipe()
        os.close(reader)
        c.app.command("fail")(lambda: os.write(writer, b"x"))
        c.main()
    """
    result = subprocess.run([sys.executable, "-c", code, "fail"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "headrace: [Errno 32] Broken pipe\n")
