"""The API reference has every public name, and says what each argument is."""

import inspect
import pkgutil
import re

import pytest

import augtta
from tests.images import ROOT

PAGES = {page.stem: page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.rst")}
ENTRIES = dict(
    re.findall(r"^\.\. auto(?:class|function):: (\S+)\n((?: .*\n|\n(?= ))*)", "\n".join(PAGES.values()), re.M)
)
"""What follows each directive, by its target. A target ends in () if users do not make such objects themselves."""
SHARED_BY_OPS = set(re.findall(r"^``(\w+)``$", PAGES["ops"], re.M))


def explained(text):
    """The names that are set as code, or that start an entry under Args."""
    listed = re.findall(r"^    ([\w, ]+):", text, re.M)
    return {*re.findall(r"``\**(\w+)", text), *", ".join(listed).split(", ")}


def option(entry, name):
    found = re.search(rf":{name}:(.*)", entry)
    return found and re.findall(r"\w+", found[1])


def shown_methods(kind, entry):
    names = option(entry, "members")
    if names == []:
        names = [name for name in vars(kind) if not name.startswith("_")]
    names = {*(names or ()), *re.findall(r"automethod:: (\w+)", entry)} - {*(option(entry, "exclude-members") or ())}
    members = [getattr(kind, name, None) for name in sorted(names)]
    return [member for member in members if inspect.isroutine(member) and member.__doc__]


def unexplained(function, more):
    arguments = set(inspect.signature(function).parameters) - {"self"}
    return sorted(arguments - explained(inspect.getdoc(function)) - more)


def test_every_public_name_has_an_entry():
    assert set(augtta.__all__) - {target.removesuffix("()") for target in ENTRIES} == set()


@pytest.mark.parametrize("target", ENTRIES)
def test_every_argument_is_explained(target):
    name = target.removesuffix("()")
    public = pkgutil.resolve_name(name if "." in name else f"augtta.{name}")
    assert public.__doc__
    functions = shown_methods(public, ENTRIES[target]) + ([] if target.endswith("()") else [public])
    more = SHARED_BY_OPS if public.__module__.startswith("augtta.ops") else explained(ENTRIES[target])
    missing = {function.__name__: unexplained(function, more) for function in functions}
    assert {name: arguments for name, arguments in missing.items() if arguments} == {}
