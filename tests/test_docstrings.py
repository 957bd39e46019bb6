"""Each public name says what it does, describes its parameters, and has an example that passes.

An example runs in a folder of its own, with `hr`, `T` and `np` given. The folder is empty, unless the example opens
one of `SAMPLE_DATA`.
"""

import ast
import inspect
import json
import pydoc
import re
import shutil
import sys
import tempfile
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from deeplake_files import unpack_deeplake
from docstrings import described, docstring, parameters_of, run_examples, section
from meta_dataset_files import spec_for, tagged_image
from support import ROOT, encoded, write_beton

import headrace as hr
import headrace.transforms as T
from headrace._api.loader import Sampler
from headrace._diagnosis.advice import Advice
from headrace._diagnosis.report import Report, StageTime
from headrace._diagnosis.verdict import Diagnosis

RETURNED = (Sampler, Report, StageTime, Advice, Diagnosis)
NOT_CALLED_BY_USERS = (hr.Dataset, hr.Loader, hr.RecordError, hr.ReadError, hr.Source, T.Op, *RETURNED)
# These frameworks take seconds to import, so the examples run in the files of tests/frameworks that have them already.
RUN_WITH_A_FRAMEWORK = {
    "Dataset.to_jax": "test_jax.py",
    "Dataset.to_tensorflow": "test_tensorflow.py",
    "Dataset.to_keras": "keras_cases.py",
    "KerasData": "keras_cases.py",
    "KerasData.callback": "keras_cases.py",
    "hr.hf_trainer": "trainer_cases.py",
}


def write_shard(path, **columns):
    """With Headrace's writer, as TensorFlow takes seconds to import."""
    with tempfile.TemporaryDirectory() as folder:
        hr.from_arrays(columns).write_tfrecord(folder)
        (shard,) = Path(folder).glob("*.tfrecord*")
        shutil.copy(shard, path)


def write_pets_for_ffcv(path):
    images = [encoded(np.zeros((8, 8, 3), np.uint8))] * 2
    write_beton(path, images, [0, 1], np.zeros((2, 3), np.float32), [{}, {}])


def write_digits_for_tfds(folder):
    folder.mkdir()
    write_shard(folder / "digits-train.tfrecord-00000-of-00001", label=np.arange(10))
    info = {"name": "digits", "version": "1.0.0", "splits": [{"name": "train", "shardLengths": ["10"]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))


def write_birds_for_meta_dataset(folder):
    counts = [2, 3]
    folder.mkdir()
    (folder / "dataset_spec.json").write_text(json.dumps(spec_for(counts)))
    for label, count in enumerate(counts):
        images = [tagged_image(label, number) for number in range(count)]
        write_shard(folder / f"{label}.tfrecords", image=images, label=[label] * count)


def copy_of_fixture(name):
    return lambda folder: shutil.copytree(ROOT / "tests/chunked_fixtures" / name, folder)


# Data that only another library writes, by the name under which examples open it.
SAMPLE_DATA = {
    "pets.beton": write_pets_for_ffcv,
    "digits-tfds": write_digits_for_tfds,
    "birds-meta-dataset": write_birds_for_meta_dataset,
    "rows-deeplake": lambda folder: unpack_deeplake(3, folder.parent, "rows").rename(folder),
    "rows-mds": copy_of_fixture("mds/rows"),
    "rows-litdata": copy_of_fixture("litdata/rows"),
}


def own_classes(owner):
    return [base for base in owner.__mro__ if base.__module__.startswith("headrace")]


def member_names(owner):
    """Those that Headrace defines. Built-in ops have none beyond those of `Op`."""
    names = {name for base in own_classes(owner) for name in (*vars(base), *inspect.get_annotations(base))}
    if issubclass(owner, T.Op) and owner is not T.Op:
        names -= set(dir(T.Op))
    return sorted(name for name in names if not name.startswith("_"))


EXPORTED = {f"hr.{name}": getattr(hr, name) for name in hr.__all__ if name != "transforms"}
EXPORTED |= {f"T.{name}": getattr(T, name) for name in T.__all__}
CLASSES = [*filter(inspect.isclass, EXPORTED.values()), *RETURNED]
MEMBERS = {f"{owner.__name__}.{name}": (owner, name) for owner in CLASSES for name in member_names(owner)}
VALUES_OF_MEMBERS = {title: getattr(owner, name, None) for title, (owner, name) in MEMBERS.items()}
METHODS = {title: value for title, value in VALUES_OF_MEMBERS.items() if inspect.isfunction(value)}
ATTRIBUTES = [title for title in MEMBERS if title not in METHODS]
PROPERTIES = {
    title: value for title, value in VALUES_OF_MEMBERS.items() if isinstance(value, property | cached_property)
}
CALLABLES = EXPORTED | METHODS | {owner.__name__: owner for owner in RETURNED}
WITH_EXAMPLES = (
    {"hr": hr} | CALLABLES | {title: value for title, value in PROPERTIES.items() if ">>> " in docstring(value)}
)
SOURCES = {path.relative_to(ROOT / "src"): path.read_text() for path in (ROOT / "src/headrace").rglob("*.py")}


def names_with_a_docstring_below(owner):
    """Python drops the docstrings of attributes, but editors and the generated reference show them."""
    for statement, following in pairwise(definition_of(owner).body):
        is_followed_by_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
        if isinstance(statement, ast.AnnAssign) and is_followed_by_text:
            yield statement.target.id


def definition_of(owner):
    """`inspect.getsource` cannot find a class whose `__module__` is the public one."""
    for path, source in SOURCES.items():
        module = sys.modules.get(".".join(path.with_suffix("").parts))
        if f"class {owner.__name__}" in source and getattr(module, owner.__name__, None) is owner:
            for statement in ast.parse(source).body:
                if isinstance(statement, ast.ClassDef) and statement.name == owner.__name__:
                    return statement
    raise LookupError(f"No module defines {owner}.")


def texts_with_examples(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and ">>> " in node.value:
            yield inspect.cleandoc(node.value)


@pytest.mark.parametrize("title", CALLABLES)
def test_says_what_it_does_and_describes_its_parameters(title):
    value = CALLABLES[title]
    text = docstring(value)
    summary = text.split("\n\n")[0]
    assert summary.endswith(".")
    if value not in NOT_CALLED_BY_USERS:
        assert described(text, "Args") == parameters_of(value)


@pytest.mark.parametrize("title", CALLABLES)
def test_has_an_example(title):
    assert ">>> " in section(docstring(CALLABLES[title]), "Example")


@pytest.mark.parametrize("title", [title for title in WITH_EXAMPLES if title not in RUN_WITH_A_FRAMEWORK])
def test_the_example_passes(title, tmp_path):
    value = WITH_EXAMPLES[title]
    for name, write in SAMPLE_DATA.items():
        if f'"{name}"' in docstring(value):
            write(tmp_path / name)
    run_examples(value, tmp_path)


@pytest.mark.parametrize(("title", "file"), RUN_WITH_A_FRAMEWORK.items())
def test_an_example_that_needs_a_framework_is_run_by_its_tests(title, file):
    assert f"{title}, tmp_path)" in (ROOT / "tests/frameworks" / file).read_text()


def test_no_example_in_the_source_is_overlooked():
    known = {docstring(value) for value in WITH_EXAMPLES.values()}
    overlooked = []
    for path, source in SOURCES.items():
        if ">>> " in source:
            overlooked += [path.as_posix() for text in texts_with_examples(source) if text not in known]
    # `KerasData` cannot be imported without Keras.
    of_keras_data = [title for title in RUN_WITH_A_FRAMEWORK if title.startswith("KerasData")]
    assert overlooked == ["headrace/_api/keras/adapter.py"] * len(of_keras_data)


@pytest.mark.parametrize("title", ATTRIBUTES)
def test_an_attribute_is_described(title):
    owner, name = MEMBERS[title]
    if title in PROPERTIES and docstring(PROPERTIES[title]):
        return
    names = described(docstring(owner), "Args") + described(docstring(owner), "Attributes")
    if name not in names:
        names = [each for base in own_classes(owner) for each in names_with_a_docstring_below(base)]
    assert name in names


@pytest.mark.parametrize("op", [T.Resize, T.CenterCrop, T.RandomHorizontalFlip, T.CutMix, T.RandomClip])
def test_help_shows_the_parameters_of_an_op_that_may_inherit_them(op):
    parameters = list(inspect.signature(op.__init__).parameters.values())[1:]
    assert list(op.__signature__.parameters.values()) == parameters
    text = pydoc.render_doc(op, renderer=pydoc.plaintext)
    assert re.search(rf"\| +{op.__name__}\([\s|*,]*{parameters[0].name}:", text)
