import copy
import csv
import io
import json
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loky
import numpy as np
import pyhf
import pytest
from grids import card, patch_set, write

import hepgof
from hepgof import InputError
from hepgof.builders.datacards.folders import mass_among, numbers_in
from hepgof.saving import to_json


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_patch_gives_what_it_gives_alone_and_what_pyhf_gives():
    workspace, patches = patch_set([(300, 100), (500, 100), (900, 300)])
    before = copy.deepcopy((workspace, patches))
    table = hepgof.upper_limits(workspace, patches, workers=1)
    assert (workspace, patches) == before
    assert table.labels == ("m1", "m2")
    for patch, row in zip(pyhf.PatchSet(patches), table, strict=True):
        alone = pyhf.Workspace(patch.apply(workspace))
        assert (row.name, row.values) == (patch.name, patch.values)
        assert to_json(row.limit) == to_json(hepgof.upper_limit(alone))
        assert to_json(row.test) == to_json(hepgof.hypotest(alone))
        cls = pyhf.infer.hypotest(1.0, alone.data(alone.model()), alone.model())
        assert row.test.observed == pytest.approx(float(cls), rel=2e-3)
        assert row.excluded == (cls < 0.05)


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, loky.ProcessPoolExecutor])
def test_the_workers_do_not_change_the_result(kind):
    inputs = patch_set([(m, 100) for m in range(300, 700, 100)])
    alone = hepgof.upper_limits(*inputs, toys=200, seed=3, workers=1)
    with kind(2) as pool:
        shared = hepgof.upper_limits(*inputs, toys=200, seed=3, executor=pool, checkpoint="kept")
    assert to_json(shared) == to_json(alone)
    assert alone.provenance.seeds == (3,)


def test_a_model_that_fails_is_a_row_and_is_saved():
    workspace, patches = patch_set([(300, "wino"), (400, "bino"), (500, "bino")])
    patches["patches"][0]["patch"][0]["path"] = "/channels/7/samples/0"
    hepgof.save(hepgof.upper_limits(workspace, pyhf.PatchSet(patches), workers=1), "t.json")
    table = hepgof.load("t.json")
    assert [row.values for row in table] == [(300, "wino"), (400, "bino"), (500, "bino")]
    assert [row.limit is None for row in table] == [True, False, False]
    first, second, _ = csv.DictReader(io.StringIO(table.tables()[0].csv()))
    assert (first["observed"], "step 1" in first["remark"]) == ("", True)
    assert float(second["observed"]) == pytest.approx(table.rows[1].limit.observed, rel=5e-3)


def test_functions_are_built_one_at_a_time_and_may_raise():
    alive, counts = weakref.WeakSet(), []

    def build():
        counts.append(len(alive))
        alive.add(model := hepgof.from_datacard(write("card.txt", card(30))))
        return model

    table = hepgof.upper_limits({(1, 2): build, (1, 3): lambda: 1 / 0, (2, 3): build}, workers=1)
    assert counts == [0, 0]
    assert table.labels == ("mass 1", "mass 2")
    assert table["1, 3"].reason.startswith("ZeroDivisionError")


def test_blind_gives_only_what_is_expected():
    table = hepgof.upper_limits(*patch_set([(300, 100), (500, 100)]), blind="SR", workers=1)
    assert {(r.limit.observed, r.test.observed, r.excluded, r.reason) for r in table} == {
        (None,) * 4
    }
    assert not {"observed", "CLs"} & {*table.tables()[0].columns}


@pytest.mark.parametrize(
    ("names", "numbers", "mass"),
    [
        ("90/htt_1_8TeV.txt 125/htt_2_8TeV.txt", {"mass": [90, 125]}, 0),
        ("mH125.5/card.txt mH130/card.txt", {"mass": [125.5, 130]}, 0),
        ("c_2018_125p5.txt c_2018_130.txt", {"mass": [125.5, 130]}, 0),
        ("Zp1000/Zp1000.txt Zp1500/Zp1500.txt", {"mass": [1000, 1500]}, 0),
        ("125/card.txt", {"mass": [125]}, 0),
        ("card_m125.txt", {"mass": [125]}, 0),
        ("125/cat1.txt 125/cat2.txt", {"mass": [125, 125], "cat": [1, 2]}, 0),
        ("2018/card_m125.txt 2018/card_m130.txt", {"mass": [125, 130]}, 0),
        ("2018/card_125.txt 2018/card_130.txt", {"mass": [125, 130]}, 0),
        ("2017/card_m125.txt 2018/card_m130.txt", {"number 1": [2017, 2018], "m": [125, 130]}, 1),
        ("MX300_MY90.txt MX400_MY100.txt", {"MX": [300, 400], "MY": [90, 100]}, None),
        ("ctau1_M-200.txt ctau10_M-300.txt", {"ctau": [1, 10], "M": [200, 300]}, 1),
        ("low_v2_m100.txt high_m900.txt", {"mass": [100, 900]}, 0),
        ("mu1_M100.txt mu2_M200.txt", {"mu": [1, 2], "M": [100, 200]}, 1),
        ("ee.txt mumu.txt", {}, None),
    ],
)
def test_the_mass_is_found_in_the_names(names, numbers, mass):
    found = numbers_in([Path("/scan_v3", name) for name in names.split()])
    assert (found, mass_among([*found])) == (numbers, mass)


def test_a_folder_gives_each_card_its_mass():
    source = hepgof.examples.datacard(".")
    text = source.read_text().replace("example_shapes", "../../example_shapes")
    for mass in (1000, 600, 400):
        write(f"cards/{mass}/card.txt", text)
    write("cards/README.txt", "Cards for the paper")
    table = hepgof.upper_limits("cards", workers=1)
    assert [row.name for row in table] == ["400/card.txt", "600/card.txt", "1000/card.txt"]
    assert "X1000" in table.rows[2].reason
    one = hepgof.upper_limits(source, masses=[400, 600], workers=1)
    for ours, theirs, mass in zip(table, one, (400, 600), strict=False):
        alone = hepgof.upper_limit(hepgof.from_datacard(source, mass=mass))
        assert ours.limit.observed == theirs.limit.observed == alone.observed


def test_cards_of_one_mass_are_combined_only_on_request():
    for mass, channel in np.ndindex(2, 2):
        write(f"cards/{100 + mass}/ch{channel}.txt", card(30 + 10 * channel + mass))
    assert len(hepgof.upper_limits("cards", toys=0, workers=1).rows) == 4
    table = hepgof.upper_limits("cards", combine=True, toys=0, workers=1)
    both = hepgof.from_datacard(["cards/101/ch0.txt", "cards/101/ch1.txt"])
    assert [row.values for row in table] == [(100,), (101,)]
    assert table.rows[1].limit.observed == hepgof.upper_limit(both, toys=0).observed


def test_bad_input_is_explained():
    workspace, patches = patch_set([(300, 100)])
    write("a.txt", card(30))
    Path("empty").mkdir()
    for arguments, options, message in [
        ([workspace], {}, "patch set too"),
        ([hepgof.examples.workspace(), patches], {}, "digests differ"),
        ([workspace, write("p.json", json.dumps([]))], {}, "not a pyhf patch set"),
        ([workspace, patches], {"masses": [1]}, "masses cannot be given"),
        ([workspace, patches], {"fixed": {"nope": 1}}, "no model gives a limit.*nope"),
        ([{}], {}, "no models"),
        ([[workspace]], {}, "expected a mapping"),
        (["empty"], {}, "holds no datacard"),
        (["a.txt"], {"masses": [1, 2]}, r"neither \$MASS"),
        (["a.txt"], {"masses": [1, 1]}, "twice"),
        ([["a.txt", "a.txt"]], {}, "twice"),
    ]:
        with pytest.raises(InputError, match=message):
            hepgof.upper_limits(*arguments, **options)
