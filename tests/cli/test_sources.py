"""Files as users have them are read rightly, or refused."""

import gzip
import json
from pathlib import Path

import hist
import numpy as np
import pyhf
import pytest
import uhi.io
import uhi.io.json
import uproot
from cases import counting

import hepgof
from hepgof import InputError
from hepgof.cli.sources import patched, read_source

COUNTS = {"counts": [4711, 0, 7], "edges": [0, 1, 2, 3]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(content, name="f.json"):
    Path(name).write_text(json.dumps(content, default=uhi.io.json.default))
    return name


def as_root(histogram):
    with uproot.recreate("f.root") as file:
        file["h"] = histogram
    return "f.root:h"


def as_sparse(histogram):
    return write(uhi.io.to_sparse(histogram._to_uhi_()))


def as_counts(histogram):
    stored = {"variances": histogram.variances()} if histogram.view().dtype.names else {}
    return write({"counts": histogram.values(), "edges": histogram.axes[0].edges, **stored})


def filled(storage, weight=None, **axis):
    empty = hist.Hist(hist.axis.Regular(3, 0, 3, **axis), storage=storage)
    return empty.fill([-1, 0.5, 0.5, 0.5, 2.5], weight=weight)


def uhi_json(**storage):
    return filled("double", flow=False)._to_uhi_() | {"storage": {"type": "double", **storage}}


every_format = pytest.mark.parametrize("save", [as_root, write, as_sparse, as_counts])


@every_format
@pytest.mark.parametrize(("storage", "weight"), [("double", None), ("weight", 1), ("weight", 0.5)])
def test_a_file_reads_as_its_histogram(save, storage, weight):
    wanted = filled(storage, weight)
    found = read_source(save(wanted))[None]
    assert found.values.tolist() == wanted.values().tolist()
    assert found.variances.tolist() == wanted.variances().tolist()
    assert found.weighted == (storage == "weight")
    assert found.axes[0].label == ""


@every_format
def test_weighted_data_without_variances_are_refused(save):
    data = read_source(save(filled("double", 0.7)))[None]
    with pytest.raises(InputError, match="variance is unknown"):
        hepgof.from_histograms(([2, 1, 1], [0, 1, 2, 3]), data)


@pytest.mark.parametrize("save", [as_root, write])
def test_the_axis_title_is_the_label(save):
    assert read_source(save(filled("double", label="m [GeV]")))[None].axes[0].label == "m [GeV]"


def test_a_repeated_bin_label_loses_no_bin():
    with uproot.recreate("f.root", compression=None) as file:
        file["h"] = hist.Hist(hist.axis.StrCategory(["loose", "tight", "third"]), data=[1, 2, 3])
    # ROOT lets a label repeat, but hist does not.
    Path("f.root").write_bytes(Path("f.root").read_bytes().replace(b"third", b"loose"))
    found = {label: each.values.item() for label, each in read_source("f.root:h").items()}
    assert found == {"loose": 1, "tight": 2, "loose (2)": 3}


def test_bin_labels_that_were_set_out_of_order():
    as_root(hist.Hist(hist.axis.StrCategory(["a", "b"]), data=[1, 2]))
    with uproot.open("f.root") as file:
        histogram = file["h"]
    for label, position in zip(histogram.axis().member("fLabels"), (2, 1), strict=True):
        label.bases[0].members["@fUniqueID"] = position
    assert hepgof.from_histograms(histogram, histogram).channels == ["b", "a"]


def test_gzip_and_remarks():
    packed = gzip.compress(json.dumps(COUNTS | {"unit": "GeV", "notes": ["a"], "run": 2}).encode())
    Path("f.json.gz").write_bytes(packed)
    assert read_source("f.json.gz")[None].values.tolist() == COUNTS["counts"]
    Path("f.json.gz").write_bytes(packed[:-9])
    with pytest.raises(InputError, match="not a whole gzip"):
        read_source("f.json.gz")


@pytest.mark.parametrize("content", [b"low,count\n0,4711", b"\x89HDF\r\n\xff", b"", b"[1]", b"{}"])
def test_other_files_are_refused_with_the_formats(content):
    Path("f").write_bytes(content)
    with pytest.raises(InputError, match=r"workspace in JSON.*UHI.*ROOT"):
        read_source("f")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (COUNTS | {"errors": [1, 2, 3]}, "unknown key 'errors'"),
        (COUNTS | {"variances": [1, 2]}, "2 variances for 3 bins"),
        (COUNTS | {"variances": ["4711?", 1, 2]}, "array of numbers"),
        (COUNTS | {"counts": ["4711?", 1, 2]}, "array of numbers"),
        (uhi_json(), "holds"),
        (uhi_json(values=[4711, 1, 2], variances=[1, 1, 1]), "this has.*variances"),
        (uhi_json(values=[4711, 1]), "shape"),
        (uhi_json(values=["4711?", 1, 2]), "array of numbers"),
        (uhi_json(values=[4711, 1], index=[[0, 0]]), "distinct bins"),
        (uhi_json(values=[4711, 1], index=[[0, -1]]), "distinct bins"),
        (uhi_json(values=[4711], index=[[0, 1]]), "shape"),
        (uhi_json(type="mean"), "of counts"),
        (uhi_json(values=[4711]) | {"axes": [{}]}, "axes cannot be read"),
    ],
)
def test_a_faulty_histogram_is_refused_without_its_counts(content, message):
    with pytest.raises(InputError, match=message) as caught:
        read_source(write(content))
    assert "4711" not in str(caught.value)


def test_a_sparse_histogram_with_categories():
    empty = hist.new.StrCat(["a", "b"]).Reg(3, 0, 3).Int64()
    assert not read_source(as_sparse(empty))["a"].values.any()
    found = read_source(as_sparse(empty.fill(["b", "b"], [2.5, 2.5])))
    assert np.array_equal([found["a"].values, found["b"].values], [[0, 0, 0], [0, 0, 2]])


def test_a_patch_on_the_parameters_is_pyhfs():
    spec = counting(40, 1, 1)
    patch = [{"op": "add", "path": "/parameters/0", "value": {"name": "mu", "bounds": [[0, 3]]}}]
    pdf = pyhf.Workspace(spec).model(patches=[patch])
    found = hepgof.fit(patched(spec, [write(patch)]))
    assert found.values["mu"] == pdf.config.suggested_bounds()[0][1] == 3
    assert spec == counting(40, 1, 1)


def patch_set(*points, patch=({"op": "remove", "path": "/channels/0/samples/0"},)):
    about = {"references": {"hepdata": "ins1234567"}, "description": "", "labels": ["m"]}
    return {
        "version": "1.0.0",
        "metadata": about | {"digests": {"sha256": pyhf.utils.digest(counting(4711, 1, 1))}},
        "patches": [{"metadata": {"name": n, "values": [v]}, "patch": patch} for n, v in points],
    }


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        (patch_set(("a", 1), ("a", 2)), ":a", "defined by name"),
        (patch_set(("a", 1), ("b", 1)), ":a", "defined by values"),
        (patch_set(("a", 1)), ":name", "choose from 'a'"),
        (patch_set(("a", 1)) | {"version": "9"}, ":a", "not a valid pyhf patchset"),
        (patch_set(("a", 1), patch=[{"value": [4711]}]), ":a", "not a valid pyhf patchset"),
        ([], ":a", "not a patch set"),
        ("text", "", "neither"),
        ([{"op": "remove", "path": "/observations/0/none/0"}], "", "step 1"),
        ([{"op": "test", "path": "/observations/0/data", "value": [1]}], "", "step 1"),
        ([{"op": "move", "from": "/observations/7", "path": "/a"}], "", "step 1"),
    ],
)
def test_a_faulty_patch_is_refused_without_the_counts(content, suffix, message):
    with pytest.raises(InputError, match=message) as caught:
        patched(counting(4711, 1, 1), [write(content) + suffix])
    assert "4711" not in str(caught.value)
