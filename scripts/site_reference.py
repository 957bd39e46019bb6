"""A hook for MkDocs that turns the lists of names in docs/reference/ into the entries of mkdocstrings.

The lists read well as plain Markdown, which the directives of mkdocstrings do not. An item is a public name, and for a
class it may go on with the members to show:

    - `hr.read_tar`
    - `hr.Ragged`: `values`, `offsets`
"""

import json
import re
from typing import Any

ITEM = re.compile(r"^- `([\w.]+)`(?:: (.*(?:\n  .*)*))?$", re.MULTILINE)

# By the first part of a name. The last ones are classes that users are given, but never import.
PATHS = {
    "hr": "headrace",
    "T": "headrace.transforms",
    "Dataset": "headrace.Dataset",
    "Advice": "headrace._diagnosis.advice.Advice",
    "Diagnosis": "headrace._diagnosis.verdict.Diagnosis",
    "KerasData": "headrace._api.keras.adapter.KerasData",
    "Report": "headrace._diagnosis.report.Report",
    "Sampler": "headrace._api.sampler.Sampler",
    "StageTime": "headrace._diagnosis.report.StageTime",
}
NOT_CALLED_BY_USERS = {"hr.Dataset", "hr.Loader", "hr.ReadError", "hr.RecordError", "hr.Source", "T.Op", *PATHS}


def members_of(item: re.Match[str]) -> list[str]:
    return re.findall(r"`(\w+)`", item[2] or "")


def directive_for(item: re.Match[str]) -> str:
    name = item[1]
    first_part, dot, rest = name.partition(".")
    options = {
        "heading": name,
        "toc_label": name,
        "filters": [f"^({'|'.join(members_of(item))})$"],
        "merge_init_into_class": name not in NOT_CALLED_BY_USERS,
    }
    return f"::: {PATHS[first_part]}{dot}{rest}\n    options: {json.dumps(options)}\n"


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if not page.file.src_uri.startswith("reference/"):
        return markdown
    return ITEM.sub(directive_for, markdown)
