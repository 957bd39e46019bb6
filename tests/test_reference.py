"""The reference lists the public interface: all of it, and nothing else.

The names of Python are in the lists of docs/reference/. The rest is in the first column of docs/reference.md's tables.
"""

import inspect
import re
import runpy
import tomllib

import pytest
import typer
from support import ROOT

import headrace as hr
import headrace.transforms as T
from headrace._api.loader import Sampler
from headrace._cli.app import app
from headrace._diagnosis.advice import Advice
from headrace._diagnosis.report import Report, StageTime
from headrace._diagnosis.verdict import Diagnosis

SOURCE = ROOT / "src/headrace"
SITE_HOOK = runpy.run_path(str(ROOT / "scripts/site_reference.py"))
RETURNED = (Sampler, Report, StageTime, Advice, Diagnosis)
# Keras takes seconds to import, and the other members are there for it to call.
NAMES_OF_KERAS_DATA = ["KerasData", "KerasData.callback", "KerasData.loader"]


def listed(pattern):
    """Of the entries under each table's heading, those that match."""
    tables = re.findall(r"^\|---.*\n((?:\|.*\n)+)", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    cells = [row.split("|")[1] for table in tables for row in table.splitlines()]
    return [entry for cell in cells for entry in re.findall("`(.+?)`", cell) if re.fullmatch(pattern, entry)]


def listed_names():
    """As the site finds them."""
    for page in (ROOT / "docs/reference").glob("*.md"):
        for item in SITE_HOOK["ITEM"].finditer(page.read_text()):
            yield item[1]
            owner = item[1].rpartition(".")[2]
            yield from (f"{owner}.{member}" for member in SITE_HOOK["members_of"](item))


def members(owner):
    """Those that Headrace defines. Built-in ops have none beyond those of `Op`."""
    ours = [base for base in owner.__mro__ if base.__module__.startswith("headrace")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    if issubclass(owner, T.Op) and owner is not T.Op:
        names -= set(dir(T.Op))
    return [f"{owner.__name__}.{name}" for name in names if not name.startswith("_")]


def commands():
    root = typer.main.get_command(app)
    return {"headrace": root} | {f"headrace {name}": command for name, command in root.commands.items()}


def test_names():
    exported = {f"hr.{name}": getattr(hr, name) for name in hr.__all__ if name != "transforms"}
    exported |= {f"T.{name}": getattr(T, name) for name in T.__all__}
    exported |= {owner.__name__: owner for owner in RETURNED}
    public = [*exported, *NAMES_OF_KERAS_DATA]
    for owner in filter(inspect.isclass, exported.values()):
        public += members(owner)
    assert sorted(listed_names()) == sorted(public)


@pytest.mark.parametrize("module", [hr, T])
def test_a_module_shows_only_what_it_exports(module):
    assert {name for name in (*dir(module), *vars(module)) if not name.startswith("_")} == set(module.__all__)


def test_commands():
    def usage(p):
        return f"[{p.opts[0]}]" if p.param_type_name == "option" else p.metavar + "..." * (p.nargs < 0)

    synopses = {" ".join([name, *map(usage, command.params)]) for name, command in commands().items()}
    assert set(listed("headrace .*")) == synopses


def test_flags():
    options = [p for command in commands().values() for p in command.params if p.param_type_name == "option"]
    values = {p: "" if p.is_flag else f" {(p.metavar or 'N') if p.default is None else p.default}" for p in options}
    assert set(listed("-.*")) == {flag + value for p, value in values.items() for flag in p.opts}


def test_environment_variables():
    in_source = set(re.findall(r'"([A-Z_]+)"', "".join(path.read_text() for path in SOURCE.rglob("*.py"))))
    assert {name for name in in_source if name.startswith("HEADRACE_")} <= set(listed("[A-Z_]+")) <= in_source


def test_extras():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(listed(r"\[.*")) == {f"[{name}]" for name in extras}
