"""Makes public names show their public module, and makes their errors say what to write instead.

All of it is done at run time to finished functions and classes, so editors and type checkers see their plain source,
and still flag the names that do not exist.
"""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from headrace._core.habits import advice_for
from headrace._core.private_errors import hiding_private_classes


def publish_ops(namespace: dict[str, Any]) -> None:
    """Takes the globals of `headrace.transforms`."""
    module = namespace["__name__"]
    for name in namespace["__all__"]:
        op_class = namespace[name]
        op_class.__module__ = module
        if op_class.__init__ is not object.__init__:
            op_class.__init__ = explaining(op_class.__init__, f"T.{name}", ["an op()"])
    namespace["__getattr__"] = functools.partial(_refuse_in_module, module)


def publish_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as `headrace` offers it."""
    name = function.__name__
    published = explaining(function, f"hr.{name}", [f"{name}()", "any call()"])
    published.__module__ = "headrace"
    return published


def explain_methods(owner: type) -> None:
    for name, method in list(vars(owner).items()):
        if inspect.isfunction(method) and not name.startswith("_"):
            places = [f"{name}()", "any call()"]
            if "concurrent" in method.__annotations__:
                places.insert(1, "a call of your function()")
            setattr(owner, name, explaining(method, name, places))


def publish_methods(owner: type) -> None:
    """`help` names a method's module in its first line."""
    for name, method in vars(owner).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            method.__module__ = owner.__module__


def explaining(function: Callable[..., Any], shown_name: str, places: list[str]) -> Callable[..., Any]:
    """Words the error for a call that does not fit the signature. Python's own may name a private base class."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            with hiding_private_classes():
                return function(*arguments, **keywords)
        except TypeError:
            complaint = _complaint_about_call(function, shown_name, places, arguments, keywords)
            if complaint is None:
                raise
        raise TypeError(complaint)

    return call


def _complaint_about_call(
    function: Callable[..., Any],
    shown_name: str,
    places: list[str],
    arguments: tuple[Any, ...],
    keywords: Mapping[str, Any],
) -> str | None:
    """None if the call fits, so that the error arose inside the function."""
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        misfit = str(error)
    else:
        return None

    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters)
    known = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    unknown = [name for name in keywords if name not in known]
    if unknown and not takes_any_keyword:
        return complaint_about_keywords(shown_name, unknown, known, places)
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    advice = advice_for("*", *places) if misfit.startswith("too many") else None
    return f"{shown_name}(): {misfit}. {advice or f'Its signature is {shown_name}{plain}.'}"


def complaint_about_keywords(shown_name: str, unknown: Iterable[str], known: Collection[str], places: list[str]) -> str:
    """A line for each, so that a call that was copied from a DataLoader is mended in one go."""
    lines = []
    for name in unknown:
        advice = advice_for(name, *places) or _guess_among(name, known, places)
        lines.append(f"{shown_name}() has no argument {name!r}. {advice}")
    return "\n".join(lines)


def _guess_among(name: str, known: Collection[str], places: list[str]) -> str:
    if close := difflib.get_close_matches(name, known, n=1, cutoff=0.75):
        return f"Did you mean {close[0]!r}?"
    if advice := advice_for("**", *places):
        return advice
    return f"It takes {', '.join(known)}." if known else "It takes no keywords."


def _refuse_in_module(module: str, name: str) -> NoReturn:
    refuse_attribute(f"module {module!r}", name, advice_for(name, module))


def refuse_attribute(owner: str, name: str, advice: str | None) -> NoReturn:
    lack = f"{owner} has no attribute {name!r}"
    if advice is None:
        raise AttributeError(lack)
    raise AttributeError(f"{lack}. {advice}", name=None)  # With a name, Python would append a guess of its own.


def explain_attributes(owner: type) -> None:
    """The names stay absent for `hasattr`, `dir` and `help`."""
    place = owner.__name__

    def __getattr__(self: object, name: str) -> Any:
        if advice := advice_for(name, place):
            refuse_attribute(f"A {place}", name, advice)
        # A property that raises an AttributeError leads here too, and that error must not be hidden.
        return object.__getattribute__(self, name)

    setattr(owner, "__getattr__", __getattr__)  # noqa: B010


def refuse_assignments(owner: type) -> None:
    """For the attributes that other libraries' objects heed, and that would be ignored here."""
    place = owner.__name__

    def __setattr__(self: object, name: str, value: Any) -> None:
        if advice := advice_for(name, f"{place}="):
            raise AttributeError(f"A {place} cannot be changed, so setting {name!r} would have no effect. {advice}")
        object.__setattr__(self, name, value)

    setattr(owner, "__setattr__", __setattr__)  # noqa: B010


def refuse_construction(owner: type, own_argument: type) -> None:
    """For a class that only Headrace makes, always with an `own_argument`."""
    initialise = vars(owner)["__init__"]
    advice = advice_for("itself", f"{owner.__name__}()")

    @functools.wraps(initialise)
    def __init__(self: object, *arguments: Any, **keywords: Any) -> None:
        if not any(isinstance(argument, own_argument) for argument in arguments):
            raise TypeError(f"hr.{owner.__name__} is not called directly. {advice}")
        initialise(self, *arguments, **keywords)

    # The real parameters are of private classes, which `help` would show as if users passed them.
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    setattr(__init__, "__signature__", inspect.Signature([own]))  # noqa: B010
    setattr(owner, "__init__", __init__)  # noqa: B010


class WithoutFactories(type):
    """The type of `Dataset`. Other libraries make a dataset with a class method, where Headrace has a function."""

    if not TYPE_CHECKING:

        def __getattr__(cls, name: str) -> NoReturn:
            refuse_attribute(f"type object {cls.__name__!r}", name, advice_for(name, "headrace", "Dataset"))
