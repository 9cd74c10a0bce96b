import json
import os
import sqlite3
import subprocess
import sys
import types
from contextlib import closing
from dataclasses import replace
from functools import partial, update_wrapper
from pathlib import Path

import numpy as np
import pytest
from cases import PEAK, counting, every_modifier, falling

import hepgof
from hepgof.models.fingerprint import fingerprint, identity
from hepgof.models.model import compiled
from hepgof.models.problem import Problem
from hepgof.parameters import Constraint
from hepgof.shapes import Bernstein, Custom, Exponential, Gaussian, PowerLaw
from hepgof.toys.blocks import Outcome
from hepgof.toys.runner import run_toys

# Each defines f, and differs from itself in what takes the place of the question mark.
FUNCTIONS = {
    "constant": "f = lambda x: x > ?",
    "inner constant": "f = lambda x: [y > ? for y in x]",
    "default": "def f(x, cut=?): return x > cut",
    "keyword": "def f(x, *, cut=?): return x > cut",
    "closure": "f = (lambda cut: lambda x: x > cut)(?)",
    "global": "cut = ?\nf = lambda x: x > cut",
    "global of a helper": "cut = {'a': [?]}\ng = lambda: cut\nf = lambda x: x > g()['a'][0]",
    "array": "cut = np.r_[np.ones(5000), ?]\nf = lambda x: x > cut",
    "set": "cuts = {'a', 'b', ?}\nf = lambda x: x in cuts",
    "recursion": "def f(x): return f(x - 1) if x else ?",
    "partial": "f = partial(np.clip, a_max=?)",
    "named partial": "f = update_wrapper(partial(np.clip, a_max=?), np.clip)",
    "object": "class F:\n def __call__(s, x): return x > s.cut\nf = F()\nf.cut = ?",
    "base class": "class A:\n cut = ?\nclass F(A):\n def __call__(s): return s.cut\nf = F()",
    "slots": "class F:\n __slots__ = ['c']\n def m(s): return s.c\no = F()\no.c = ?\nf = o.m",
    "property": "class F:\n c = property(lambda s: ?)\n def m(s): return s.c\nf = F().m",
    "static": "class F:\n g = staticmethod(lambda: ?)\nf = lambda x: F.g()",
    "attribute": "f = lambda x: x > f.cut\nf.cut = ?",
    "module": "m = types.ModuleType('m')\nm.cut = ?\nm.other = np.random.rand()\nf = lambda: m.cut",
    "cached": "import functools\nf = functools.cache(lambda x: x > ?)\nf(np.random.rand())",
    "vectorized": "f = np.vectorize(lambda x: x > ?)",
    "compiled": "import numba\nf = numba.njit(lambda x: x > ?)",
    "distribution": "from scipy import stats\nf = stats.norm(?).pdf",
    "spline": "from scipy.interpolate import CubicSpline\nf = CubicSpline([0, 1, 2], [1, 2, ?])",
}


def define(source, value):
    space = {"np": np, "partial": partial, "update_wrapper": update_wrapper, "types": types}
    exec(source.replace("?", value), space := space | {"__name__": "__main__"})
    return space["f"]


@pytest.mark.parametrize("source", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_function_is_known_by_all_that_it_uses(source):
    first = fingerprint(define(source, "4.6"))
    assert fingerprint(define("\n\n" + source, "4.6")) == first
    assert fingerprint(define(source, "4.600000001")) != first


def test_an_import_inside_a_function_is_followed(monkeypatch):
    monkeypatch.setitem(sys.modules, "my_cuts", cuts := types.ModuleType("my_cuts"))
    function, found = define("def f():\n from my_cuts import CUT\n return CUT", ""), set()
    for cuts.CUT in (1, 2, 1):
        found.add(fingerprint(function))
    assert len(found) == 2


def test_what_hides_its_state_matches_nothing():
    hidden = (x for x in range(3))
    assert fingerprint(lambda: next(hidden)) != fingerprint(lambda: next(hidden))


def test_fitted_numbers_may_differ_in_their_last_digits_and_counts_may_not():
    known = identity(np.array([3e-17, 0.4, 1.3, 5e7]))
    assert known.matches(np.array([-2e-16, 0.4 + 1e-9, 1.3, 5e7]))
    assert not known.matches(np.array([3e-17, 0.4001, 1.3, 5e7]))
    assert not known.matches(np.array([3e-17, 0.4, 1.3, 5e7 + 1]))


def test_every_number_of_a_workspace_changes_the_fingerprint():
    def places(node):
        for key, each in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(each, float):
                yield node, key
            elif isinstance(each, dict | list) and key != "inits":
                yield from places(each)

    spec = json.loads(json.dumps(every_modifier()))
    found = [fingerprint(hepgof.from_pyhf(spec))]
    for node, key in places(spec):
        old = node[key]
        node[key] = old + 1 if old == round(old) and old > 2 else old * 1.001
        found.append(fingerprint(hepgof.from_pyhf(spec)))
        node[key] = old
    assert len(set(found)) == len(found) > 80


def test_every_other_change_of_a_model_changes_the_fingerprint():
    base = compiled(hepgof.from_pyhf(counting(9, 1, 5)))

    def constrained(*constraint):
        return Problem(base.parts, [replace(base.specs[0], constraint=Constraint(*constraint))])

    def spectrum(background, signal=PEAK, **options):
        return hepgof.spectrum(falling(), background=background, signal=signal, **options)

    def cut_off(at):
        # The cut acts nowhere near the start.
        return Custom(lambda x, slope=-0.03: np.exp(np.minimum(slope, at) * x))

    models = [
        base,
        base.fix({"mu": 0}),
        base.fix({"mu": 1}),
        base.within("mu", 0, 7),
        base.with_data([1e9]),
        base.with_data([1e9 + 1]),
        *(constrained(kind, datum) for kind in ("normal", "poisson") for datum in (1.0, 2.0)),
        *(spectrum(shape) for shape in (Exponential(), PowerLaw(), cut_off(1), cut_off(2))),
        spectrum(Exponential(), Gaussian(125.001, 2.0, events=60)),
        spectrum(Exponential(), blind=(150, 160)),
        *(spectrum(hepgof.Envelope([Exponential(), PowerLaw()], penalty)) for penalty in (1, 2)),
    ]
    before = [fingerprint(model) for model in models]
    assert len(set(before)) == len(models)
    hepgof.gof(models[-1], toys=5, workers=1)
    assert fingerprint(models[-1]) == before[-1]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: hepgof.from_pyhf(
            *hepgof.spectrum(falling(), background=Exponential(), signal=Gaussian(x, 2)).to_pyhf()
        ),
        lambda x: hepgof.unbinned([101, 104, x, 170], (100, 180), background=Exponential()),
        lambda x: hepgof.measurements([1, 2, 4], errors=[1, 1, x]),
    ],
    ids=["custom modifier", "unbinned", "measurements"],
)
def test_a_model_that_is_built_again_or_used_keeps_its_fingerprint(build):
    used = hepgof.gof(build(125), toys=3, workers=1).provenance.model
    assert used == fingerprint((compiled(build(125)),)) != fingerprint((compiled(build(125.01)),))


def runs(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM hepgof_runs").fetchone()[0]


def analysis(path, **running):
    """Run several methods into one checkpoint, and return the fingerprints that they record."""
    from scipy.stats import norm

    shape = Custom(lambda x, slope: np.exp(slope * x), [-0.02])
    model = hepgof.spectrum(falling(), background=shape, signal=PEAK)
    both = hepgof.Envelope([Exponential(), Bernstein(3)])
    envelope = hepgof.spectrum(falling(), background=both, signal=PEAK)
    options = {"toys": 20, "checkpoint": path, **running}
    results = [
        hepgof.gof(model, tests=["ks", lambda o, e: norm.cdf(o - e).sum()], **options),
        hepgof.gof(every_modifier(), **options),
        hepgof.significance(envelope, **options),
        hepgof.hypotest(counting(9, 3, 5), **options),
        hepgof.bias_study(envelope, injected=[1], **options),
        hepgof.select_order(falling(), Exponential, **options),
    ]
    return [(each.provenance.model, each.provenance.settings) for each in results]


def test_another_process_on_another_processor_finds_the_same_runs(tmp_path):
    wanted, here = analysis(path := tmp_path / "toys.db", workers=1), Path(__file__).parent
    before = runs(path)
    script = (
        f"import sys; sys.path[:0] = {[str(here), str(here.parent)]}; "
        f"from test_identity import analysis; print(analysis({str(path)!r}, workers=2))"
    )
    older = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX2 FMA3"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | older)
    assert (printed.decode().strip(), runs(path)) == (str(wanted), before)


def test_a_change_that_the_first_block_does_not_show_is_another_run(tmp_path):
    def task(cut):
        return lambda rng, size: Outcome({"x": 1.0 * (rng.random(size) > cut)})

    run_toys(task(0.999), 2000, 0, 10, checkpoint=tmp_path / "c", workers=1)
    found = run_toys(task(0.99), 2000, 0, 10, checkpoint=tmp_path / "c", workers=1).stacked["x"]
    assert not found[:10].any()
    assert np.array_equal(found, run_toys(task(0.99), 2000, 0, 10, workers=1).stacked["x"])


def test_a_change_in_a_file_that_a_function_reads_is_another_run(tmp_path):
    def task(rng, size):
        return Outcome({"x": float(file.read_text()) + rng.random(size)})

    file = tmp_path / "offset"
    for offset in (1, 5):
        file.write_text(str(offset))
        found = run_toys(task, 50, 0, 10, checkpoint=tmp_path / "c").stacked["x"]
        assert (found.astype(int) == offset).all()


def test_only_runs_of_the_same_statistic_merge(tmp_path):
    def run(cut, seed):
        tests = [lambda o, e: float((o - e > cut).sum())]
        result = hepgof.gof(counting(9, 1, 5), tests=tests, toys=10, seed=seed)
        hepgof.save(result, tmp_path / "r")
        return hepgof.load(tmp_path / "r")

    assert hepgof.merge([run(1, 0), run(1, 1)]).toys == 20
    with pytest.raises(hepgof.InputError, match="functions="):
        hepgof.merge([run(1, 0), run(2, 1)])


@pytest.mark.parametrize("name", ["gof", "bias", "compare", "significance", "mass_scan"])
def test_files_of_format_1_merge_with_each_other(name):
    old = hepgof.load(Path(__file__).parents[1] / "data" / "format1" / f"{name}.json")
    other = replace(old, provenance=replace(old.provenance, seeds=(77,)))
    assert hepgof.merge([old, other]).provenance.seeds == (*old.provenance.seeds, 77)


@pytest.mark.parametrize(
    "rebuild", [lambda family: [family], lambda family: lambda toy: family()], ids=["list", "call"]
)
def test_only_studies_that_rebuild_alike_merge(rebuild):
    def run(family, seed):
        model = hepgof.spectrum(falling(20), background=Exponential(), signal=PEAK)
        options = {"injected": [0], "toys": 2, "seed": seed, "workers": 1}
        return hepgof.bias_study(model, rebuild=rebuild(family), **options)

    first = run(Exponential, 0)
    assert hepgof.merge([first, run(Exponential, 1)]).provenance.seeds == (0, 1)
    with pytest.raises(hepgof.InputError, match="rebuild="):
        hepgof.merge([first, run(PowerLaw, 1)])
