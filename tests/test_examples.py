"""The examples in the docstrings: each one runs, and every public name has one."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import hepgof
from hepgof import examples, plot, shapes, stats

GIVEN = {"hepgof": hepgof, "np": np} | {name: getattr(shapes, name) for name in shapes.__all__}
EXAMPLES = [
    test
    for module in pkgutil.walk_packages(hepgof.__path__, "hepgof.")
    if module.name != "hepgof.__main__"
    for test in doctest.DocTestFinder().find(importlib.import_module(module.name), globs=GIVEN)
    if test.examples
]


def public(module):
    """Return the functions and classes that a module exports, or else that it defines."""
    own = (n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__)
    found = {name: getattr(module, name) for name in getattr(module, "__all__", own)}
    return {
        f"{module.__name__}.{name}": each
        for name, each in found.items()
        if name[0] != "_" and (inspect.isfunction(each) or inspect.isclass(each))
    }


@pytest.mark.usefixtures("pyhf_backend")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_the_example_prints_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    plt.close("all")
    assert not outcome.failed, "".join(report)


def test_every_public_name_has_an_example():
    names = {f"Model.{name}": each for name, each in vars(hepgof.Model).items() if name[0] != "_"}
    for module in (hepgof, shapes, stats, plot, examples):
        names |= public(module)
    assert [name for name, each in names.items() if ">>>" not in (each.__doc__ or "")] == []


def test_the_manual_lists_every_export_and_no_inner_path():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r":: hepgof\.([\w.]+)", page)) == set(hepgof.__all__)
