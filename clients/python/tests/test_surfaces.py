"""The two clients have the same names and parameters."""

import inspect

import pytest

import withy

PROTOCOLS = {"__aenter__": "__enter__", "__aexit__": "__exit__", "__aiter__": "__iter__", "__anext__": "__next__"}


def surface(kind, protocols):
    """By name, the parameters of each method, or else the class of the member."""
    found = {}
    for name, member in vars(kind).items():
        if name in protocols or name == "__init__" or not name.startswith("_"):
            shape = type(member)
            if callable(member):
                shape = [(it.name, it.kind, it.default) for it in inspect.signature(member).parameters.values()]
            found[PROTOCOLS.get(name, name)] = shape
    return found


def test_each_class_that_is_not_shared_is_in_both():
    exported = {name: getattr(withy, name) for name in withy.__all__}
    own = {name for name, it in exported.items() if inspect.isclass(it) and it.__module__.startswith("withy._sync")}
    assert own == set(withy.aio.__all__)


@pytest.mark.parametrize("name", withy.aio.__all__)
def test_a_class_has_the_same_members_in_both(name):
    blocking, awaiting = getattr(withy, name), getattr(withy.aio, name)
    assert blocking is not awaiting
    assert surface(blocking, PROTOCOLS.values()) == surface(awaiting, PROTOCOLS)
    assert inspect.get_annotations(blocking).keys() == inspect.get_annotations(awaiting).keys()
    assert not any(map(inspect.iscoroutinefunction, vars(blocking).values()))
