import dataclasses
import json
import os
from pathlib import Path

import numpy as np
import pytest
from cases import counting, every_modifier, falling
from results import MERGEABLE, NAMES, result

import hepgof
from hepgof import InputError
from hepgof.methods.result import Result
from hepgof.models.model import compiled
from hepgof.saving import to_json

SAVED = Path(__file__).parent / "data" / "format1"


def assert_same(ours, theirs):
    if dataclasses.is_dataclass(ours):
        for field in dataclasses.fields(ours):
            if not field.metadata.get("transient"):
                assert_same(getattr(ours, field.name), getattr(theirs, field.name))
    elif isinstance(ours, hepgof.Envelope):
        assert (ours.members, ours.penalty) == (theirs.members, theirs.penalty)
    elif isinstance(ours, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        assert type(ours) is type(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=isinstance(ours, np.ndarray))


@pytest.mark.parametrize("name", NAMES)
def test_a_result_comes_back_whole(name, tmp_path):
    hepgof.save(result(name), tmp_path / "r.json")
    loaded = hepgof.load(tmp_path / "r.json")
    assert_same(result(name), loaded)
    assert str(loaded) == str(result(name))
    assert [each.name for each in tmp_path.iterdir()] == ["r.json"]


@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED.glob("*.json")))
def test_files_of_format_one_still_open(name):
    def leaves(node, path=()):
        if not isinstance(node, dict | list):
            return {path: node}
        items = node.items() if isinstance(node, dict) else enumerate(node)
        return {
            place: leaf for key, each in items for place, leaf in leaves(each, (*path, key)).items()
        }

    saved, loaded = (
        json.loads((SAVED / f"{name}.json").read_text()),
        hepgof.load(SAVED / f"{name}.json"),
    )
    then, now = leaves(saved["result"]), leaves(json.loads(to_json(loaded))["result"])
    assert {place: now[place] for place in then} == pytest.approx(then)


def test_every_kind_of_result_is_among_those_that_come_back():
    exported = {name: getattr(hepgof, name) for name in hepgof.__all__}
    results = {n for n, kind in exported.items() if Result in getattr(kind, "__mro__", ())}
    assert {type(result(name)).__name__ for name in NAMES} == results


def test_a_loaded_result_is_still_of_use(tmp_path):
    for name in ("scan", "envelope"):
        hepgof.save(result(name), tmp_path / name)
    assert hepgof.load(tmp_path / "scan").interval(0.9) == pytest.approx(
        result("scan").interval(0.9), abs=0.02
    )
    model = hepgof.spectrum(falling(), background=hepgof.load(tmp_path / "envelope").envelope)
    assert list(compiled(model).choices[0].members) == result("envelope").members
    record = json.loads(to_json(result("gof")))["result"]
    assert (record["pvalue"], record["provenance"]["seeds"]) == (result("gof").pvalue, [0])
    assert "pyhf" in record["provenance"]["versions"]


def test_infinities_stay_strict_json(tmp_path):
    spec = counting(3, 1, 2)
    spec["measurements"][0]["config"]["parameters"] = [{"name": "mu", "bounds": [[-9, 9]]}]
    scan = hepgof.scan(spec, [-5, 0])
    hepgof.save(scan, tmp_path / "r")
    json.loads((tmp_path / "r").read_text(), parse_constant=pytest.fail)
    assert hepgof.load(tmp_path / "r").envelope[0] == np.inf


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: "[]", "not a result"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "format version 3"),
        (lambda text: text.replace('"deviance"', '"other"'), "damaged.*deviance"),
        (lambda text: text.replace("FitResult", "Model"), "damaged"),
        (lambda text: text.replace('"penalty"', '"deviance"'), "'deviance' stands twice"),
    ],
)
def test_a_bad_file_is_explained(change, message, tmp_path):
    (tmp_path / "r").write_text(change(to_json(result("fit"))))
    with pytest.raises(InputError, match=message):
        hepgof.load(tmp_path / "r")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "r").write_text("old")
    with pytest.raises(InputError, match="only a result"):
        hepgof.save({}, path)
    hepgof.save(result("fit"), os.devnull)
    monkeypatch.setattr(Path, "replace", full)
    with pytest.raises(InputError, match="No space left"):
        hepgof.save(result("fit"), path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("r", "old")]


SAMPLES = {
    "validate": lambda r: r.channels["spectrum"].samples,
    "compatibility": lambda r: r.samples,
    "gof": lambda r: r.channels["SR"]["ks"].samples,
    "compare": lambda r: r.alternative_samples,
    "bias": lambda r: r.rows[1].pulls,
    "significance": lambda r: r.samples,
    "mass_scan": lambda r: r.samples,
}


@pytest.mark.parametrize("name", MERGEABLE)
def test_merging_joins_the_toys_and_refuses_a_repeated_seed(name, tmp_path):
    hepgof.save(other := MERGEABLE[name](1), tmp_path / "r")
    merged = hepgof.merge([result(name), hepgof.load(tmp_path / "r")])
    assert np.array_equal(
        SAMPLES[name](merged), np.concatenate([SAMPLES[name](r) for r in (result(name), other)])
    )
    assert merged.provenance.seeds == (0, 1)
    with pytest.raises(InputError, match="seed 1 is used by two runs"):
        hepgof.merge([merged, other])


def test_merged_p_values_count_all_toys():
    merged = hepgof.merge(
        hepgof.gof(counting(9, 1, 5), fixed={"mu": 0}, toys=50, seed=s) for s in range(3)
    )
    test = merged["saturated"]
    assert (merged.toys, test.pvalue) == (
        150,
        (np.sum(test.samples >= test.statistic - 1e-9) + 1) / 151,
    )


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        (list, "a list of results"),
        (lambda: [result("gof"), result("bias")], "a result of bias_study"),
        (lambda: [result("gof"), hepgof.gof(every_modifier(1), toys=5, seed=1)], "another model"),
        (lambda: [result("gof"), hepgof.gof(every_modifier(), toys=5, seed=1)], "tests="),
        (
            lambda: [
                hepgof.gof(hepgof.measurements([1, 2], errors=e), toys=5, seed=e) for e in (1, 2)
            ],
            "another model",
        ),
        (lambda: [result("limit")], "cannot be merged"),
    ],
)
def test_what_does_not_belong_together_is_not_merged(runs, message):
    with pytest.raises(InputError, match=message):
        hepgof.merge(runs())
