"""Prints the lowest versions that pyproject.toml allows, as requirements for pip.

Usage: python scripts/floors.py GROUP ...   where a group is "build", "dependencies" or an extra.
"""

import re
import sys
import tomllib
from pathlib import Path

_FLOOR = re.compile(r"(?P<name>[\w.-]+(\[\w+\])?)>=(?P<version>[\d.]+)(,<[\d.]+)?")


def floors(groups: list[str]) -> list[str]:
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    known = {
        "build": settings["build-system"]["requires"],
        "dependencies": settings["project"]["dependencies"],
        **settings["project"]["optional-dependencies"],
    }
    requirements = []
    for group in groups:
        if group not in known:
            sys.exit(f"pyproject.toml has no group {group!r}. It has {', '.join(known)}.")
        requirements += known[group]
    return sorted({_pinned(requirement) for requirement in requirements})


def _pinned(requirement: str) -> str:
    floor = _FLOOR.fullmatch(requirement)
    if floor is None:
        sys.exit(f"{requirement!r} in pyproject.toml has no floor of the form name>=version.")
    return f"{floor['name']}=={floor['version']}"


if __name__ == "__main__":
    print(*floors(sys.argv[1:]), sep="\n")
