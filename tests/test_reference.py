"""The first column of the tables in docs/reference.md lists the public interface: all of it, and nothing else."""

import ast
import inspect
import math
import re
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
from headrace._engine.options import DeliveryOptions, Options
from headrace._order.protocol import EpisodeLimits, EpisodeProtocol

SOURCE = ROOT / "src/headrace"
NOT_CALLED_BY_USERS = (hr.transforms, hr.Dataset, hr.Loader, hr.RecordError, hr.ReadError, hr.Source, T.Op)
RETURNED = (Sampler, Report, StageTime, Advice, Diagnosis)


def listed(pattern):
    """Of the entries under each table's heading, those that match."""
    tables = re.findall(r"^\|---.*\n((?:\|.*\n)+)", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    cells = [row.split("|")[1] for table in tables for row in table.splitlines()]
    return [entry for cell in cells for entry in re.findall("`(.+?)`", cell) if re.fullmatch(pattern, entry)]


def evaluated(expression):
    return eval(expression, {"log": math.log})


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"]))


def as_python_prints(entry):
    name, _, parameters = entry.partition("(")
    return name + (signature(evaluated(f"lambda {parameters[:-1]}: None")) if parameters else "")


def members(owner):
    """Those that Headrace defines. Built-in ops have none beyond those of `Op`."""
    ours = [base for base in owner.__mro__ if base.__module__.startswith("headrace")]
    for name in {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}:
        if not name.startswith("_") and (owner is T.Op or not (issubclass(owner, T.Op) and hasattr(T.Op, name))):
            value = getattr(owner, name, None)
            yield f"{owner.__name__}.{name}{signature(value) if inspect.isroutine(value) and callable(value) else ''}"


def members_of_keras_data():
    """From the source, as Keras takes seconds to import."""
    nodes = ast.walk(ast.parse((SOURCE / "_api/keras/adapter.py").read_text()))
    callback = next(node for node in nodes if getattr(node, "name", None) == "callback")
    for argument in callback.args.args + callback.args.kwonlyargs:
        argument.annotation = None
    return ["KerasData.loader", as_python_prints(f"KerasData.callback({ast.unparse(callback.args)})")]


def commands():
    root = typer.main.get_command(app)
    return {"headrace": root} | {f"headrace {name}": command for name, command in root.commands.items()}


def test_names_and_signatures():
    exported = {f"hr.{name}": getattr(hr, name) for name in hr.__all__}
    exported |= {f"T.{name}": getattr(T, name) for name in T.__all__}
    public = [name + ("" if value in NOT_CALLED_BY_USERS else signature(value)) for name, value in exported.items()]
    public += [
        member for owner in (*filter(inspect.isclass, exported.values()), *RETURNED) for member in members(owner)
    ]
    assert sorted(map(as_python_prints, listed(r"\w+\..*"))) == sorted(public + members_of_keras_data())


@pytest.mark.parametrize("module", [hr, T])
def test_a_module_shows_only_what_it_exports(module):
    assert {name for name in (*dir(module), *vars(module)) if not name.startswith("_")} == set(module.__all__)


def test_options_and_limits():
    defaults = {name: getattr(Options, name) for name in DeliveryOptions.__annotations__}
    defaults |= {name: getattr(EpisodeProtocol, name) for name in EpisodeLimits.__annotations__}
    assert evaluated(f"dict({', '.join(listed('[a-z_]+=.*'))})") == defaults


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
