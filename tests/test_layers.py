"""What import-linter cannot see. `pyproject.toml` has the layers themselves."""

import ast
from collections import defaultdict
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src" / "headrace"
DOCUMENTED_BY_PYTHON = {"_replace", "_make", "_fields", "_asdict", "_exit"}
# Each of these frameworks offers no public way to do the same. docs/architecture.md says what they are for.
OF_FRAMEWORKS = {
    "_bit_generator",
    "_combined_loader",
    "_data_fetcher",
    "_flatten_layers",
    "_ffi",
    "_get_default_store",
    "_initialized",
    "_sample_dirichlet",
    "_snd",
    "_user_metrics",
}


def modules():
    for path in sorted(SOURCE.rglob("*.py")):
        yield path.relative_to(SOURCE), ast.parse(path.read_text())


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def defined_name(node):
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_on_self(node):
        return node.attr
    return None


def is_on_self(attribute):
    owner = attribute.value.func if isinstance(attribute.value, ast.Call) else attribute.value
    return isinstance(owner, ast.Name) and owner.id in ("self", "cls", "super")


def reaches(trees):
    """Each use of an underscore name that the using package does not define."""
    defined = defaultdict(set)
    for path, tree in trees:
        defined[path.parts[0]].update(map(defined_name, ast.walk(tree)))
    for path, tree in trees:
        package = path.parts[0]
        allowed = defined[package] | DOCUMENTED_BY_PYTHON | OF_FRAMEWORKS
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and is_private(node.attr) and not is_on_self(node):
                if node.attr not in allowed:
                    yield f"{path}:{node.lineno} {node.attr}"
            elif isinstance(node, ast.ImportFrom) and not node.module.startswith(f"headrace.{package}"):
                names = [alias.name for alias in node.names if is_private(alias.name) and alias.name != "_native"]
                yield from (f"{path}:{node.lineno} {name}" for name in names)


def test_no_package_reaches_into_anothers_underscore_names():
    assert list(reaches(list(modules()))) == []


def test_a_reach_is_found():
    owner = ast.parse("class Op:\n    def _run(self): ...\nOp()._run()")
    user = ast.parse("from headrace._ops.op import _exactly\nop._run()")
    found = reaches([(Path("_ops/op.py"), owner), (Path("_plan/nodes.py"), user)])
    assert list(found) == ["_plan/nodes.py:1 _exactly", "_plan/nodes.py:2 _run"]


def test_only_the_command_line_imports_the_public_names():
    """To import-linter, `import headrace` looks like `from headrace import _native`, which every layer may do."""
    users = set()
    for path, tree in modules():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import) and any(alias.name == "headrace" for alias in node.names):
                users.add(path.parts[0])
            if isinstance(node, ast.ImportFrom) and node.module == "headrace":
                users.update(path.parts[0] for alias in node.names if not alias.name.startswith("_"))
    assert users == {"_cli"}
