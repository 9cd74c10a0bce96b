import math
import random
import re
import struct
import time
from pathlib import Path

import hist
import numpy as np
import pytest
import uproot
from conftest import DATA

from hepgof import InputError, from_datacard
from hepgof.builders.datacards.card import Variation
from hepgof.builders.datacards.formulas import parse_formula
from hepgof.builders.datacards.patterns import Pattern
from hepgof.builders.datacards.reading import read_card
from hepgof.builders.datacards.th1 import CONTENTS, RootFile, read_th1

COUNTING = """A title, which is no comment
imax 2 channels
jmax 1
kmax *
bin a b
observation 7717 41
bin     a   a   b   b
process sig top sig top
process 0   1   0   1
rate    5   14  3   30
-------------
lumi lnN 1.03 1.03 1.03 1.03  a remark
jes  lnN 1.1  0.9/1.2 - 0.8 # a comment
"""
SHAPES = """shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC
shapes sig * shapes.root $CHANNEL/sig$MASS
bin a
observation 7717
bin a a
process sig top
process 0 1
rate -1 30
jes shape - 0.5
"""
OTHERS = """side gmN 28 - 0.5 - -
mu rateParam * top 1 [0,5]
tf rateParam a sig TMath::Exp(@0/x[1])^2 mu,k
k extArg 2 [const]
mu param 1 -0.1/+0.2 [0,3]
mu flatParam
all group = lumi jes
all group += mu
nuisance edit add top a|b lumi lnN 1.04 addq
nuisance edit split t.* a jes one two 1.1 1.2
nuisance edit merge sig * lumi jes
nuisance edit flip * * jes n2p
nuisance edit rename top b jes other
nuisance edit changepdf one trG
nuisance edit rename lumi light
nuisance edit drop * a two ifexists
nuisance edit freeze mu
"""
A_SIG, A_TOP, B_SIG, B_TOP = (("a", "sig"), ("a", "top"), ("b", "sig"), ("b", "top"))


@pytest.fixture
def write(tmp_path):
    def histogram(values, variances=None):
        h = hist.new.Var([0, 1, 4], name="m", label="mass [GeV]")
        if variances is None:
            return h.Double(data=np.array(values, float))
        return h.Weight(data=np.transpose([values, variances]))

    with uproot.recreate(tmp_path / "shapes.root") as file:
        file["a/data_obs"], file["a/sig125"] = histogram([7700, 17]), histogram([1, 2])
        file["a/top"] = histogram([10, 20], [3, 4])
        for name, values in {"jes": [12, 21], "none": [0, 0]}.items():
            file[f"a/top_{name}Up"] = histogram(values)
            file[f"a/top_{name}Down"] = histogram([9, 18])

    def save(text, name="card.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def effects(card):
    found = {}
    for row in card.nuisances:
        found.setdefault(row.name, {}).update(row.effects)
    return found


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace(" ", "\t").replace("\n", " \r\n\r\n"),
        lambda text: "\ufeff" + text[text.index("bin a b") :].rstrip(),
    ],
)
def test_a_counting_card_however_it_was_saved(write, saved):
    card = read_card(write(saved(COUNTING)))
    assert [(c.name, *c.data.values) for c in card.channels] == [("a", 7717), ("b", 41)]
    assert [(p.rate, p.signal) for p in card.channels[1].processes] == [(3, True), (30, False)]
    assert effects(card)["jes"] == {A_SIG: 1.1, A_TOP: (0.9, 1.2), B_TOP: 0.8}


def test_an_old_card_with_numbered_channels_and_nuisances(write):
    old = "Observation 3 4\nbin 1 1 2\nprocess 0 1 1\nprocess s b b\nrate 0 2 3\n"
    card = read_card(write(old + "1 lnN - 1.1 -\n2 lnN 1.2 1 -"))
    assert [(c.name, len(c.processes)) for c in card.channels] == [("1", 1), ("2", 1)]
    assert effects(card) == {"theta1": {("1", "b"): 1.1}}


def test_the_other_lines(write):
    card = read_card(write(COUNTING + OTHERS))
    assert card.multipliers == {A_TOP: ("mu",), B_TOP: ("mu",), A_SIG: ("tf",)}
    assert card.formulas["tf"].evaluate({"mu": 3, "k": 2}) == pytest.approx(math.exp(3))
    assert (card.variables["k"].constant, card.variables["mu"].bounds) == (True, (0, 5))
    assert (card.params["mu"].below, card.params["mu"].above) == (0.1, 0.2)
    assert (card.groups, card.frozen) == ({"all": ("light", "mu")}, {"mu"})


@pytest.mark.parametrize(
    ("edit", "name", "column", "expected"),
    [
        ("add top a|b new lnN 1.3", "new", B_TOP, 1.3),
        ("add top b lumi lnN 1.3 overwrite", "lumi", B_TOP, 1.3),
        ("add top b lumi lnN 1.03 addq", "lumi", B_TOP, 1.03 ** math.sqrt(2)),
        ("drop t.* a j.s", "jes", A_TOP, None),
        ("drop nobody a jes ifexists", "jes", A_SIG, 1.1),
        ("rename sig * jes own", "own", A_SIG, 1.1),
        ("rename sig * jes own", "jes", A_SIG, None),
        ("rename jes own", "own", B_TOP, 0.8),
        ("merge sig a lumi jes", "lumi", A_SIG, math.exp(math.hypot(*np.log([1.03, 1.1])))),
        ("split top b jes x y 1.1 1.2", "y", B_TOP, 1.2),
        ("flip * * jes n2p", "jes", B_TOP, 1.25),
        ("flip * * jes p2n", "jes", A_TOP, (1 / 0.9, 1 / 1.2)),
        ("changepdf lumi trG", "lumi", A_TOP, math.log(1.03)),
    ],
)
def test_edits(write, edit, name, column, expected):
    card = read_card(write(f"{COUNTING}nuisance edit {edit}"))
    assert effects(card)[name].get(column) == pytest.approx(expected)


def test_shapes_keep_their_axis_and_errors(write):
    text = SHAPES.replace("jes shape -", "jes shape? 0.9/1.1")
    card = read_card(write(text + "nuisance edit rename jes new"), mass=125.0)
    (channel,) = card.channels
    sig, top = channel.processes
    axis = channel.data.axes[0]
    assert (axis.edges.tolist(), axis.label) == ([0, 1, 4], "mass [GeV]")
    assert (sig.rate, top.nominal.variances.tolist()) == (3, [3, 4])
    assert effects(card)["new"][A_SIG] == (0.9, 1.1)
    varied = effects(card)["new"][A_TOP]
    assert (varied.scale, *varied.down.values, *varied.up.values) == (0.5, 9, 18, 12, 21)


def test_shapes_in_a_table(write):
    rows = {"data_obs,nominal": 7717, "sig,nominal": 2, "top,nominal": 30}
    rows |= {"top,jesUp": 33, "top,jesDown": 28}
    lines = [f"a,{key},{i},{value / 2},1" for key, value in rows.items() for i in range(2)]
    write("\ufeffchannel,process,systematic,bin,sum_w,sum_ww\r\n" + "\r\n".join(lines), "h.csv")
    head = "shapes * * h.csv $CHANNEL:$PROCESS $CHANNEL:$PROCESS:$SYSTEMATIC\n"
    card = read_card(write(head + SHAPES[SHAPES.index("bin a") :]))
    assert effects(card)["jes"][A_TOP].up.values.tolist() == [16.5, 16.5]


def test_the_first_listed_cycle_counts(tmp_path):
    with uproot.recreate(tmp_path / "h.root") as file:
        for count in (1.0, 2.0):
            file["h"] = np.array([count]), np.arange(2.0)
    with uproot.open(tmp_path / "h.root") as file, (tmp_path / "h.root").open("rb") as stream:
        assert read_th1(RootFile(stream).key("h")).values == file[file.keys()[0]].values()


def test_cards_combine_with_prefixes_and_keep_their_edits_to_themselves(write):
    counting = write(COUNTING + "nuisance edit drop * a jes\nmu rateParam b top 1", "one.txt")
    shapes = write(SHAPES)
    card = read_card([counting, shapes], mass=125)
    assert [channel.name for channel in card.channels] == ["ch1_a", "ch1_b", "ch2"]
    assert effects(card)["jes"].keys() == {("ch1_b", "top"), ("ch2", "top")}
    assert isinstance(effects(card)["jes"]["ch2", "top"], Variation)
    assert [row.kind for row in card.nuisances] == ["lnN", "lnN", "shape?"]
    assert card.multipliers == {("ch1_b", "top"): ("mu",)}
    named = read_card({".": counting, "mu": shapes}, mass=125)
    assert [channel.name for channel in named.channels] == ["a", "b", "mu"]
    with pytest.raises(InputError, match="'a' is defined twice"):
        read_card({".": counting, "a": shapes}, mass=125)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COUNTING + "x lnN 1.1 1.1", "line 14: 'x' has 2 entries for 4 columns"),
        (COUNTING + "x lnN 1,1 - - -", "line 14: .*'sig' in channel 'a' must be a number"),
        (COUNTING + "x lnn 1 1 1 1", "line 14: unknown type of line 'lnn'.*lnN"),
        (COUNTING + "x gmN 5 - 1 - -", "line 14: the rate of 'top'"),
        (COUNTING + "jes lnU 2 - - -", "line 14: 'jes' is lnU here and lnN in .*line 13"),
        (COUNTING + "x rateParam a tpo 1", "line 14: unknown process 'tpo'.*'top'"),
        (COUNTING + "x rateParam a top @0 x", "line 14: formulas depend on themselves"),
        (COUNTING + "x rateParam a top w.root:w", "line 14: .*RooWorkspace"),
        (COUNTING + "index discrete", "line 14: .*RooWorkspace.*Envelope"),
        (COUNTING + "g group = lumo", "line 14: unknown nuisance 'lumo'"),
        (COUNTING + "nuisance edit drop top c jes", "line 14: unknown channel 'c'.*ifexists"),
        (COUNTING + "nuisance edit add top a jes lnN 2", "line 14: .*addq or overwrite"),
        (COUNTING.replace("3   30", "3"), "line 10: there are 3 columns here, and 4"),
        (COUNTING.replace("kmax *", "kmax 3"), "line 4: kmax is 3"),
        (COUNTING.replace("7717", "7717x"), "line 6: the observation in channel 'a' is not"),
        (COUNTING.replace("7717 41", "7717"), "line 6: the number of observations is 1, and .* 2"),
        (COUNTING.replace("rate", "yield"), "has no 'rate' line"),
        (SHAPES.replace("shapes.root", "shape.root"), "line 1: cannot find.*'shapes.root'"),
        (SHAPES.replace("shapes.root", "card.txt"), "line 1: .*not a whole ROOT file"),
        (SHAPES.replace("jes", "jer"), "line 9: .*'a/top_jerUp'.*'a/top_jesUp'"),
        (SHAPES.replace("jes", "none"), "line 9: .*'a/top_noneUp'.* has no events"),
        (SHAPES.replace("-1 30", "-1 31"), "line 8: the rate of 'top'.* is 31, .* is 30"),
        (SHAPES.replace("7717", "771"), "line 4: the observation in channel 'a' disagrees"),
        (SHAPES.replace("$CHANNEL/", "w:"), "line 1: .*RooWorkspace.*hepgof.spectrum"),
    ],
)
def test_errors_give_the_place_and_the_cause_but_no_count(write, monkeypatch, text, message):
    monkeypatch.chdir(write(text).parent)
    with pytest.raises(InputError, match=f"^card.txt.*{message}") as caught:
        read_card("card.txt", mass=125)
    assert "771" not in str(caught.value)


def test_a_mass_is_asked_for(write):
    with pytest.raises(InputError, match=r"line 2: \$MASS needs a mass"):
        read_card(write(SHAPES))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-@0^2", -4),
        ("@0^@1^2", 512),
        ("2**-x[0]*a", 0.5),
        ("@1-@0-1.e0/4*2", 0.5),
        ("TMath::Max(pow(@0,3),std::sqrt(@1))+TMath::Pi()", 8 + math.pi),
        ("(1+TMath::Erf(log(@0)))/2", (1 + math.erf(math.log(2))) / 2),
        ("+".join(["@0"] * 5000), 10_000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_formulas(text, expected):
    assert parse_formula(text, ["a", "b"])({"a": 2.0, "b": 3.0}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "text", ["", "@2", "1/2*@0", "exit()", "pow(@0)", "@0@1", "@0>1", "(" * 9999, "-" * 9999 + "1"]
)
def test_bad_formulas(text):
    with pytest.raises(InputError, match="cannot read the formula"):
        parse_formula(text, ["a", "b"])


def test_any_text_is_a_formula_or_refused():
    rng, read = random.Random(1), 0
    pieces = [*"()(),+-*/^@.e[]0٣² ", "@0", "@1", "x[1]", "2", "1e999", "exp(", "min(", "TMath::"]
    for _ in range(20_000):
        try:
            formula = parse_formula("".join(rng.choices(pieces, k=rng.randint(1, 7))), "ab")
        except InputError:
            continue
        read += isinstance(formula({"a": 0.0, "b": -2.0}), float)
    assert read > 300


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_patterns_match_as_those_of_python():
    rng, compared = random.Random(2), 0
    pieces = [*"aab1.|()*+?^$", "[ab]", "[^a]", r"\d", "{2}", "{1,2}", "(?:", "(?!", "(?=", ")"]
    names = {"".join(rng.choices("ab1", k=rng.randint(0, 4))) for _ in range(40)}
    for _ in range(4000):
        text = "".join(rng.choices(pieces, k=rng.randint(2, 7)))
        try:
            expected = set(filter(re.compile(text).fullmatch, names))
            found = Pattern(text).select(names)
        except (re.error, InputError):
            continue
        assert found == expected, text
        compared += 1
    assert compared > 500


@pytest.mark.parametrize("text", ["(a+)+b", "(a|aa)*b", ".*" * 30 + "b", "((a*)*)*b"])
def test_patterns_do_not_hang(text):
    start = time.process_time()
    assert not Pattern(text).select(["a" * 60])
    assert time.process_time() - start < 1


@pytest.mark.filterwarnings("ignore:.*for want of histograms")
@pytest.mark.parametrize(
    ("text", "tries"), [(COUNTING + OTHERS, 700), (SHAPES + "* autoMCStats 10 1", 300)], ids="12"
)
def test_any_text_is_a_model_or_refused(write, text, tries):
    rng, read = random.Random(3), 0
    words = (COUNTING + OTHERS + SHAPES).split()
    words += ["", "\n", "nan", "1e999", "1e308", "1e-320", "0", "-1", "(", "[", "/", "\0", "٣", "²"]
    words += [
        "FAKE",
        "shapeU",
        "shape?",
        "gmM",
        "lnU",
        "1/0",
        "[2,1]",
        "9" * 5000,
        "[[a]",
        "a/top/x",
    ]
    for _ in range(tries):
        fields = re.split(r"(\s+)", text)
        for _ in range(rng.randint(1, 3)):
            fields[rng.randrange(len(fields))] = rng.choice(words)
        start = time.process_time()
        try:
            read += bool(from_datacard(write("".join(fields)), mass=125).channels)
        except InputError as error:
            assert "card.txt" in str(error)  # noqa: PT017
        assert time.process_time() - start < 1
    assert read > tries / 50


def test_a_damaged_root_file_is_refused(write):
    card = write(SHAPES)
    whole = (file := card.with_name("shapes.root")).read_bytes()
    for damaged in (b"", whole[:300], whole[:2000], whole[:4] + struct.pack(">i", -1) * 99):
        file.write_bytes(damaged)
        with pytest.raises(InputError, match=r"shapes\.root"):
            read_card(card, mass=125)


CARDS = sorted(path.parent.name for path in DATA.glob("datacards/*/card.txt"))


@pytest.mark.parametrize("name", CARDS)
def test_public_cards_have_combines_parameters_and_uproots_histograms(reference, name):
    known, folder = reference(f"datacards/{name}/reference.json"), DATA / "datacards" / name
    card = read_card(folder / "card.txt", float(known["mass"]))
    names = {p["name"] for p in known["parameters"] if not p["name"].startswith("prop_bin")}
    assert {"r", *(row.name for row in card.nuisances), *card.variables, *card.params} == names
    for channel in card.channels:
        assert channel.data.values == pytest.approx(known["observed"][channel.name], rel=1e-6)
    for path in sorted(Path(folder).rglob("*.root"))[:1]:
        with uproot.open(path) as file:
            for key in [k for k, kind in file.classnames().items() if kind in CONTENTS][:10]:
                ours, theirs = read_th1(file.key(key)), file[key]
                assert ours.values.tolist() == theirs.values().tolist()
                assert ours.axes[0].edges == pytest.approx(theirs.axis().edges())
                assert ours.axes[0].label == theirs.axis().member("fTitle")
                assert np.nan_to_num(ours.variances) == pytest.approx(theirs.variances())
